/* Dropping what the agent remembers of descriptors and of memory, around each syscall that may change it. */
#pragma once
#include "files.h"

enum { EINPROGRESS = 115, BEGUN = 1, DONE = UNDER_WAY };

/* This is done both before the syscall and after it, since other threads go on looking things up meanwhile. */
static void apply_effect(u32 effect, u64 *arguments, u64 change)
{
    switch (effect) {
    case CHANGES_FIRST: case CONNECTS: case CHANGES_SECOND:
        __sync_fetch_and_add(&slot_of(arguments[effect == CHANGES_SECOND])->changes, change);
        break;
    case CHANGES_FOLDER:
        __sync_fetch_and_add(&slot_of(CURRENT_FOLDER)->changes, change);
        break;
    case CHANGES_ROOT:
        FRESH(tables.has_our_root) = false;
        FRESH(tables.is_unshared) = true;
        /* Fall through. */
    case CHANGES_ANY:
        __sync_fetch_and_add(&tables.changes, change);
        break;
    case CLOSES_UNSEEN:
        if (!tables.closes_unseen) FRESH(tables.closes_unseen) = true;
        break;
    case MAPS_CODE:
        __sync_fetch_and_add(&tables.code_mappings, 1);
        /* Fall through. */
    case UNMAPS_RANGE:
        if (arguments[0]) forget_pages(arguments[0], arguments[1]);
        break;
    case MOVES_BREAK:
        if (arguments[0]) forget_pages(arguments[0], tables.last_break > arguments[0] ? tables.last_break - arguments[0] : 0);
        if (arguments[0] && !tables.last_break) forget_pages(0, ~0ULL);
        if (arguments[0] && change == DONE) tables.last_break = arguments[0];
        break;
    case UNMAPS_ANY:
        forget_pages(0, ~0ULL);
    }
}

/* Take the thread's last syscall as ended. */
INLINE void end_effect(struct explainer *own)
{
    if (own->effect) apply_effect(own->effect, own->arguments, DONE);
    own->effect = NO_EFFECT;
}

/* Name a new or newly connected socket, where that saves a stop. */
static void name_socket(struct explainer *own, u32 effect, s64 result)
{
    if (effect == CONNECTS && (!result || result == -EINPROGRESS))
        set_name(own, own->arguments[0], (struct name){0, own->connected});
    if (effect == CONNECTS || result < 0 || region.may_call || !is_out_of_names()) return;
    u64 listener = effect == ACCEPTS ? name_of(own, own->arguments[0]).file : 0;
    set_name(own, result, (struct name){0, define(ACCEPTED, mix(listener, FOR_LISTENER), listener, 0, NULL, 0)});
}
