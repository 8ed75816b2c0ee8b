/* Following a label's recipes, as recipe.py does. The tracer turns the raw values into text. */
#pragma once
#include "host.h"

INLINE bool is_label_word(u32 index) { return index < LABEL_SIZE / 8 && index < shared.label_words; }

SEPARATE int clear_label(struct label *label, u32 state, u32 recipe)
{
    if (!label) return 0;
    label->state = state;
    label->recipe = recipe;
    for (u32 index = 0; index < MOST_VALUES; index++) label->states[index] = label->lengths[index] = 0;
    for (u32 index = 0; is_label_word(index); index++) label->words[index] = 0;
    return 0;
}

SEPARATE int copy_label(struct label *to, struct label *from)
{
    if (!to || !from) return 0;
    __builtin_memcpy(to, from, offsetof(struct label, words));
    for (u32 index = 0; is_label_word(index); index++) to->words[index] = from->words[index];
    return 0;
}

INLINE u32 read_string(u8 *to, u64 address, u64 length, bool is_counted)
{
    if (!length) return TEXT;
    if (!address) return NULL_POINTER;
    PIN(length);
    length &= 511; /* Linux 6.1 forgets the bounds of a value that was put on the stack before it was checked. */
    return (is_counted ? host_copy(to, length, address) : host_copy_string(to, length, address)) ? TEXT : UNREADABLE;
}

/* Fills in one value of a call's label, given what the recipe starts from. The tracer has made it fit its slot. */
SEPARATE int follow(u32 record, u32 part, u32 number, u64 value, u64 length)
{
    struct call *call = host_call(record);
    struct recipe *recipe = host_recipe(number);
    if (!call || !recipe) return 0;
    u8 *state = &call->label.states[part % MOST_VALUES];
    *state = UNREADABLE;
    for (u32 index = 0; index < MOST_LOADS && index < recipe->load_count; index++) {
        u64 address = value + recipe->loads[index], size = 8;
        if (index == recipe->load_count - 1) {
            size = ((recipe->size - 1) & 7) + 1;
            if (recipe->form == COUNTED_STRING)
                host_copy(&length, sizeof length, address + recipe->length_distance);
        }
        value = 0;
        if (!host_copy(&value, size, address)) return 0;
    }
    value += recipe->offset;
    u64 word = recipe->slot / 8;
    if (length > recipe->longest) length = recipe->longest;
    PIN(word);
    PIN(length);
    if (word >= LABEL_SIZE / 8 || length > 511) return 0;
    if (recipe->form < C_STRING) {
        call->label.words[word] = recipe->size < 8 ? value & ((1ULL << 8 * recipe->size) - 1) : value;
        *state = NUMBER;
    } else {
        call->label.lengths[part % MOST_VALUES] = length;
        *state = read_string((u8 *)&call->label.words[word], value, length, recipe->form == COUNTED_STRING);
    }
    return 0;
}

/* Reads the values that are due: results at the return, and all others at the entry. */
INLINE void read_values(struct label *label, u32 record, struct site *site, struct registers *registers, bool at_return)
{
    u32 state = COMPLETE;
    for (u32 part = 0; part < MOST_VALUES; part++) {
        struct recipe *recipe = host_recipe(label->recipe + part);
        if (!recipe) return;
        if (recipe->at_return == at_return) {
            u64 start = recipe->is_global ? site->globals[part] : register_at(registers, recipe->first_register);
            u64 length = recipe->length_register ? register_at(registers, recipe->length_register - 1) : recipe->longest;
            follow(record, part, label->recipe + part, start, length);
        } else if (!at_return) {
            label->states[part] = state = NOT_RETURNED;
        }
        if (recipe->is_last) break;
    }
    label->state = state;
}

/* Reads a call's label. `site` is the function's entry, or the address that it has returned to. */
LOCAL void read_label(u32 record, struct site *site, struct registers *registers, bool at_return)
{
    struct call *call = host_call(record);
    if (!call) return;
    if (!at_return) clear_label(&call->label, UNAVAILABLE, site->recipe);
    if (call->label.recipe) read_values(&call->label, record, site, registers, at_return);
}
