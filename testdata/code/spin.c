/* A loop around one call. Prints its load address and those of both functions. */
#include "layout.h"

int leaf(int x) { return x * 3; }

int spin(int turns) {
    int sum = 0, turn = 0;
    do {
        sum += leaf(turn);
    } while (++turn < turns);
    return sum;
}

extern char __executable_start;

int main(void) {
    printf("%p %p %p\n", (void *)&__executable_start, (void *)spin, (void *)leaf);
    return print_memory_map();
}
