/* What the assembly needs to know of host.h, which checks each of these. */
#pragma once

#define CONTROL_TRACER 0
#define TRACER_ID_MASK 0x3fffffff
#define DIRECTORY_WORKSPACES_END 0
/* Each workspace has a page: its stack, and then from this offset on the workspace itself. */
#define WORKSPACE_BITS 12
#define WORKSPACE_OFFSET 3072
/* A thread looks for a free workspace from one of the first 256 on, so that few pages are ever touched. */
#define FIRST_WORKSPACE_BITS 8
#define THREAD_POINTER_MIX 0x9e3779b97f4a7c15
#define WORKSPACE_THREAD_POINTER 8
#define WORKSPACE_HOLD 16
#define WORKSPACE_REGISTERS 64
#define STRIPE_BITS 6
#define REGION_IDENTIFIES_ALL 8
#define REGION_STRIPES 384
#define STUB_MASK -128
#define STUB_HAS_SITE 16
#define STUB_FLAGS 20
#define STUB_NUMBER_SOURCE 23
#define STUB_NUMBER 32
#define FLAG_BEFORE_SYSCALL 1
#define SOURCE_IS_CONSTANT 38
#define CONCERNS_SIZE 512
