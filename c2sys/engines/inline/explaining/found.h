/* The frames that a walk has found. The first walk only hashes them, and if they are new, a second writes them down. */
#pragma once
#include "log.h"

/* A report folds a recursion after UNFOLDED_FRAMES in frames.py, so more rounds than this make no difference to it. */
enum { MOST_ROUNDS = 70 };

/* Finds the rounds of a recursion, so that each depth does not make a new and longer stack. */
struct rounds {
    u64 marker;       /* The frame that ends each round. Another is tried if it does not come back within `patience`. */
    u64 hash;         /* Of this round so far... */
    u64 last_hash;    /* ...and of the one before. */
    u64 hash_before;  /* The hash of all frames before this round... */
    u32 count_before; /* ...and their count. */
    u32 patience;
    u32 alike;        /* How many rounds in a row have been the same. */
};

struct frames {
    u64 hash;
    u64 *words;
    u32 room;  /* For words. */
    u32 count;
    u32 seen;  /* With those that have been left out. */
    struct rounds *rounds;
};

INLINE bool has_room(struct frames *frames) { return frames->count < LONGEST_STACK && frames->seen < DEEPEST_WALK; }

/* Take back a round that has just ended, if so many before it were the same. */
LOCAL struct frames skip_rounds(struct frames frames, u64 word)
{
    struct rounds *rounds = frames.rounds;
    if (frames.seen == MOST_ROUNDS) *rounds = (struct rounds){};
    rounds->hash = mix(rounds->hash, word);
    if (word == rounds->marker) {
        rounds->alike = rounds->hash == rounds->last_hash ? rounds->alike + 1 : 0;
        if (rounds->alike > MOST_ROUNDS) frames.hash = rounds->hash_before, frames.count = rounds->count_before;
    } else if (frames.count - rounds->count_before <= rounds->patience) {
        return frames;
    } else {
        rounds->patience = 2 * rounds->patience + 1;
    }
    *rounds = (struct rounds){word, 1, rounds->hash, frames.hash, frames.count, rounds->patience, rounds->alike};
    return frames;
}

INLINE void add_frame(struct frames *frames, u64 word)
{
    frames->hash = mix(frames->hash, word);
    if (frames->count < frames->room) frames->words[frames->count] = word;
    frames->count++;
    if (++frames->seen >= MOST_ROUNDS) *frames = skip_rounds(*frames, word);
}
