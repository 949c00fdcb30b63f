// A thread makes one random choice for one window: its width, or a negative. All choices are independent, so their
// scattered look-ups overlap here instead of holding up the training kernel one after another.
#include "plan.cuh"
#include "random.cuh"

// An entry of an alias table stands for its own word with `probability`, and otherwise for `other`.
struct alignas(8) Alias {
    float probability;
    unsigned other;
};

// For each word, the chance that a change to its row is written.
struct Writes {
    const float *inputs, *outputs;
};

__device__ inline unsigned marked(unsigned word, const float* chances, unsigned long long bits) {
    return happens(chances[word], bits) ? word : word | READ_ONLY;
}

// How many of the `most` slots in one direction are on the same line.
__device__ inline unsigned reach(const unsigned* line, int direction, unsigned most) {
    int found = 0;
    while (found < most && line[direction * (found + 1)] == *line) ++found;
    return found;
}

// Block (x, r) works on run r.
__global__ void draw(const Alias* __restrict__ noise, unsigned vocabulary, Writes writes, unsigned window,
                     unsigned negative, Key key, Plan plan) {
    const unsigned length = plan.lengths[blockIdx.y], choice = blockIdx.x * blockDim.x + threadIdx.x;
    const unsigned index = choice / plan.columns, column = choice % plan.columns;
    if (index >= length) return;
    const unsigned slot = blockIdx.y * plan.capacity + index, place = slot * plan.columns + column;
    const unsigned long long bits = random_bits(key, 2ull * place), for_writing = random_bits(key, 2ull * place + 1);
    const unsigned centre = plan.words[slot];

    unsigned target = centre;
    if (column == 0) {
        const unsigned width = 1 + pick(window, bits);
        plan.spans[slot] = {
            marked(centre, writes.inputs, bits),
            reach(plan.lines + slot, -1, min(width, index)) |
                reach(plan.lines + slot, 1, min(width, length - 1 - index)) << 16,
        };
    } else {
        const unsigned own = pick(vocabulary, bits);
        const Alias entry = noise[own];
        target = happens(entry.probability, bits) ? own : entry.other;
    }
    const bool unused = column > negative || (column > 0 && target == centre);
    plan.targets[place] = unused ? NO_WORD : marked(target, writes.outputs, for_writing);
}
