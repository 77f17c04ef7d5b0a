/* Lets a test learn where a program's code is, from the program itself. */
#include <stdio.h>

static int print_memory_map(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    for (int c; (c = fgetc(maps)) != EOF;) putchar(c);
    return fclose(maps);
}
