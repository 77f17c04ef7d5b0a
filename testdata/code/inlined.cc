// Templates, lambdas, a local class and an exception: the ways in which C++ nests inlined code.
#include <algorithm>
#include <cstdio>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

namespace words {
int unused(std::vector<int> numbers) {
    std::sort(numbers.begin(), numbers.end());
    return numbers.at(3);
}

std::map<std::string, int> count(int argc, char **argv) {
    struct Counter {
        std::map<std::string, int> counts;
        __attribute__((noinline)) void add(const char *word) { counts[word] += 1; }
    } counter;
    std::for_each(argv, argv + argc, [&](const char *word) __attribute__((noinline)) { counter.add(std::string(word).substr(1).c_str()); });
    return counter.counts;
}
}

int main(int argc, char **argv) {
    try {
        std::printf("%d\n", words::count(argc, argv).at("b"));
    } catch (const std::out_of_range &error) {
        std::puts((std::string("none: ") + error.what()).c_str());
    }
}
