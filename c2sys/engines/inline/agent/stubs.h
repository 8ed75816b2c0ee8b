/* What a stub's header says of its probe. */
#pragma once
#include "host.h"

INLINE u64 probed_address(struct stub *stub) { return (u64)stub + stub->distance; }

/* Work out a value that the syscall after the probe will get. Returns whether it is known. */
INLINE bool read_source(struct stub *stub, u32 which, u64 *value)
{
    u32 form = stub->sources[which] >> SOURCE_FORM_SHIFT, from = stub->sources[which] % (1 << SOURCE_FORM_SHIFT);
    *value = register_at(&own_workspace()->registers, from) + stub->offsets[which];
    if (form >= LOADED_WORD) *value = stack_word(*value);
    if (form == LOW_HALF || form == LOADED_HALF) *value = (u32)*value;
    return from != IS_UNKNOWN;
}
