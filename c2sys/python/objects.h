/* Reading CPython's objects. The thread holds the GIL and a reference to each, so no pointer here is wild. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include "hook.h"

#define INLINE static inline __attribute__((always_inline))
#define LOCAL static __attribute__((noinline))
#define RARE LOCAL __attribute__((cold))
#define FIELD(type, object, offset) (*(__typeof__(type) *)((u8 *)(object) + (offset)))
#define POINTER(object, offset) FIELD(void *, object, offset)

/* These are the same in every version. */
enum { OBJECT_TYPE = 8, OBJECT_SIZE = 16, TYPE_DEALLOC = 48, TYPE_FLAGS = 168, STRING_STATE = 32, THREAD_INTERPRETER = 16 };
enum { CODE_FLAGS = 48, CODE_FILE = 112, CODE_NAME = 120, CODE_QUALNAME = 128 };
enum { FUNCTION_OWN_NAME = 32, FUNCTION_QUALNAME = 40, FUNCTION_DICT = 88, FUNCTION_MODULE = 104 };
enum { DICT_KEYS = 32, KEYS_INDEX_BITS = 9, KEYS_ARE_STRINGS = 10, KEYS_COUNT = 24, KEYS_INDEX = 32 };
enum { IS_STRING_TYPE = 1 << 28, IS_COMPACT = 1 << 5, IS_ASCII = 1 << 6 };
enum { IS_FUNCTION = 1, IS_GENERATOR = 0x20, IS_COROUTINE = 0x80, IS_ASYNC_GENERATOR = 0x200 };
/* A generator's state lies just before its frame, and is negative while it is suspended. */
enum { OWNED_BY_GENERATOR = 1, OWNED_BY_THE_LOOP = 3, GENERATOR_STATE = -5, RUNNING = 0 };
/* From 3.14, the lowest bits of a frame's references are flags. */
enum { FLAG_BITS = 3, ENTRIES_SEARCHED = 32 };

struct settings hook_settings;
#define at hook_settings.offsets

INLINE void *code_of(void *frame) { return (void *)(FIELD(u64, frame, at.frame_code) & ~FLAG_BITS); }
INLINE void *function_of(void *frame) { return (void *)(FIELD(u64, frame, at.frame_function) & ~FLAG_BITS); }
INLINE void *globals_of(void *frame) { return POINTER(frame, at.frame_globals); }
INLINE u32 flags_of(void *frame) { return FIELD(u32, code_of(frame), CODE_FLAGS); }
INLINE bool is_in_generator(void *frame) { return FIELD(u8, frame, at.frame_kind) == OWNED_BY_GENERATOR; }
INLINE int state_of(void *frame) { return FIELD(signed char, frame, GENERATOR_STATE); }

/* Returns how far the frame has got past the instruction with which its body begins, in bytes. */
INLINE s64 progress_of(void *frame)
{
    u8 *code = code_of(frame), *instruction = POINTER(frame, at.frame_instruction);
    return instruction - (code + at.code_instructions + 2 * FIELD(int, code, at.code_first_resume));
}

INLINE void *running_frame(void *thread)
{
    void *current = POINTER(thread, at.thread_frame);
    return at.has_cframes ? POINTER(current, at.cframe_frame) : current;
}

/* The letters of a string. There are none for any other object. */
struct text { const u8 *letters; u32 size, is_ascii; };

static struct text text_of(void *string)
{
    if (!string || !(FIELD(u64, POINTER(string, OBJECT_TYPE), TYPE_FLAGS) & IS_STRING_TYPE)) return (struct text){};
    u8 state = FIELD(u8, string, STRING_STATE);
    if (!(state & IS_COMPACT)) return (struct text){};
    u32 size = FIELD(u64, string, OBJECT_SIZE) * (state >> 2 & 7);
    return (struct text){string + (state & IS_ASCII ? at.ascii_text : at.other_text), size, state & IS_ASCII};
}

/* Returns a module's __name__, which comes first in its globals, or NULL. */
static void *name_in(void *globals)
{
    u8 *keys = POINTER(globals, DICT_KEYS);
    u32 words = keys[KEYS_ARE_STRINGS] ? 2 : 3;
    void **entry = (void **)(keys + KEYS_INDEX + (1ULL << keys[KEYS_INDEX_BITS])) + words - 2;
    for (u64 index = 0; index < FIELD(u64, keys, KEYS_COUNT) && index < ENTRIES_SEARCHED; index++, entry += words) {
        struct text key = text_of(entry[0]);
        if (key.size == 8 && *(const u64 *)key.letters == 0x5f5f656d616e5f5f) return entry[1];
    }
    return NULL;
}
