/* Waits until another thread or process sleeps in the given syscall. */
#pragma once
#include "marks.h"

static void await_sleep(pid_t task, long number) {
    for (;; sched_yield()) {
        char path[64], state = 0;
        long found = -1;
        snprintf(path, sizeof path, "/proc/%d/syscall", task);
        FILE *file = fopen(path, "r");
        if (fscanf(file, "%ld", &found) != 1) found = -1;
        snprintf(path, sizeof path, "/proc/%d/stat", task);
        file = freopen(path, "r", file);
        int is_read = fscanf(file, "%*d %*s %c", &state) == 1;
        fclose(file);
        if (is_read && found == number && state == 'S') return;
    }
}
