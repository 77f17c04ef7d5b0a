/* Spends time below callers that are hard to find: in the C library, the vDSO, a signal handler and a thread. */
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

/* Every function stays a frame of its own: none is inlined, cloned or left by a jump. */
#define FRAME __attribute__((noipa, optimize("no-optimize-sibling-calls")))

static volatile long sink, signals;

static double cpu_seconds(void) { return (double)clock() / CLOCKS_PER_SEC; }

FRAME void spin(void) {
    for (long turn = 0; turn < 1000000; turn++) sink += turn;
}

FRAME int compare(const void *left, const void *right) { return memcmp(left, right, sizeof(int)); }

FRAME void sort(int number) {
    int *values = alloca(number * sizeof(int));
    for (int round = 0; round < 50; round++) {
        for (int index = 0; index < number; index++) values[index] = rand();
        qsort(values, number, sizeof(int), compare);
    }
}

FRAME void tell_time(void) {
    struct timespec now;
    for (int turn = 0; turn < 20000; turn++) clock_gettime(CLOCK_MONOTONIC, &now);
}

FRAME void call_kernel(void) {
    for (int turn = 0; turn < 5000; turn++) getppid();
}

FRAME void handler(int number) { spin(), signals++; }

FRAME void await_signal(void) {
    long before = signals;
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 300}, 0);
    while (signals == before) {}
}

FRAME void *worker(void *unused) { return spin(), unused; }

FRAME void descend(int depth) {
    volatile char padding[1024] = {1};
    depth ? descend(depth - 1) : spin();
}

#ifndef SECONDS
#define SECONDS 0.4
#endif

int main(int count, char **arguments) {
    signal(SIGALRM, handler);
    for (double end = cpu_seconds() + SECONDS; cpu_seconds() < end;) {
        if (count > 1) {
            descend(20);
            continue;
        }
        pthread_t thread;
        sort(200), tell_time(), call_kernel(), await_signal();
        pthread_create(&thread, 0, worker, 0), pthread_join(thread, 0);
    }
}
