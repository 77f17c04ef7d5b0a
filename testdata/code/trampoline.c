/* Calls itself through generated code that is named in a perf map, as `python -X perf` does. For x86-64. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

typedef void Call(int depth, void (*callee)(int));

/* sub $8, %rsp; call *%rsi; add $8, %rsp; ret */
static const char without_frame_pointer[] = "\x48\x83\xec\x08\xff\xd6\x48\x83\xc4\x08\xc3";
/* push %rbp; mov %rsp, %rbp; call *%rsi; pop %rbp; ret */
static const char with_frame_pointer[] = "\x55\x48\x89\xe5\xff\xd6\x5d\xc3";
static char *code;
static volatile long sink;

__attribute__((noipa)) void evaluate(int depth) {
    if (depth < 3) ((Call *)(code + 64 * depth))(depth + 1, evaluate);
    for (long turn = 0; depth == 3 && turn < 1000000; turn++) sink += turn;
    sink++;
}

int main(void) {
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    puts(path);
    FILE *map = fopen(path, "w");
    code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const char *names[] = {"py::old", "py::new", "JS:compiled"};
    for (int depth = 0; depth < 3; depth++) {
        const char *bytes = depth ? with_frame_pointer : without_frame_pointer;
        fprintf(map, "%p %zx %s\n", strcpy(code + 64 * depth, bytes), strlen(bytes), names[depth]);
    }
    fclose(map);
    while (clock() < CLOCKS_PER_SEC / 5) evaluate(0);
}
