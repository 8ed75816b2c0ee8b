/* Whether a frame's function is traced. The tracer decides, but is asked only about a likely name, and only once. */
#pragma once
#include "events.h"

/* A verdict is one more than a slot, or 0. It shares a word with the hash that it is for, so no entry is seen half made. */
enum { VERDICT_BITS = 16, VERDICT_MASK = (1 << VERDICT_BITS) - 1, WANTS_END = 1 << VERDICT_BITS, UNANSWERED = 2 << VERDICT_BITS };
enum { KNOWN_CODE_BITS = 13, KNOWN_NAMES = 1 << 14, NAME_TRIES = 8 };

/* The first is by address, and is what nearly every call finds. The second is by names, which outlast a code object. */
static u64 known_codes[1 << KNOWN_CODE_BITS], known_names[KNOWN_NAMES];
static void (*free_code)(void *code);

INLINE u64 mix(u64 hash, u64 value)
{
    hash = (hash ^ value) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 29;
}

/* Returns the pair of places that a code object may be in. */
INLINE volatile u64 *known_code(void *code) { return &known_codes[((u64)code * 0x9e3779b97f4a7c15 >> (64 - KNOWN_CODE_BITS)) & ~1]; }

/* Stands in for the code type's tp_dealloc, since another code object will get this one's address. */
static void forget_code(void *code)
{
    known_code(code)[0] = known_code(code)[1] = 0;
    free_code(code);
}

static void watch_code_type(void *code, bool is_wanted)
{
    void (**dealloc)(void *) = &FIELD(void (*)(void *), POINTER(code, OBJECT_TYPE), TYPE_DEALLOC);
    void (*found)(void *) = *(void (*volatile *)(void *))dealloc;
    if (is_wanted && !hook_settings.watches_codes && found != forget_code) {
        __atomic_store_n(&free_code, found, __ATOMIC_SEQ_CST);
        __atomic_store_n(dealloc, forget_code, __ATOMIC_SEQ_CST);
        hook_settings.watches_codes = true;
    } else if (!is_wanted && found == forget_code) {
        *dealloc = free_code;
        hook_settings.watches_codes = false;
    }
}

/* Returns the flags that the table has for a name, and for the packages around it. One that is not ASCII has them all. */
static u32 interest_in(void *string)
{
    struct text name = text_of(string);
    u32 hash = 0, flags = hook_settings.interests[0] & PACKAGE_NAME;
    if (!name.is_ascii) return name.letters ? ~0U : 0;
    for (u32 index = 0; index < name.size; index++) {
        if (name.letters[index] == '.') flags |= hook_settings.interests[hash % INTERESTS] & PACKAGE_NAME;
        hash = hash * NAME_FACTOR + name.letters[index];
    }
    return flags | hook_settings.interests[hash % INTERESTS];
}

/* Code whose globals have no name goes by its file's, which only the tracer works out. */
static bool may_be_traced(void *frame, void *module)
{
    void *function = function_of(frame);
    u32 modules = text_of(module).letters ? interest_in(module) : ~0U;
    if (!(flags_of(frame) & IS_FUNCTION)) return modules & BODY_NAME;
    u32 names = interest_in(POINTER(code_of(frame), CODE_NAME)) | interest_in(POINTER(function, FUNCTION_OWN_NAME));
    return names & FUNCTION_NAME || (modules | interest_in(POINTER(function, FUNCTION_MODULE))) & (MODULE_NAME | PACKAGE_NAME);
}

static u64 mix_text(u64 hash, void *string)
{
    struct text text = text_of(string);
    u32 index = 0;
    for (; index + 8 <= text.size; index += 8) hash = mix(hash, *(const u64 *)(text.letters + index));
    for (; index < text.size; index++) hash = mix(hash, text.letters[index]);
    return mix(hash, text.size);
}

/* Returns the hash of all that the tracer's answer depends on. A wrapper has a dictionary, and what it wraps may not. */
static u64 hash_names(void *frame, void *module)
{
    void *code = code_of(frame), *function = function_of(frame);
    u64 hash = mix(hook_settings.generation, 2 * (flags_of(frame) & IS_FUNCTION) + !POINTER(function, FUNCTION_DICT));
    hash = mix_text(mix_text(mix_text(hash, module), POINTER(code, CODE_FILE)), POINTER(code, CODE_QUALNAME));
    hash = mix_text(mix_text(hash, POINTER(function, FUNCTION_MODULE)), POINTER(function, FUNCTION_QUALNAME));
    return hash | 1ULL << 63;
}

INLINE bool is_for(u64 entry, u64 hash) { return !((entry ^ hash) >> VERDICT_BITS); }

static u32 verdict_by_names(void *thread, void *frame, void *module)
{
    u64 hash = hash_names(frame, module), *place = &known_names[hash % KNOWN_NAMES];
    for (u32 tries = 0; tries < NAME_TRIES; tries++) {
        u64 *each = &known_names[(hash + tries) % KNOWN_NAMES], entry = *(volatile u64 *)each;
        if (is_for(entry, hash)) return entry & VERDICT_MASK;
        if (!entry) place = each;
    }
    struct question question = question_on(NEW_FUNCTION, thread, frame);
    hook_ask(&question);
    if (!question.is_answered) return UNANSWERED;
    *place = (hash & ~VERDICT_MASK) | question.slot;
    return question.slot | (question.wants_end ? WANTS_END : 0);
}

/* One code object may serve functions of several names, and run in several modules. */
INLINE u64 hash_addresses(void *frame)
{
    u64 qualname = FIELD(u64, function_of(frame), FUNCTION_QUALNAME);
    u64 sum = (u64)code_of(frame) * 0xff51afd7ed558ccd + (u64)globals_of(frame) * 0xc4ceb9fe1a85ec53;
    return (sum + (qualname + hook_settings.generation) * 0x9e3779b97f4a7c15) | 1ULL << 63;
}

/* Returns the verdict on a frame that `known_codes` lacks. It may come with WANTS_END. */
LOCAL u32 find_verdict(void *thread, void *frame)
{
    void *module = name_in(globals_of(frame));
    u64 hash = hash_addresses(frame);
    watch_code_type(code_of(frame), true);
    u32 verdict = may_be_traced(frame, module) ? verdict_by_names(thread, frame, module) : 0;
    if (verdict == UNANSWERED) return 0;
    /* The same body is run again with other globals, at the address that the last ones had. */
    if (!(flags_of(frame) & IS_FUNCTION)) return verdict;
    volatile u64 *pair = known_code(code_of(frame));
    pair[1] = pair[0];
    pair[0] = (hash & ~VERDICT_MASK) | verdict;
    return verdict;
}

/* Returns the verdict on a frame if that is known, or else a number above VERDICT_MASK. */
INLINE u64 known_verdict(void *frame)
{
    volatile u64 *pair = known_code(code_of(frame));
    u64 hash = hash_addresses(frame) & ~VERDICT_MASK, first = pair[0] ^ hash, second = pair[1] ^ hash;
    return first < second ? first : second;
}

INLINE u32 verdict_on(void *thread, void *frame)
{
    u64 verdict = known_verdict(frame);
    return verdict <= VERDICT_MASK ? verdict : find_verdict(thread, frame);
}
