/* What the tracer and the Python hook tell each other. layout.py is generated from this file. */
#pragma once

typedef unsigned char u8;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long s64;

enum {
    SLOTS = 1 << 14,     /* Python functions that can be traced in one run. */
    SLOT_SIZE = 8,       /* The bytes of each one's code. */
    INTERESTS = 1 << 12, /* Places in the table of names. */
    NAME_FACTOR = 31,    /* A name's place there is a polynomial of its letters, in this. */
    STACK_SHARE = 4,     /* Python calls may use one part in so many of a thread's stack. */
};

/* Why a name is in the table. The hook asks the tracer about no other function. */
enum {
    FUNCTION_NAME = 1, /* A function of this name may be traced, in whatever module. */
    MODULE_NAME = 2,   /* Any function of this module may be. */
    PACKAGE_NAME = 4,  /* Likewise, and of the modules within it. */
    BODY_NAME = 8,     /* The body of this module may be traced, or may define a name that is. */
};

/* Where this build of CPython keeps its fields. Each is as in symbols/cpython/layouts.py, or 0 if there is none. */
struct offsets {
    u32 interpreter_evaluator, thread_frame, has_cframes, cframe_frame, thread_chunk, thread_c_recursion;
    u32 frame_previous, frame_code, frame_globals, frame_function, frame_instruction, frame_kind;
    u32 frame_owner, generator_frame, code_instructions, code_first_resume, ascii_text, other_text;
};

/* What the tracer has set up. A forked child inherits it. */
struct settings {
    u64 generation;       /* It changes whenever the tracer's earlier answers no longer hold. */
    u64 attach;           /* The number of this attach, from 1 and in 16 bits. */
    u64 heartbeat;        /* The address of a pointer to the tracer's robust futex, or 0 if the engine has none. */
    u64 unprobed_code;    /* The first four bytes of `hook_ask`, as they are with no probe there. */
    u64 previous;         /* The frame evaluator that the hook has replaced, or 0 for none. */
    u64 next;             /* The one that it calls: that, or else CPython's own. */
    u64 is_installed;     /* It has been made the frame evaluator, and has not taken itself out since. */
    u64 is_shelved;       /* The program would notice it, so it stays out for good. */
    u64 watches_codes;    /* It hears of each code object that is freed. */
    u64 opcode_target;    /* The place in the interpreter's table of the instruction that inlines calls unasked, or 0. */
    u64 inlining_code;    /* What CPython has there... */
    u64 general_code;     /* ...and the code of the general instruction, which takes its place. */
    u64 get_frame;        /* PyThreadState_GetFrame. */
    u64 get_thread;       /* PyThreadState_Get. */
    u64 error_occurred;   /* PyErr_Occurred. */
    u64 main_stack_end;
    u64 main_stack_size;
    s64 stack_field;      /* Where the C library has any other thread's stack and its size, from the thread pointer. */
    u64 cramped_thread;   /* The thread pointer of the last thread to say NO_ROOM. With 0, it tries again. */
    struct offsets offsets;
    u8 interests[INTERESTS];
};

enum topic {
    NEW_FUNCTION,   /* Is this function traced? */
    MODULE_HAS_RUN, /* The body of a module has ended, which the tracer has asked to hear of. */
    NO_ROOM,        /* The thread is deep in its stack, or its stack is unknown. */
};

/* The argument of `hook_ask`. */
struct question {
    u64 topic;
    u64 interpreter;
    u64 code;
    u64 function;
    u64 globals;
    u64 thread_pointer;
    u32 is_answered; /* The tracer fills in these three. */
    u32 slot;        /* One more than the function's slot, or 0 if it is not traced. */
    u64 wants_end;   /* It is a module's body, at whose end the hook is to say MODULE_HAS_RUN. */
};
