/* Walking the thread's own stack, as `Walk` in unwind.py does, by the rules that the tracer has handed over so far. */
#pragma once
#include "python.h"

enum { LARGEST_GUESSED_FRAME = 1 << 18, LARGEST_PYTHON_LOOP = 16 << 10, AT_SYMLINK_NOFOLLOW = 0x100, AT_FDCWD = -100 };
enum { SAVED_PC, SAVED_SP, SAVED_FP, SAVED_LINK };
/* The words of a struct stat. */
enum { STAT_INODE = 1, STAT_SIZE = 6, STAT_SECONDS = 11, STAT_NANOSECONDS = 12 };

struct walk {
    struct step at;
    u64 signal_frame; /* Where the kernel has saved the registers, if a signal has interrupted this frame. */
    u64 last_cfa;
    u32 depth;
    bool has_checked_map;
};

INLINE struct rule *find_rule(u64 key)
{
    u32 number = __atomic_load_n(&tables.rule_chains[home_of(key) % RULE_CHAINS], __ATOMIC_ACQUIRE);
    for (u32 newer = tables.most_rules; number && number < newer; newer = number, number = tables.rules[number].next)
        if (tables.rules[number].key == key) return __atomic_load_n(&tables.rules[number].frame, __ATOMIC_ACQUIRE) ? &tables.rules[number] : NULL;
    return NULL;
}

/* Have the tracer look at generated code again, if the perf map has changed or a file has been mapped as code.
 * A sandbox cannot look at the map, and goes by the clock. */
LOCAL void check_map(struct explainer *own, struct walk *walk)
{
    if (walk->has_checked_map || shuns_stops()) return;
    walk->has_checked_map = true;
    u64 *status = own->text, stamp = 0;
    if (!region.may_call)
        stamp = host_quick_now() >> (tables.learns_generated ? 22 : 30);
    else if (!agent_syscall(AT_FDCWD, (u64)tables.map_path, (u64)status, AT_SYMLINK_NOFOLLOW, SYS_FSTATAT))
        stamp = mix(mix(mix(mix(1, status[STAT_INODE]), status[STAT_SIZE]), status[STAT_SECONDS]), status[STAT_NANOSECONDS]);
    stamp = mix(stamp, FRESH(tables.code_mappings));
    if (stamp != FRESH(tables.map_stamp)) ask(READ_MAP, stamp);
}

INLINE bool is_in_module(u64 address)
{
    for (u64 index = 0; index < FRESH(tables.module_count) && index < MOST_MODULES; index++)
        if (address - tables.modules[index].start < tables.modules[index].size) return true;
    return false;
}

/* Get a rule that is not in the table. Generated code with no name needs no stop, and nor does a wild address. */
LOCAL struct rule *new_rule(struct explainer *own, struct walk *walk, u64 key)
{
    if (walk->at.place == AT_RETURN && !is_in_module(walk->at.pc - 1)) check_map(own, walk);
    if (walk->at.place == AT_RETURN && !is_in_module(walk->at.pc - 1)) {
        own->rule = (struct rule){key, 0, tables.unnamed_frame, 16, -8, -16, FROM_FP, FP_AT_CFA, IS_GUESSED};
        if (!FRESH(tables.learns_generated) || !can_read(walk->at.pc - 1, 1)) return &own->rule;
    }
    if (walk->at.place == INTERRUPTED && shuns_stops()) return NULL;
    if (!region.explains && !FRESH(tables.free_rules)) return NULL; /* It would be asked for again each time. */
    own->step = walk->at;
    return ask(LEARN_RULES, walk->last_cfa) ? &own->rule : NULL;
}

RARE bool step_by_tracer(struct explainer *own, struct walk *walk)
{
    if (shuns_stops() || !ask(TAKE_STEP, walk->depth)) return false;
    walk->at = own->step;
    return true;
}

RARE bool step_over_signal(struct walk *walk)
{
    u64 frame = walk->signal_frame = walk->at.sp;
    u32 *saved = tables.signal_frame;
    struct loaded pc = load(frame + saved[SAVED_PC]);
    walk->at = (struct step){pc.value, word_at(frame + saved[SAVED_SP]), word_at(frame + saved[SAVED_FP]), INTERRUPTED, true};
    return pc.is_read;
}

/* Move on to the caller's frame, whose sp is this one's CFA. Returns false where the stack cannot be followed. */
INLINE bool take_step(struct explainer *own, struct walk *walk, struct rule *rule)
{
    struct step *at = &walk->at;
    if (rule->cfa >= OUTERMOST) return false;
    if (rule->cfa == SIGNAL_FRAME) return step_over_signal(walk);
    if (rule->cfa == ASK_TRACER || (rule->cfa != FROM_SP && !at->knows_fp)) return step_by_tracer(own, walk);
    u64 cfa = (rule->cfa == FROM_SP ? at->sp : at->fp) + rule->cfa_offset, pc;
    if (rule->cfa == LOADED_FROM_FP) cfa = word_at(cfa);
    if (rule->flags & IS_GUESSED && (cfa % 8 || cfa - at->sp - 16 > LARGEST_GUESSED_FRAME - 16)) return false;
    if (!(rule->flags & RETURNS_BY_REGISTER))
        pc = load(cfa + rule->return_offset).value;
    else if (at->place == AT_PROBE)
        pc = register_at(&own_workspace()->registers, rule->return_offset);
    else if (at->place == INTERRUPTED && tables.signal_frame[SAVED_LINK] && walk->signal_frame)
        pc = word_at(walk->signal_frame + tables.signal_frame[SAVED_LINK]);
    else
        return step_by_tracer(own, walk);
    if (!pc || (cfa == at->sp && pc == at->pc)) return false;
    if (rule->fp != FP_UNCHANGED) {
        struct loaded fp = {};
        if (rule->fp != FP_LOST) fp = load((rule->fp == FP_AT_CFA ? cfa : at->fp) + rule->fp_offset);
        at->fp = fp.value;
        at->knows_fp = fp.is_read;
    }
    at->pc = CODE_ADDRESS(pc);
    at->sp = cfa;
    at->place = AT_RETURN;
    return true;
}

/* Walk from the probe out, to the frame that has this CFA and return address, or to the end. Returns the `ending`. */
LOCAL u32 walk_stack(struct explainer *own, struct frames *found, u64 last_cfa, u64 last_return)
{
    u64 *values = own_workspace()->registers.values;
    struct walk walk = {{values[PC], values[SP], values[FRAME_POINTER], AT_PROBE, true}, 0, last_cfa};
    struct rounds rounds;
    struct frames frames = *found;
    frames.rounds = &rounds;
    struct run run = {};
    u32 ending = CUT_SHORT;
    for (; has_room(&frames); walk.depth++) {
        u64 key = walk.at.pc * 4 + walk.at.place, sp = walk.at.sp;
        struct rule *rule = find_rule(key) ?: new_rule(own, &walk, key);
        if (!rule) return NOT_RECORDED;
        if (rule->flags & IS_GENERATED) check_map(own, &walk);
        bool has_caller = take_step(own, &walk, rule);
        if (rule->flags & RUNS_PYTHON) {
            u64 cfa = has_caller ? walk.at.sp : sp + LARGEST_PYTHON_LOOP;
            struct run found_run = lies_in(run, sp, cfa) ? run : find_run(own, sp, cfa);
            if (found_run.anchor) run = add_run(own, &frames, found_run);
        }
        add_frame(&frames, FRESH(rule->frame));
        if (!has_caller) ending = rule->cfa == OUTERMOST ? WHOLE : CUT_SHORT;
        else if (walk.at.sp == last_cfa && walk.at.pc == last_return) ending = REACHED_CALL;
        if (!has_caller || ending == REACHED_CALL) break;
    }
    /* A greenlet's native frames end early, and its outer runs are anchored in none of them. */
    while (ending == CUT_SHORT && !last_cfa && run.anchor && has_room(&frames)) run = add_run(own, &frames, run);
    *found = frames;
    return ending;
}

INLINE u64 stack_hash(struct frames *frames, u32 ending, u32 entry) { return mix(frames->hash, ending | (u64)entry << 32); }

/* Walk again, and this time into the log. Should the stack differ, as when a JIT has renamed a frame, this one counts. */
RARE u64 define_stack(struct explainer *own, u32 count, u64 last_cfa, u64 last_return, u32 entry_number)
{
    struct entry *entry = begin_entry(STACK, count * 8, 0, NOT_RECORDED, entry_number);
    if (!entry) return 0;
    struct frames frames = {FOR_STACK, (u64 *)(entry + 1), count};
    u32 ending = entry->first = walk_stack(own, &frames, last_cfa, last_return);
    if (frames.count > count) entry->first = ending = NOT_RECORDED;
    for (u32 index = frames.count; index < count; index++) frames.words[index] = NO_FRAME;
    u64 hash = entry->key = stack_hash(&frames, ending, entry_number), key = definition_key(hash);
    submit_entry(entry);
    memorize(key, 1);
    return hash;
}

/* Returns the hash of the stack, or 0 if it cannot be recorded. A survey has no last frame and no entry. */
static u64 take_stack(struct explainer *own, u64 last_cfa, u64 last_return, u32 entry_number)
{
    struct frames frames = {FOR_STACK};
    u32 ending = walk_stack(own, &frames, last_cfa, last_return);
    u64 hash = stack_hash(&frames, ending, entry_number);
    if (ending == NOT_RECORDED) return 0;
    return recalled(definition_key(hash)) ? hash : define_stack(own, frames.count, last_cfa, last_return, entry_number);
}
