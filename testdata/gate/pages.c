/* Touches 2,000 fresh pages, or 5 % more when built with -DREGRESSION. */
#include <stddef.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef REGRESSION
#define PAGES 2100
#else
#define PAGES 2000
#endif

int main(void) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    volatile char *memory = mmap(NULL, PAGES * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return 1;
    madvise((void *)memory, PAGES * page, MADV_NOHUGEPAGE);
    for (size_t i = 0; i < PAGES; i++)
        memory[i * page] = 1;
    return 0;
}
