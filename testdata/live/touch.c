/* Touches PAGES fresh pages in each of three places: the main thread, a second thread and a child.
 * Then it spins for SPIN_MS of CPU time. With a third argument, it first waits for a line of input. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static long pages;

__attribute__((noinline)) void *touch_pages(void *unused) {
    long page = sysconf(_SC_PAGESIZE), size = (pages + 1) * page;
    volatile char *memory = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((void *)memory, size, MADV_NOHUGEPAGE);
    for (long i = 0; i < pages; i++) memory[i * page] = 1;
    return unused;
}

__attribute__((noinline)) void spin(long milliseconds) {
    clock_t end = clock() + milliseconds * (CLOCKS_PER_SEC / 1000);
    while (clock() < end)
        for (volatile int i = 0; i < 100000; i++) {}
}

int main(int argc, char **argv) {
    pthread_t thread;
    if (argc < 3) return 2;
    if (argc > 3) {
        puts("ready");
        fflush(stdout);
        getchar();
    }
    pages = atol(argv[1]);
    if (fork() == 0) _exit(touch_pages(0) != 0);
    wait(0);
    pthread_create(&thread, 0, touch_pages, 0);
    pthread_join(thread, 0);
    touch_pages(0);
    spin(atol(argv[2]));
    return 0;
}
