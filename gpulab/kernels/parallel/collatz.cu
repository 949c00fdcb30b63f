// A thread follows one Collatz chain at a time, JUMP_BITS halvings per step: the low bits of a number decide its next
// moves, so a table in shared memory turns them into one multiply-add. A second table finishes the chain once the
// number is small. Chains run in 64 bits, and the few that climb too high for that are redone in 128.
#include "reduce.cuh"

using Narrow = unsigned long long;
using Wide = unsigned __int128;

constexpr int ENTRIES = 1 << JUMP_BITS;
constexpr unsigned OVERFLOWED = (1u << (64 - START_BITS)) - 1;
// A jump multiplies by at most 1.5^JUMP_BITS.
constexpr int GROWTH_BITS = 8;
static_assert(JUMP_BITS <= 13 && START_BITS <= 64 - GROWTH_BITS);

// n = high * ENTRIES + low becomes high * factor + addend.
struct alignas(8) Jump {
    unsigned factor, steps_and_addend;  // 8 and 24 bits
};

struct alignas(16) Tables {
    Jump jumps[ENTRIES];
    unsigned short terms[ENTRIES];
};

// The chain's length, or OVERFLOWED if it comes too close to 2^BITS.
template <typename Number, int BITS>
__device__ unsigned count_terms(Number n, const Tables& tables) {
    unsigned steps = 0;
    while (n >= ENTRIES && n >> (BITS - GROWTH_BITS) == 0) {
        const Jump jump = tables.jumps[static_cast<unsigned>(n) % ENTRIES];
        n = (n >> JUMP_BITS) * jump.factor + (jump.steps_and_addend & 0xffffff);
        steps += jump.steps_and_addend >> 24;
    }
    return n < ENTRIES ? steps + tables.terms[static_cast<unsigned>(n)] : OVERFLOWED;
}

// Searches the `count` starts from `first` with `workers` threads. The result has the terms in its top bits and the
// start's complement below, so the maximum is the longest chain and, among equals, the smallest start.
__global__ void __launch_bounds__(THREADS)
    longest_chain(const void* packed_tables, Narrow first, unsigned count, unsigned workers, Reduction reduction) {
    __shared__ Tables tables;
    for (int i = threadIdx.x; i < sizeof tables / sizeof(uint4); i += THREADS)
        reinterpret_cast<uint4*>(&tables)[i] = static_cast<const uint4*>(packed_tables)[i];
    __syncthreads();

    const unsigned worker = blockIdx.x * THREADS + threadIdx.x;
    unsigned most = 0, where = 0;
    for (unsigned i = worker < workers ? worker : count; i < count; i += workers) {
        unsigned terms = count_terms<Narrow, 64>(first + i, tables);
        if (terms > most) {
            if (terms == OVERFLOWED) terms = count_terms<Wide, WIDE_BITS>(first + i, tables);
            if (terms > most) most = terms, where = i;
        }
    }
    const Narrow best = Narrow{most} << START_BITS | (~(first + where) & ((Narrow{1} << START_BITS) - 1));
    reduce_grid(best, [](Narrow a, Narrow b) { return max(a, b); }, reduction);
}
