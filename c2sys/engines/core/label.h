/* Following a label's recipe, as recipe.py does. The tracer turns the raw value into text. */
#pragma once
#include "host.h"

INLINE u32 read_string(struct label *label, u64 address, u64 length, bool is_counted)
{
    if (length > LABEL_SIZE - 1) length = LABEL_SIZE - 1;
    PIN(length);
    length &= 127;
    if (length > LABEL_SIZE - 1 || !length) return TEXT;
    label->length = length;
    if (is_counted) return host_copy(label->words, length, address) ? TEXT : UNREADABLE;
    return host_copy_string(label->words, length, address) ? TEXT : UNREADABLE;
}

INLINE u32 follow(struct label *label, struct recipe *recipe, struct registers *registers)
{
    u64 value = register_at(registers, recipe->first_register), length = recipe->longest;
    if (recipe->length_register) length = register_at(registers, recipe->length_register - 1);
    for (u32 index = 0; index < MOST_LOADS && index < recipe->load_count; index++) {
        u64 address = value + recipe->loads[index], size = 8;
        if (index == recipe->load_count - 1) {
            size = ((recipe->size - 1) & 7) + 1;
            if (recipe->form == COUNTED_STRING)
                host_copy(&length, sizeof length, address + recipe->length_distance);
        }
        value = 0;
        if (!host_copy(&value, size, address)) return UNREADABLE;
    }
    value += recipe->offset;
    if (recipe->form < C_STRING) {
        label->words[0] = recipe->size < 8 ? value & ((1ULL << 8 * recipe->size) - 1) : value;
        return NUMBER;
    }
    if (length > recipe->longest) length = recipe->longest;
    return length && !value ? NULL_POINTER : read_string(label, value, length, recipe->form == COUNTED_STRING);
}

LOCAL void read_label(struct label *label, u32 number, struct registers *registers, bool at_return)
{
    struct recipe *recipe = host_recipe(number);
    *label = (struct label){UNAVAILABLE, number};
    if (recipe) label->state = recipe->at_return == at_return ? follow(label, recipe, registers) : NOT_RETURNED;
}
