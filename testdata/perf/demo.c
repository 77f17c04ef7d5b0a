// Computes, touches fresh pages, sleeps, and then does the first two at once on two threads.
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096, PAGES = 8192, ROUNDS = 6, STEPS = 100000000 };

static volatile unsigned long sink;

__attribute__((noinline)) static void compute(void) {
    unsigned long state = 1;
    for (long step = 0; step < STEPS; step++)
        state = state * 6364136223846793005UL + 1;
    sink = state;
}

__attribute__((noinline)) static void touch_pages(void) {
    for (int round = 0; round < ROUNDS; round++) {
        volatile char *memory = mmap(0, PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        for (long page = 0; page < PAGES; page++)
            memory[page * PAGE] = 1;
        munmap((void *)memory, PAGES * PAGE);
    }
}

static void *worker(void *unused) {
    compute();
    return unused;
}

int main(void) {
    compute();
    touch_pages();
    usleep(50000);
    pthread_t thread;
    pthread_create(&thread, 0, worker, 0);
    touch_pages();
    return pthread_join(thread, 0);
}
