/* A JIT compiler for x86-64 that reuses an address, and logs its code in ./jit-PID.dump or, given "map", in
 * /tmp/perf-PID.map. Given a second argument, it then says "done" and waits for the end of its input. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

/* dec %rdi; jnz .-3; ret */
static const unsigned char COUNT_DOWN[] = {0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3};
static FILE *log_file;
static int is_map;

static uint64_t now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static void compile_and_run(unsigned char *page, unsigned char *code, const char *name, uint64_t milliseconds) {
    static uint64_t index;
    uint64_t pid = getpid(), address = (uint64_t)code, size = sizeof COUNT_DOWN, length = strlen(name) + 1;
    mprotect(page, 4096, PROT_READ | PROT_WRITE);
    /* Compiling takes time too. */
    for (volatile int step = 0; step < 5000000; step++) {}
    memcpy(code, COUNT_DOWN, size);
    if (is_map) {
        fprintf(log_file, "%lx %lx %s\n", address, size, name);
    } else {
        uint64_t load[] = {(56 + length + size) << 32, now(CLOCK_MONOTONIC), pid << 32 | pid, address, address, size, index++};
        fwrite(load, sizeof load, 1, log_file);
        fwrite(name, length, 1, log_file);
        fwrite(code, size, 1, log_file);
    }
    fflush(log_file);
    mprotect(page, 4096, PROT_READ | PROT_EXEC);
    for (uint64_t end = now(CLOCK_THREAD_CPUTIME_ID) + milliseconds * 1000000; now(CLOCK_THREAD_CPUTIME_ID) < end;)
        ((void (*)(long))code)(1000000);
}

int main(int argc, char **argv) {
    char path[64];
    is_map = argc > 1 && strcmp(argv[1], "map") == 0;
    sprintf(path, is_map ? "/tmp/perf-%d.map" : "jit-%d.dump", getpid());
    log_file = fopen(path, "w+");
    if (!is_map) {
        uint32_t header[10] = {0x4a695444, 1, sizeof header, 62, 0, getpid()};
        fwrite(header, sizeof header, 1, log_file);
        mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(log_file), 0);
    }
    unsigned char *page = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    compile_and_run(page, page, "steady", 40);
    compile_and_run(page, page + 64, "first", 30);
    compile_and_run(page, page + 64, "second", 90);
    if (argc > 2) {
        puts("done");
        fflush(stdout);
        while (getchar() != EOF) {}
    }
}
