// Runs a bundle's own infer function on the ExecuTorch runtime, with a method pool of as many bytes as its argument says.
// -DHEADER names the header, and -Dname_prefix its prefix.
#include <cstdio>
#include <cstdlib>

#include HEADER

#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)
#define SYMBOL(suffix) JOIN(name_prefix, suffix)

int main(int, char **arguments) {
    alignas(16) static uint8_t method_pool[1 << 16], temp_pool[1 << 16];
    for (uint8_t &byte : method_pool) byte = uint8_t(std::rand());  // A board's RAM starts as anything.
    SYMBOL(_context) context = {method_pool, size_t(std::atoi(arguments[1])), temp_pool, sizeof temp_pool, nullptr};
    const long mismatches = SYMBOL(_self_check)(SYMBOL(_infer), &context);
    if (!context.method) return std::puts("not loaded"), 0;
    std::printf("self-check %ld\n", mismatches);
}
