/* Parses, checks and prices orders. The base of the gate's example lacks the line that calls is_duplicate. */
#include <stdlib.h>

enum { BATCH = 64 };
struct order { unsigned id, amount; };
static struct order batch[BATCH];

static inline int is_duplicate(int position) {
    for (int earlier = 0; earlier < position; earlier++)
        if (batch[earlier].id == batch[position].id)
            return 1;
    return 0;
}

__attribute__((noinline)) unsigned hash(unsigned seed, int rounds) {
    while (rounds--)
        seed = (seed ^ seed >> 15) * 2246822519u + 1;
    return seed;
}

__attribute__((noinline)) void parse(int position, unsigned number) {
    batch[position].id = hash(number, 100);
    batch[position].amount = batch[position].id % 1000;
}

__attribute__((noinline)) int validate(int position) {
    if (batch[position].amount == 0) return 0;
    if (is_duplicate(position)) return 0;
    return 1;
}

__attribute__((noinline)) unsigned price(int position) {
    return hash(batch[position].amount, 50) % 100;
}

int main(int argc, char **argv) {
    volatile unsigned total = 0;
    int orders = argc > 1 ? atoi(argv[1]) : 10000;
    for (int number = 0; number < orders; number++) {
        parse(number % BATCH, number);
        if (validate(number % BATCH))
            total += price(number % BATCH);
    }
}
