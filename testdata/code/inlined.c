/* Prints a call stack of two addresses, the outer of which is in two inlined functions. */
#include "layout.h"

__attribute__((noinline)) int leaf(void) { return printf("%p %p\n", (void *)leaf, __builtin_return_address(0)); }
__attribute__((always_inline)) static inline int inner(void) { return leaf(); }
__attribute__((always_inline)) static inline int middle(void) { return inner(); }
__attribute__((noinline)) int outer(void) { return middle() + 1; }

int main(void) {
    outer();
    return print_memory_map();
}
