/* Spends time in two functions, and faults on three hot pages among many cold ones. */
#include <sys/mman.h>
#include <unistd.h>

static volatile unsigned long state = 1;

__attribute__((noinline)) void multiply(void) {
    for (long turn = 0; turn < 40000000; turn++) state = state * 3 + 1;
}

__attribute__((noinline)) static void divide(void) {
    for (long turn = 1; turn < 5000000; turn++) state = ~state / turn;
}

__attribute__((noinline)) void touch(volatile char *byte) { *byte = 1; }

int main(void) {
    long page = sysconf(_SC_PAGESIZE);
    char *pages = mmap(0, 64 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int cold = 3; cold < 64; cold++) {
        touch(pages + cold * page);
        for (int hot = 0; hot < 3; hot++) touch(pages + hot * page);
        madvise(pages, 3 * page, MADV_DONTNEED);
    }
    multiply();
    divide();
}
