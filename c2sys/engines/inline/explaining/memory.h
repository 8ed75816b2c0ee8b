/* Reading what a wild pointer leads to. Asking the kernel first costs a syscall, so its answers are remembered. */
#pragma once
#include "log.h"

/* Returns what stands in `pages` for one that is readable. Unless every syscall is seen, that holds for one walk only. */
INLINE u64 page_mark(u64 page) { return page + 1 + own_workspace()->page_tag; }

/* A sandbox would have to stop at each walk, so it reads only the stack between the syscall and the call. */
INLINE bool is_in_calls_stack(u64 page)
{
    struct workspace *workspace = own_workspace();
    return workspace->registers.values[SP] / PAGE <= page && page * PAGE < workspace->stack_end;
}

/* In a sandbox, the tracer is asked instead. An answer is dropped if memory has been unmapped while it was on its way. */
RARE bool check_page(u64 page)
{
    u64 unmappings = FRESH(tables.unmappings);
    if (shuns_stops()) return is_in_calls_stack(page);
    u32 answer = !page ? UNREADABLE_PAGE : region.may_call ? is_readable(page * PAGE) * STAYS_READABLE : ask(IS_READABLE, page * PAGE);
    if (answer != STAYS_READABLE) return answer;
    __atomic_store_n(&tables.pages[page % MOST_PAGES], page_mark(page), __ATOMIC_SEQ_CST);
    if (__atomic_load_n(&tables.unmappings, __ATOMIC_SEQ_CST) != unmappings) FRESH(tables.pages[page % MOST_PAGES]) = 0;
    return true;
}

INLINE bool can_read_page(u64 page) { return FRESH(tables.pages[page % MOST_PAGES]) == page_mark(page) || check_page(page); }

/* The size is at most a page. */
INLINE bool can_read(u64 address, u32 size)
{
    return can_read_page(address / PAGE) && (address % PAGE + size <= PAGE || can_read_page(address / PAGE + 1));
}

INLINE struct loaded load(u64 address) { return can_read(address, 8) ? agent_load_word(address) : (struct loaded){}; }

/* Returns 0 for what cannot be read. */
static u64 word_at(u64 address) { return load(address).value; }

static void forget_pages(u64 address, u64 size)
{
    u64 first = address / PAGE, count = size / PAGE + 2;
    __sync_fetch_and_add(&tables.unmappings, 1);
    for (u64 at = 0; at < count && at < MOST_PAGES; at++) {
        volatile u64 *known = &tables.pages[(first + at) % MOST_PAGES];
        if (*known && *known - 1 - first < count) *known = 0;
    }
}

/* An argument may lead into a mapped file, which anyone may have cut short, so the kernel is asked at each syscall. */
static bool can_read_argument(u64 page)
{
    struct workspace *workspace = own_workspace();
    if (page == workspace->checked_page) return page;
    if (!(region.may_call ? is_readable(page * PAGE) : can_read_page(page))) return false;
    workspace->checked_page = page;
    return true;
}

INLINE bool has_zero_byte(u64 word) { return (word - 0x0101010101010101) & ~word & 0x8080808080808080; }

/* Copy as much as can be read, and return how much that was, or -1 if it was nothing. A string ends before its zero. */
static int copy_in(u8 *to, u64 address, u32 most, bool is_string)
{
    u32 size = 0;
    while (size < most && ((size && (address + size) % PAGE) || can_read_argument((address + size) / PAGE))) {
        if (size + 8 <= most && (address + size) % PAGE <= PAGE - 8) {
            struct loaded eight = agent_load_word(address + size);
            if (eight.is_read && !(is_string && has_zero_byte(eight.value))) {
                *(word *)(to + size) = eight.value;
                size += 8;
                continue;
            }
        }
        struct loaded byte = agent_load_byte(address + size);
        if (!byte.is_read) break;
        if (is_string && !byte.value) return size;
        to[size++] = byte.value;
    }
    return size ?: -1;
}
