/* The Python frames of a walk. cpython/stacks.py says what a run and its anchor are. */
#pragma once
#include "found.h"
#include "memory.h"

enum { MOST_LINKS = 1 << 15, OWNED_BY_THE_LOOP = 3, FLAG_BITS = 3, CODE_SIZE = 144, MOST_HASHED = 256 };
/* These are the same in every version. In 3.11, a code object counts its first calls beside its flags. */
enum { OBJECT_SIZE = 16, STRING_STATE = 32, BYTES_DATA = 32, CODE_FLAGS = 48, IS_ASCII = 1 << 6 };

/* The frames from `first` up to `end`, which is not one of them. There is no run if the anchor is 0. */
struct run { u64 anchor, first, end; };

INLINE bool is_entry_frame(u64 frame)
{
    return (word_at(frame + tables.python.frame_owner) & 0xff) >= OWNED_BY_THE_LOOP;
}

/* Returns the run whose innermost frame this is. Only 3.11 needs the _PyCFrame. */
static struct run run_from(u64 first, u64 cframe)
{
    struct python *python = &tables.python;
    if (!python->frame_owner)
        return (struct run){first ? cframe : 0, first, word_at(word_at(cframe + python->cframe_frame + 8) + python->cframe_frame)};
    u64 end = first;
    for (u32 links = 0; end && !is_entry_frame(end); links++) end = links < MOST_LINKS ? word_at(end + python->frame_previous) : 0;
    return (struct run){end, first, end};
}

static struct run innermost_run(u64 state)
{
    u64 current = word_at(state + tables.python.thread_frame);
    return run_from(tables.python.has_cframes ? word_at(current + tables.python.cframe_frame) : current, current);
}

static struct run outer_run(struct run run)
{
    if (tables.python.frame_owner) return run_from(word_at(run.end + tables.python.frame_previous), 0);
    return run_from(run.end, word_at(run.anchor + tables.python.cframe_frame + 8));
}

INLINE bool lies_in(struct run run, u64 low, u64 high) { return low <= run.anchor && run.anchor < high; }

/* Find the thread state whose innermost run is anchored in this native frame, and return that run. */
static struct run find_run(struct explainer *own, u64 low, u64 high)
{
    struct python *python = &tables.python;
    struct run run = innermost_run(own->python_state);
    u32 links = 0;
    for (u64 each = word_at(python->interpreters); each && links++ < MOST_LINKS; each = word_at(each + python->interpreter_next))
        for (u64 state = word_at(each + python->interpreter_threads); !lies_in(run, low, high) && state && links++ < MOST_LINKS;
             state = word_at(state + python->thread_next))
            run = innermost_run(own->python_state = state);
    return lies_in(run, low, high) ? run : (struct run){};
}

static u64 mix_memory(u64 hash, u64 address, u64 size)
{
    if (size > MOST_HASHED) size = MOST_HASHED;
    for (u64 at = can_read(address, size + 7 & -8) ? 0 : size; at < size; at += 8) hash = mix(hash, agent_load_word(address + at).value);
    return hash;
}

static u64 mix_string(u64 hash, u64 string)
{
    u64 state = word_at(string + STRING_STATE), size = word_at(string + OBJECT_SIZE) * (state >> 2 & 7);
    return mix_memory(mix(hash, size), string + (state & IS_ASCII ? tables.python.ascii_text : tables.python.other_text), size);
}

/* Returns the tracer's number for a code object. Once that is freed, another can take its address, and its strings'. */
static u32 code_number(struct explainer *own, u64 code, u64 globals)
{
    struct python *python = &tables.python;
    u64 hash = mix_memory(mix(mix(1, code), globals), code + OBJECT_SIZE, CODE_FLAGS - OBJECT_SIZE);
    hash = mix_memory(hash, code + CODE_FLAGS + 8, CODE_SIZE - CODE_FLAGS - 8);
    if (!python->code_has_version) {
        u64 lines = word_at(code + python->code_line_table);
        hash = mix_string(mix_string(hash, word_at(code + python->code_file)), word_at(code + python->code_qualname));
        hash = mix_memory(hash, lines + BYTES_DATA, word_at(lines + OBJECT_SIZE));
    }
    u32 number = recall(tables.codes, MOST_CODES, hash);
    if (number) return number;
    own->code[0] = code;
    own->code[1] = globals;
    number = ask(NAME_CODE, 0) ?: UNREADABLE_CODE;
    remember(tables.codes, MOST_CODES, hash, number);
    return number;
}

/* Add a run's frames, and return the next run out. */
LOCAL struct run add_run(struct explainer *own, struct frames *frames, struct run run)
{
    struct python *python = &tables.python;
    u64 last_code = 0, last_globals = 0, number = UNREADABLE_CODE;
    for (u64 frame = run.first; frame && frame != run.end && has_room(frames); frame = word_at(frame + python->frame_previous)) {
        u64 code = word_at(frame + python->frame_code) & ~FLAG_BITS, globals = word_at(frame + python->frame_globals);
        if (code != last_code || globals != last_globals) number = code_number(own, last_code = code, last_globals = globals);
        add_frame(frames, number | (word_at(frame + python->frame_instruction) - code) << 32);
    }
    add_frame(frames, RUN_BEGINS);
    return outer_run(run);
}
