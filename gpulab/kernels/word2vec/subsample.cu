// A warp thins out one run of the corpus, 32 tokens at a time, and packs the survivors with the help of a ballot. Runs
// are packed apart from each other, so no prefix sum has to cross the grid.
#include "plan.cuh"
#include "random.cuh"

constexpr unsigned STARTS_LINE = 1u << 31;

// The corpus is a circle of `size` tokens. Run r is the `length` tokens from first + r * spacing, cut off at the next
// run's share and at `size`, and then turned by `turn`.
struct Runs {
    unsigned long long size, turn, first, spacing;
    unsigned count, length;
};

// `keep` has each word's chance to stay, and then a zero for the words under min_count.
__global__ void subsample(const unsigned* __restrict__ tokens, const float* __restrict__ keep, Runs runs, Key key,
                          Plan plan) {
    const unsigned run = (blockIdx.x * blockDim.x + threadIdx.x) / 32, lane = threadIdx.x % 32;
    if (run >= runs.count) return;
    const unsigned long long share = run * runs.spacing, start = share + runs.first;
    const unsigned long long end = min(min(start + runs.length, share + runs.spacing), runs.size);
    const unsigned before = (1u << lane) - 1;

    unsigned kept = 0, lines = 0;
    for (unsigned long long base = start; base < end; base += 32) {
        const bool inside = base + lane < end;
        unsigned long long position = base + lane + runs.turn;
        if (position >= runs.size) position -= runs.size;
        const unsigned token = inside ? tokens[position] : 0, word = token & ~STARTS_LINE;
        const bool stays = happens(keep[word], random_bits(key, position)) && inside;
        const unsigned staying = __ballot_sync(~0u, stays);
        const unsigned starting = __ballot_sync(~0u, token & STARTS_LINE);
        if (stays) {
            const unsigned slot = run * plan.capacity + kept + __popc(staying & before);
            plan.words[slot] = word;
            plan.lines[slot] = lines + __popc(starting & (before | 1u << lane));
        }
        kept += __popc(staying);
        lines += __popc(starting);
    }
    if (lane == 0) plan.lengths[run] = kept;
}
