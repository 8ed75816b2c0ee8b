/* What a stub's header says of its probe. */
#pragma once
#include "host.h"

INLINE u64 probed_address(struct stub *stub) { return (u64)stub + stub->distance; }

/* Work out a value that the syscall after the probe will get. Returns whether it is known. */
INLINE bool read_source(struct stub *stub, u32 which, u64 *value)
{
    u32 form = stub->sources[which] / SOURCE_REGISTERS, from = stub->sources[which] % SOURCE_REGISTERS;
    *value = register_at(&own_workspace()->registers, from) + stub->offsets[which];
    if (form & IS_LOADED) *value = stack_word(*value);
    if (form & (IS_HALF | IS_SIGNED_HALF)) *value = form & IS_HALF ? (u32)*value : (u64)(int)*value;
    return from != IS_UNKNOWN;
}
