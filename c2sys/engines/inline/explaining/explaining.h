/* What the agent keeps in order to explain syscalls. It lies just after the region. layout.py is generated from it.
 *
 * A stack or a file goes by a hash. The first thread to meet one writes its *definition* to the log, for the tracer.
 */
#pragma once
#include "agent.h"

enum {
    MOST_RULES = 1 << 15,     /* Places in the code that stacks have passed through. */
    RULE_CHAINS = 2048,       /* Heads in the hash table of rules. */
    MOST_MODULES = 2048,
    DEEPEST_WALK = 1 << 16,   /* Frames, with Python's. */
    LONGEST_STACK = 8192,     /* The same, but for the rounds of a recursion that are left out. A walk may pass it by two. */
    MEMO_SIZE = 1 << 15,
    MOST_CODES = 1 << 13,     /* Python's code objects that are remembered. */
    MEMO_VALUE_BITS = 20,
    MOST_PAGES = 4096,        /* Pages that are remembered to be readable. */
    MOST_DESCRIPTORS = 1 << 14,
    MOST_SHAPES = 512,        /* Syscalls with a higher number have no files, and no arguments that lead anywhere. */
    ARGUMENTS = 6,
    LONGEST_PATH = 4096,
    LONGEST_TEXT = 256,       /* What -v shows of a string... */
    LONGEST_DATA = 32,        /* ...and of what is written. */
    LONGEST_ADDRESS = 110,    /* Of a socket. */
    MOST_DETAILS = 64,        /* In one call, before they are spilled to the log. */
    INVOCATIONS_SIZE = 8192,  /* Bytes in one call, likewise. */
    MOST_SUMS = 8192,         /* Details in one epoch. */
    SPARE_SUMS = 1024,        /* The last of those are kept for totals, with no stack and no file. */
    SUM_INDEX = 1 << 14,
    SUM_SHARDS = 4,
    LOG_SLOTS = 1 << 14,
    SLOT_SIZE = 64,
    LOG_OVERRUN = LONGEST_STACK * 8 + 2 * SLOT_SIZE, /* An entry may run on past the last slot. */
    MOST_BACKLOG = 256,       /* Entries about calls that the tracer has yet to work off. */
    UNDER_WAY = 0xffff,       /* The low bits of a count of changes. */
    CURRENT_FOLDER = 0x7ffffffe, ROOT_FOLDER = 0x7fffffff, /* These stand in for descriptors. */
    THREAD_SHARE = 0x7fffffff, /* In place of a syscall's id: the row counts all syscalls of the thread in `stack`. */
};

/* Where a frame is in its code. A rule's key is four times the address, plus this. */
enum frame_place { AT_PROBE, AT_RETURN, INTERRUPTED };
/* Where a frame ends, which is its canonical frame address (CFA). The later kinds are frames that have none. */
enum cfa_kind { FROM_SP, FROM_FP, LOADED_FROM_FP, SIGNAL_FRAME, ASK_TRACER, OUTERMOST, NO_RULE };
/* Where the caller's frame pointer is. */
enum fp_kind { FP_UNCHANGED, FP_AT_CFA, FP_AT_FP, FP_LOST };
/* The flags of a rule. A guessed one follows the frame pointer of code that may have another use for it. */
enum { IS_GUESSED = 1, IS_GENERATED = 2, RUNS_PYTHON = 4, RETURNS_BY_REGISTER = 8 };

/* How to get from one frame to its caller's. It is a `Rule` of cfi.py, cut down to what nearly all frames need. */
struct rule {
    u64 key;
    u32 next;          /* The number of an older rule in the same chain, or 0. */
    u32 frame;         /* The tracer's number for the frame, which holds in every process. 0 if the rule is stale. */
    int cfa_offset;
    int return_offset; /* From the CFA to the return address; or the register that has it. */
    int fp_offset;
    u8 cfa;            /* A `cfa_kind`. */
    u8 fp;             /* An `fp_kind`. */
    u8 flags;
    u8 padding;
};

/* The registers that a walk needs, in one frame. */
struct step {
    u64 pc;
    u64 sp;
    u64 fp;
    u32 place;    /* A `frame_place`. */
    u32 knows_fp;
};

/* A stack's definition has a word for each frame, the innermost first. A native frame's is its number. A Python frame's
 * is its code's number, and above 32 bits its instruction's offset in that. These three are words too. */
enum mark { NO_FRAME, RUN_BEGINS, UNREADABLE_CODE };
/* How a walk has ended: at the thread's first frame, before that, or at the frame of the traced call. */
enum ending { NOT_RECORDED, WHOLE, CUT_SHORT, REACHED_CALL };

/* `Layout` in cpython/layouts.py, as far as the agent needs it. */
struct python {
    u64 interpreters; /* The address of the list of them. */
    u32 interpreter_next;
    u32 interpreter_threads;
    u32 thread_next;
    u32 thread_frame;
    u32 has_cframes;
    u32 cframe_frame;
    u32 frame_previous;
    u32 frame_code;
    u32 frame_instruction;
    u32 frame_globals;
    u32 frame_owner;  /* 0 in a version that has no entry frames. */
    u32 code_file;
    u32 code_qualname;
    u32 code_line_table;
    u32 code_has_version;
    u32 ascii_text;
    u32 other_text;
};

/* All but the last are as in files.py. */
enum role { NO_ROLE, LOOKED_UP, NAMED, READ, WRITTEN, USED, OPENED };

/* The answer to IS_READABLE. */
enum readability { UNREADABLE_PAGE, READABLE_NOW, STAYS_READABLE };

/* What a syscall does to the things that the agent remembers. */
enum effect {
    NO_EFFECT,
    CHANGES_FIRST,   /* The descriptor in its first argument is closed, or gets an address. */
    CHANGES_SECOND,
    CHANGES_FOLDER,
    CHANGES_ANY,     /* Any descriptor may get another name. */
    CHANGES_ROOT,    /* So too, and threads may no longer share their descriptors and folders. */
    CLOSES_UNSEEN,   /* From now on, descriptors may be closed with no syscall. */
    UNMAPS_RANGE,    /* The memory in its first two arguments may no longer be read. */
    MAPS_CODE,       /* So too, and a file may become code. */
    MOVES_BREAK,
    UNMAPS_ANY,
    CONNECTS,
    ACCEPTS,
    MAKES_SOCKET,
    OPENS,
};

/* What one kind of syscall's arguments are. */
struct shape {
    u8 files[ARGUMENTS];    /* Letters, as in files.py. */
    u8 contents[ARGUMENTS]; /* Letters, as in arguments.py. */
    u8 needed;              /* A bit for each argument without which it cannot be explained. */
    u8 effect;
    u8 may_wait_for_peer;   /* If it is slow, its first argument tells whether it was a wait. */
    u8 has_open_flags;      /* They follow its path. */
    u8 subject;             /* The letter d, p or a, if its first argument still says after it what its file was. */
};

/* Syscalls that were alike in all but their times and results. */
struct detail {
    u64 hash;       /* Of the fields before `count`. */
    u64 stack;
    u64 files[2];
    u32 id;
    u32 owner;      /* In the sums: the function's number, or in a survey the pid. */
    u16 error;
    u8 roles[2];
    u8 is_slow;     /* In a survey, it took long enough to have been a wait. */
    u8 is_repeated; /* In the sums: its call has looked this file up three times or more. */
    u16 padding;
    u64 count;
    u64 time;
    u64 result;
};

/* One syscall, for -v and the timeline. The contents of its arguments follow, each filled up to whole words. */
struct invocation {
    u64 arguments[ARGUMENTS];
    u64 start;
    u64 time;
    s64 result;
    u64 goroutine;
    u32 id;
    u32 tid;
    u32 size;                 /* With the contents. */
    u16 depth;
    u16 is_repeat;            /* A call further out has it too. */
    short lengths[ARGUMENTS]; /* Of each content, or -1. A descriptor's is its file's hash. */
    u32 padding;
};

/* The syscall that a thread is in. The tracer sets this aside while a signal handler runs. */
struct pending {
    u64 is_open;
    struct detail detail;
    struct invocation invocation;
    u8 contents[ARGUMENTS * LONGEST_TEXT];
};

/* What the syscalls of an open call were. It has the index that the call has in the pool. */
struct details {
    u64 began;            /* The call's own `start` moves on, by the time that is left out of its latency. */
    u64 open_stack;       /* From this call down to its thread's pending syscall... */
    u32 is_open;          /* ...if it has one. */
    u32 row_count;
    u32 invocations_size;
    u32 invocation_count; /* With those that have been spilled. */
    struct detail rows[MOST_DETAILS];
    u64 invocations[INVOCATIONS_SIZE / 8];
};

/* A socket's definition. */
struct socket {
    u64 inode;     /* 0 if it stands for all of one listener or peer, and then only that address is given. */
    u32 is_served; /* As in sockets.py. */
    u32 local_size;
    u32 peer_size;
    u8 local[LONGEST_ADDRESS];
    u8 peer[LONGEST_ADDRESS];
};

/* What a descriptor is, as the kernel or the tracer has said. */
struct facts {
    u32 link_size;        /* How much of `text` is its link in /proc. 0 for a socket, and if it is not open. */
    u32 is_writable;
    struct socket socket; /* Its inode is 0 unless it is one. */
};

/* A remembered name. Threads may write it at once, so it holds only if `check` is what the rest gives. */
struct name {
    u64 check;
    u64 file;
    u32 expires;     /* It may change unseen, as when another process renames the file. */
    u32 is_writable;
};

struct descriptor {
    u64 changes; /* How many syscalls are changing it just now, and above 16 bits how many have. */
    struct name name;
};

/* What a thread has to itself. It has the number of the thread's record. */
struct explainer {
    struct pending pending;
    u32 effect;               /* That of its last syscall, until that is known to have ended. */
    u32 pid;
    u32 tid;
    u32 padding;
    u64 arguments[2];         /* The first two of that syscall. */
    u64 connected;            /* What the socket will be, if that syscall is a connect and succeeds. */
    u64 python_state;         /* The thread state that it has run last. */
    struct step step;         /* From here on is room for questions to the tracer, and for its answers. */
    struct rule rule;
    u64 code[2];              /* A code object, and its globals. */
    struct facts facts;
    u64 text[LONGEST_PATH / 8];
};

/* What an entry of the log is, and what then follows its header. */
enum entry_kind {
    STACK,           /* Words. `first` is its `ending`, and `second` the number of the traced function's entry, or 0. */
    LINK_TEXT,       /* A link in /proc. */
    PATH,            /* A path as a syscall was given it. It starts at the file `first`, and `second` is the root. */
    SOCKET,          /* A `socket`. */
    CONNECTED,       /* The address to which the socket `first` is connected. */
    ACCEPTED,        /* Nothing. It stands for all sockets of the listener `first`. */
    SPILLED_DETAILS, /* Details. From here on, `key` is a call's ticket and `first` its index. */
    SPILLED_INVOCATIONS,
    CALL_LEFT,       /* Nothing. The call is ending, and will be left in the pool. */
};

struct entry {
    u32 kind;
    u32 size; /* Of what follows. */
    u64 key;  /* The hash that it defines. */
    u64 first;
    u64 second;
};

/* Set in a stack's entry number if the traced function has returned, and --until has carried its call on. */
enum { HAS_RETURNED = 1 << 30 };

/* The details of one epoch. Row 0 is not used. */
struct detail_sums {
    u64 count;
    u64 padding[7];
    u16 index[SUM_INDEX];
    struct detail rows[MOST_SUMS];
};

struct explaining {
    u32 wants_stacks;
    u32 wants_files;
    u32 wants_invocations;
    u32 wants_failed_only;
    u32 has_path_filter;
    u32 leaves_every_call; /* The tracer wants each call singly, and not just those that get a line. */
    u32 most_invocations;  /* Of one call. */
    u32 most_sockets;      /* So many get a name of their own. */
    u32 most_rules;        /* How much of the rules, the log and the memo is mapped. The last two are powers of two. */
    u32 log_slots;
    u32 memo_size;
    u32 free_rules;
    u64 shortest_wait;
    u64 generation;        /* The tracer changes it to have everything defined anew, and then forgets older definitions. */
    u32 has_our_root;      /* Its links in /proc read as they do for the tracer. */
    u32 closes_unseen;     /* No descriptor's name may be remembered. */
    u32 is_unshared;       /* Each thread must remember them for itself. */
    u32 learns_generated;  /* Generated code has names in a perf map, and the table has room for its rules. */
    u32 unnamed_frame;     /* Otherwise this is the number for a frame of that. */
    u32 signal_frame[4];   /* How far above sp the kernel has saved pc, sp, the frame pointer and the link register. */
    u32 has_gap;           /* As `closes_unseen`, but for the tracer to set and to clear. */
    u64 map_stamp;         /* Stands for the perf map as the tracer last read it. */
    u64 map_path[4];
    struct python python;
    u64 module_count;
    u64 entries_done;      /* How many of the entries about calls the tracer has worked off. */
    u64 log_tail;          /* How many slots it has freed. */
    u64 padding[8];
    u64 log_head;          /* From here on, the agent writes. How many slots have been taken. */
    u64 entries_told;
    u64 named_sockets;
    u64 changes;           /* As in a descriptor, for all of them. */
    u64 last_break;
    u64 unmappings;        /* It grows as pages may become unreadable... */
    u64 code_mappings;     /* ...and as a file is mapped as code. */
    u64 more_padding[8];
    struct shape shapes[MOST_SHAPES];
    struct area modules[MOST_MODULES];
    u32 rule_chains[RULE_CHAINS];
    u64 pages[MOST_PAGES];
    u64 codes[MOST_CODES]; /* From the hash of a code object to its number. */
    u8 is_ready[LOG_SLOTS]; /* An entry starts in this slot, and is whole. */
    /* This grows with the region's table of threads. */
    struct explainer explainers[MOST_THREADS] __attribute__((aligned(TABLE_ALIGNMENT)));
    /* Unless every syscall is explained, only the start of these three is mapped... */
    u64 memo[MEMO_SIZE]; /* What has been defined, and what the tracer has answered. */
    struct rule rules[MOST_RULES];
    u8 log[LOG_SLOTS * SLOT_SIZE + LOG_OVERRUN];
    /* ...and none of the rest. The last grows with the pool. */
    struct descriptor descriptors[MOST_DESCRIPTORS] __attribute__((aligned(TABLE_ALIGNMENT)));
    struct detail_sums sums[2];
    struct details details[POOL_SIZE];
};
