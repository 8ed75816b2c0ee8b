/* Three statements that are longer than a label, with numbers and literals of many lengths. */
#include "marks.h"

KEEP void target(const char *statement, int kind) { INSIDE(1); }

int main(void) {
    static char text[4096], filler[2000];
    memset(filler, 'x', sizeof filler - 1);
    TIMES(101) {
        sprintf(text, "UPDATE stock SET quantity = quantity + %d WHERE item_number = %d AND shelf = %d", i_ * i_ * i_, i_, 7 * i_);
        target(text, 1);
        sprintf(text, "INSERT INTO notes VALUES ('%.*s', %d)", 70 + 3 * i_, filler, i_);
        target(text, 2);
        sprintf(text, "INSERT INTO books VALUES ('%.*s', %d)", 600 + 7 * i_, filler, i_);
        target(text, 3);
    }
}
