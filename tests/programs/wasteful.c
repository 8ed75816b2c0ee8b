/* Each of 5 calls wastes syscalls in every way that --files knows, and uses other files well. */
#include "marks.h"
#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

static int log_file, folder, data;
static char block[4096];

KEEP void find_settings(void) {
    TIMES(2) open("missing.conf", O_RDONLY);
    openat(folder, "../folder/./\033[2J\xff", O_RDONLY);
    NO_TAIL_CALL();
}
KEEP void check_rotation(void) {
    struct stat details;
    TIMES(3) stat("out.log", &details);
    TIMES(2) stat("folder", &details);
    TIMES(3) fstat(log_file, &details);
    NO_TAIL_CALL();
}
KEEP void log_line(void) { TIMES(20) if (write(log_file, "xy", 2) != 2) abort(); }
KEEP void parse(void) {
    int input = open("link", O_RDONLY);
    TIMES(4) if (read(input, block, 63) != 63) abort();
    close(input);
    NO_TAIL_CALL();
}
KEEP void copy(void) {
    int output = open("copy", O_WRONLY | O_CREAT, 0644);
    off_t start = 0;
    TIMES(4) if (sendfile(output, data, &start, 64) != 64) abort();
    close(output);
    if (read(-1, block, 1) != -1 || read(folder, block, 1) != -1) abort();
}
KEEP void target(void) { find_settings(); check_rotation(); log_line(); parse(); copy(); NO_TAIL_CALL(); }

int main(void) {
    mkdir("folder", 0755);
    folder = open("folder", O_RDONLY);
    log_file = dup(open("out.log", O_WRONLY | O_CREAT, 0644));
    data = open("data", O_RDWR | O_CREAT, 0644);
    int input = open("input", O_WRONLY | O_CREAT, 0644);
    if (write(data, block, sizeof block) < 0 || write(input, block, sizeof block) < 0) abort();
    unlink("data"), unlink("link");
    if (symlink("input", "link")) abort();
    TIMES(5) target();
}
