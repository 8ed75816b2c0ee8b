/* Following a label's recipe, as recipe.py does. The tracer turns the raw value into text. */
#pragma once
#include "state.h"

enum { PAGE = 4096 };

struct registers { u64 values[REGISTERS]; };

static __always_inline u64 register_at(struct registers *registers, u32 index)
{
    u64 value = 0;
    bpf_probe_read_kernel(&value, sizeof value, (u64 *)registers + index);
    return value;
}

/* bpf_copy_from_user may sleep, so unlike the probe helpers it reaches pages that are not yet in memory. */
static __always_inline u32 read_string(struct label *label, u64 address, u64 length, bool is_counted)
{
    if (length > LABEL_SIZE - 1) length = LABEL_SIZE - 1;
    PIN(length);
    length &= 127;
    if (length > LABEL_SIZE - 1 || !length) return TEXT;
    label->length = length;
    if (is_counted) return bpf_copy_from_user(label->words, length, (void *)address) ? UNREADABLE : TEXT;
    u8 byte;
    if (bpf_copy_from_user(&byte, 1, (void *)address)) return UNREADABLE;
    if (bpf_probe_read_user_str(label->words, length + 1, (void *)address) > 0) return TEXT;
    bpf_copy_from_user(&byte, 1, (void *)((address | (PAGE - 1)) + 1));
    return bpf_probe_read_user_str(label->words, length + 1, (void *)address) > 0 ? TEXT : UNREADABLE;
}

static __always_inline u32 follow(struct label *label, struct recipe *recipe, struct registers *registers)
{
    u64 value = register_at(registers, recipe->first_register), length = recipe->longest;
    if (recipe->length_register) length = register_at(registers, recipe->length_register - 1);
    for (u32 index = 0; index < MOST_LOADS && index < recipe->load_count; index++) {
        u64 address = value + recipe->loads[index], size = 8;
        if (index == recipe->load_count - 1) {
            size = ((recipe->size - 1) & 7) + 1;
            if (recipe->form == COUNTED_STRING)
                bpf_copy_from_user(&length, sizeof length, (void *)(address + recipe->length_distance));
        }
        value = 0;
        if (bpf_copy_from_user(&value, size, (void *)address)) return UNREADABLE;
    }
    value += recipe->offset;
    if (recipe->form < C_STRING) {
        label->words[0] = recipe->size < 8 ? value & ((1ULL << 8 * recipe->size) - 1) : value;
        return NUMBER;
    }
    if (length > recipe->longest) length = recipe->longest;
    return length && !value ? NULL_POINTER : read_string(label, value, length, recipe->form == COUNTED_STRING);
}

static __noinline void read_label(struct label *label, u32 number, struct registers *registers, bool at_return)
{
    struct recipe *recipe = bpf_map_lookup_elem(&recipes, &number);
    *label = (struct label){UNAVAILABLE, number};
    if (recipe) label->state = recipe->at_return == at_return ? follow(label, recipe, registers) : NOT_RETURNED;
}
