/* A program in which -DGROWS, -DCALLER or -DINLINED plants a regression. The argument scales its work. */
#include <stdlib.h>

#define APART __attribute__((noinline))
static volatile unsigned long sink;
static long scale;

APART void checksum(long turns) { for (volatile long i = 0; i < turns; i++) sink ^= i; }

APART void validate(void) {
#ifdef GROWS
    for (long i = 0; i < 40 * scale; i++) sink += i;
#else
    for (long i = 0; i < scale; i++) sink += i;
#endif
}

static inline __attribute__((always_inline)) void round_off(void) {
#ifdef INLINED
    for (long i = 0; i < 40 * scale; i++) sink -= i;
#else
    for (long i = 0; i < scale; i++) sink -= i;
#endif
}

APART void render(void) {
    for (long i = 0; i < 10 * scale; i++) sink |= i;
    round_off();
}

APART void parse(void) { checksum(15 * scale); sink++; }
APART void store(void) { checksum(5 * scale); sink++; }
APART void audit(void) { checksum(40 * scale); sink++; }
APART void descend(int depth) { depth ? descend(depth - 1) : checksum(scale); sink++; }

int main(int argc, char **argv) {
    scale = atol(argv[1]);
    for (int round = 0; round < 20; round++) {
        parse(), validate(), render(), store(), descend(3);
#ifdef CALLER
        audit();
#endif
    }
}
