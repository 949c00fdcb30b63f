// Every random choice of training: the first vectors, which tokens survive subsampling, and each window's width and
// negatives. They come from a counter-based generator, so no thread keeps a state or waits for another.
#include <cuda_fp16.h>

#include "plan.cuh"
#include "splitmix.cuh"
#include "token.cuh"

// True with the given probability. Only the low 24 bits decide.
__device__ inline bool bernoulli(float probability, unsigned long long bits) {
    return (static_cast<unsigned>(bits) & 0xffffff) * 0x1p-24f < probability;
}

// A number under `count`. Only the high 32 bits decide.
__device__ inline unsigned uniform_below(unsigned count, unsigned long long bits) {
    return __umulhi(bits >> 32, count);
}

// A thread draws one element of the input vectors, from gensim's range. The padding at a row's end is zero, and
// training leaves it so. The elements are floats or `halves`.
__global__ void initialize(void* rows, bool halves, unsigned long long elements, unsigned vector_size, unsigned stride,
                           Key key) {
    const unsigned long long i = blockIdx.x * 1ull * blockDim.x + threadIdx.x;
    if (i >= elements) return;
    const float between_minus_one_and_one = static_cast<int>(random_bits(key, i)) * 0x1p-31f;
    const float value = i % stride < vector_size ? between_minus_one_and_one / vector_size : 0;
    if (halves) static_cast<__half*>(rows)[i] = __float2half_rz(value);
    else static_cast<float*>(rows)[i] = value;
}

// The corpus is a circle of `size` tokens. Run r is the `length` tokens from first + r * spacing, cut off at the next
// run's share and at `size`, and then turned by `turn`.
struct Runs {
    unsigned long long size, turn, first, spacing;
    unsigned count, length;
};

// A warp thins out one run of the corpus, 32 tokens at a time, and packs the survivors with the help of a ballot. Runs
// are packed apart from each other, so no prefix sum has to cross the grid. It asks for AT_ONCE times 32 tokens
// before it needs the first, since a few warps cannot hide the wait.
// `keep` has each word's probability to stay, and then a zero for the words under min_count.
// `tokens` is the whole corpus, or if `gathered` only these runs, already turned and `length` apart.
__global__ void subsample(const unsigned* __restrict__ tokens, bool gathered, const float* __restrict__ keep, Runs runs,
                          Key key, Plan plan) {
    const unsigned run = (blockIdx.x * blockDim.x + threadIdx.x) / 32, lane = threadIdx.x % 32;
    if (run >= runs.count) return;
    const unsigned long long share = run * runs.spacing, start = share + runs.first;
    const unsigned long long end = min(min(start + runs.length, share + runs.spacing), runs.size);
    const unsigned before = (1u << lane) - 1;

    constexpr int AT_ONCE = 8;
    unsigned kept = 0, lines = 0;
    for (unsigned long long base = start + lane; base - lane < end; base += 32 * AT_ONCE) {
        unsigned found[AT_ONCE];
        bool stays[AT_ONCE];
#pragma unroll
        for (int k = 0; k < AT_ONCE; ++k) {
            const unsigned long long at = base + 32 * k;
            unsigned long long position = at + runs.turn;
            if (position >= runs.size) position -= runs.size;
            found[k] = at < end ? tokens[gathered ? run * runs.length + (at - start) : position] : 0;
            stays[k] = bernoulli(keep[found[k] & ~STARTS_LINE], random_bits(key, position)) & (at < end);
        }
#pragma unroll
        for (int k = 0; k < AT_ONCE; ++k) {
            const unsigned staying = __ballot_sync(~0u, stays[k]);
            const unsigned starting = __ballot_sync(~0u, found[k] & STARTS_LINE);
            if (stays[k]) {
                const unsigned slot = run * plan.capacity + kept + __popc(staying & before);
                plan.words[slot] = found[k] & ~STARTS_LINE;
                plan.lines[slot] = lines + __popc(starting & (before | 1u << lane));
            }
            kept += __popc(staying);
            lines += __popc(starting);
        }
    }
    if (lane == 0) plan.lengths[run] = kept;
}

// An entry of an alias table stands for its own word with `probability`, and otherwise for `other`.
struct alignas(8) Alias {
    float probability;
    unsigned other;
};

// For each word, the probability that a change to its row is written. And how many of a word's repeats among 32
// consecutive tokens may write its rows, on average.
struct Writes {
    const float *inputs, *outputs;
    float input_repeats, output_repeats;
};

__device__ inline unsigned marked(unsigned word, float probability, unsigned long long bits) {
    return bernoulli(probability, bits) ? word : word | READ_ONLY;
}

// How many of the `most` slots in one direction are on the same line.
__device__ inline unsigned reach(const unsigned* line, int direction, unsigned most) {
    int found = 0;
    while (found < most && line[direction * (found + 1)] == *line) ++found;
    return found;
}

// How many lanes have this one's word.
__device__ inline unsigned repeats(unsigned word) {
    unsigned count = 0;
#pragma unroll
    for (int lane = 0; lane < 32; ++lane) count += __shfl_sync(~0u, word, lane) == word;
    return count;
}

// A warp draws the widths of 32 consecutive windows, and which of their centres' rows are written.
__device__ inline void draw_windows(unsigned index, unsigned length, const Writes& writes, unsigned window, Key key,
                                    const Plan& plan) {
    const unsigned slot = blockIdx.y * plan.capacity + index, place = slot * plan.columns;
    const unsigned centre = index < length ? plan.words[slot] : NO_WORD;
    const float share = __fdividef(1, repeats(centre));
    if (index >= length) return;
    const unsigned long long bits = random_bits(key, 2ull * place), for_writing = random_bits(key, 2ull * place + 1);
    const unsigned width = 1 + uniform_below(window, bits);
    plan.spans[slot] = {
        marked(centre, fminf(writes.inputs[centre], writes.input_repeats * share), bits),
        reach(plan.lines + slot, -1, min(width, index)) | reach(plan.lines + slot, 1, min(width, length - 1 - index))
                                                              << 16,
    };
    plan.targets[place] = marked(centre, fminf(writes.outputs[centre], writes.output_repeats * share), for_writing);
}

// A thread draws one negative of one window, and a run's first warps also draw its windows. All choices are
// independent, so their scattered look-ups overlap here instead of holding up the training kernel one after another.
// Block (x, r) works on run r.
__global__ void draw(const Alias* __restrict__ noise, unsigned vocabulary, Writes writes, unsigned window,
                     unsigned negative, Key key, Plan plan) {
    const unsigned length = plan.lengths[blockIdx.y], choice = blockIdx.x * blockDim.x + threadIdx.x;
    if (choice - threadIdx.x % 32 < length) draw_windows(choice, length, writes, window, key, plan);

    const unsigned index = choice / (plan.columns - 1), column = 1 + choice % (plan.columns - 1);
    if (index >= length) return;
    const unsigned slot = blockIdx.y * plan.capacity + index, place = slot * plan.columns + column;
    const unsigned long long bits = random_bits(key, 2ull * place), for_writing = random_bits(key, 2ull * place + 1);
    const unsigned own = uniform_below(vocabulary, bits);
    const Alias entry = noise[own];
    const unsigned target = bernoulli(entry.probability, bits) ? own : entry.other;
    const bool unused = column > negative || target == plan.words[slot];
    plan.targets[place] = unused ? NO_WORD : marked(target, writes.outputs[target], for_writing);
}
