/* What the assembly needs to know of host.h, which checks each of these. */
#pragma once

#define CONTROL_TRACER 0
#define TRACER_ID_MASK 0x3fffffff
#define DIRECTORY_CONTEXTS_END 0
/* Each context has a page: its stack, and then from this offset on the context itself. */
#define CONTEXT_BITS 12
#define CONTEXT_OFFSET 3072
/* A thread looks for a free context from one of the first 256 on, so that few pages are ever touched. */
#define FIRST_CONTEXT_BITS 8
#define THREAD_POINTER_MIX 0x9e3779b97f4a7c15
#define CONTEXT_THREAD_POINTER 8
#define CONTEXT_HOLD 16
#define CONTEXT_REGISTERS 64
#define LANE_BITS 6
#define REGION_IDENTIFIES_ALL 8
#define REGION_LANES 384
#define STUB_MASK -128
#define STUB_HAS_SITE 16
#define STUB_FLAGS 20
#define STUB_NUMBER 32
#define FLAG_BEFORE_SYSCALL 1
#define SOURCE_IS_CONSTANT 254
#define CONCERNS_SIZE 512
