// A service that handles 6,000 requests. A third of the way in they grow, and it slows down.
#include <stddef.h>
#include <sys/mman.h>

enum { POOL = 256 << 10 };

static char pool[POOL];
static volatile unsigned long result;

__attribute__((noinline)) static char *get_buffer(size_t size) {
    return size <= POOL ? pool : mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

__attribute__((noinline)) static void receive(char *buffer, size_t size) {
    for (size_t at = 0; at < size; at += 64)
        buffer[at] = (char)at;
}

__attribute__((noinline)) static void checksum(const char *buffer, size_t size) {
    unsigned long sum = 0;
    for (size_t at = 0; at < size; at += 2)
        sum = sum * 31 + buffer[at];
    result = sum;
}

__attribute__((noinline)) static void handle(size_t size) {
    char *buffer = get_buffer(size);
    receive(buffer, size);
    checksum(buffer, size);
    if (buffer != pool)
        munmap(buffer, size);
}

int main(void) {
    for (int request = 0; request < 6000; request++)
        handle(request / 2000 == 1 ? POOL + 4096 : POOL - 4096);
}
