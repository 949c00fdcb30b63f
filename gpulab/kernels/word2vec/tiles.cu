// A block trains on one run, eight windows at a time, on tensor cores. Rows have 16 bits, which halves the traffic, and
// never pass through shared memory. Each quad of lanes has one window. A batch takes two targets of each, and is three
// small products, as in attention:
//
//   scores = targets contexts^T,   targets += errors contexts,   contexts += errors^T targets
//
// where the error is zero for a context word outside the target's window. Needs Hopper's 16-byte atomic additions.
#include "splitmix.cuh"
#include "tile_ring.cuh"

static_assert(COLUMNS % 2 == 0);

// d += a b in 16 bits, over 8 values of k.
__device__ inline void mma_halves(unsigned& d0, unsigned& d1, const unsigned (&a)[2], unsigned b) {
    asm("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3}, {%4}, {%0, %1};"
        : "+r"(d0), "+r"(d1)
        : "r"(a[0]), "r"(a[1]), "r"(b));
}

// The same over 16.
__device__ inline void mma_halves(unsigned& d0, unsigned& d1, const unsigned (&a)[4], const unsigned (&b)[2]) {
    asm("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3, %4, %5}, {%6, %7}, {%0, %1};"
        : "+r"(d0), "+r"(d1)
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// Two targets of each of eight windows.
struct Batch {
    uint2 words;
    Tile rows[2];
};

// Hands out a run's batches. The rows are asked for one batch before they are needed, and the words two.
class Batches {
  public:
    __device__ Batches(const HalfMatrix& outputs, const unsigned* targets, int length)
        : outputs(outputs), targets(targets), length(length), centre(threadIdx.x % 32 / 4) {
        next_words = take_words();
        ahead = load();
    }

    __device__ Batch take() {
        const Batch batch = ahead;
        ahead = load();
        return batch;
    }

  private:
    HalfMatrix outputs;
    const unsigned* targets;
    int length, centre, column = 0;
    uint2 next_words;
    Batch ahead;

    __device__ uint2 take_words() {
        uint2 words{NO_WORD, NO_WORD};
        if (centre < length) words = *reinterpret_cast<const uint2*>(targets + centre * COLUMNS + column);
        if ((column += 2) == COLUMNS) column = 0, centre += 8;
        return words;
    }

    __device__ Batch load() {
        const uint2 words = next_words;
        next_words = take_words();
        return {words, {outputs.load(words.x), outputs.load(words.y)}};
    }
};

// For each tile of the ring, a lane has the products of its quad's two targets with two context words.
using Scores = float[TILES][4];

// Each warp has the scores over its own dimensions, and gets those over all. Two buffers in turn need one barrier.
__device__ inline void add_across_warps(Scores& scores, int turn) {
    if constexpr (WARPS > 1) {
        __shared__ float4 partial[2][WARPS][TILES][32];
        const int lane = threadIdx.x % 32;
#pragma unroll
        for (int tile = 0; tile < TILES; ++tile) {
            const float* own = scores[tile];
            partial[turn][threadIdx.x / 32][tile][lane] = {own[0], own[1], own[2], own[3]};
        }
        __syncthreads();
#pragma unroll
        for (int tile = 0; tile < TILES; ++tile) {
            float4 sum = partial[turn][0][tile][lane];
#pragma unroll
            for (int warp = 1; warp < WARPS; ++warp) {
                const float4 part = partial[turn][warp][tile][lane];
                sum.x += part.x, sum.y += part.y, sum.z += part.z, sum.w += part.w;
            }
            scores[tile][0] = sum.x, scores[tile][1] = sum.y, scores[tile][2] = sum.z, scores[tile][3] = sum.w;
        }
    }
}

// A quad's window.
struct Window {
    int left, right, first_offset;
    float alpha;

    // Whether it has this lane's context word `k` of a tile.
    __device__ bool has(int tile, int k) const {
        const int offset = first_offset + 8 * tile + k;
        return offset != 0 && offset >= -left && offset <= right;
    }

    __device__ float error(bool label, float score) const {
        return alpha * (label - __fdividef(1, 1 + __expf(-score)));
    }
};

// In the layout of `Scores`. In CBOW a target sees the mean of its window, and each word takes the mean's whole step.
struct Errors {
    unsigned for_targets[TILES][2], for_contexts[TILES][2];

    // `has_centre` says that the first target is the true one.
    __device__ Errors(const Scores& scores, const Window& window, bool has_centre) {
        const float share = SKIP_GRAM ? 1 : __fdividef(1, max(window.left + window.right, 1));
#pragma unroll
        for (int target = 0; target < 2; ++target) {
            const bool label = has_centre && target == 0;
            float sum = 0;
            if constexpr (!SKIP_GRAM) {
#pragma unroll
                for (int k = 0; k < 2 * TILES; ++k)
                    if (window.has(k / 2, k % 2)) sum += scores[k / 2][2 * target + k % 2];
                sum += __shfl_xor_sync(~0u, sum, 1);
                sum += __shfl_xor_sync(~0u, sum, 2);
            }
#pragma unroll
            for (int tile = 0; tile < TILES; ++tile) {
                float each[2];
#pragma unroll
                for (int k = 0; k < 2; ++k) {
                    const float error = window.error(label, SKIP_GRAM ? scores[tile][2 * target + k] : share * sum);
                    each[k] = window.has(tile, k) ? error : 0;
                }
                for_targets[tile][target] = bits_of(__floats2half2_rn(share * each[0], share * each[1]));
                for_contexts[tile][target] = transpose_matrix(bits_of(__floats2half2_rn(each[0], each[1])));
            }
        }
    }
};

__device__ inline void score(Scores& scores, const Batch& batch, const TileRing& contexts) {
    const unsigned *first = batch.rows[0].pairs, *second = batch.rows[1].pairs;
#pragma unroll
    for (int pair = 0; pair < PAIRS; pair += 2)
#pragma unroll
        for (int tile = 0; tile < TILES; ++tile)
            mma_f16(scores[tile], {first[pair], second[pair], first[pair + 1], second[pair + 1]},
                    transpose_matrix(contexts.now[tile].pairs[pair]),
                    transpose_matrix(contexts.now[tile].pairs[pair + 1]));
}

__device__ inline void train_targets(const HalfMatrix& outputs, const Batch& batch, const TileRing& contexts,
                                     const Errors& errors, Key noise) {
    const Dither dithers[2] = {Dither(noise), Dither(noise >> 32)};
    Tile changes[2];
#pragma unroll
    for (int pair = 0; pair < PAIRS; ++pair) {
        unsigned &first = changes[0].pairs[pair], &second = changes[1].pairs[pair];
        first = dithers[0](batch.rows[0].pairs[pair]), second = dithers[1](batch.rows[1].pairs[pair]);
#pragma unroll
        for (int tile = 0; tile < TILES; ++tile)
            mma_halves(first, second, errors.for_targets[tile], contexts.now[tile].pairs[pair]);
    }
    outputs.add(batch.words.x, changes[0]);
    outputs.add(batch.words.y, changes[1]);
}

__device__ inline void train_contexts(TileRing& contexts, const Batch& batch, const Errors& errors) {
    const unsigned *first = batch.rows[0].pairs, *second = batch.rows[1].pairs;
#pragma unroll
    for (int pair = 0; pair < PAIRS; pair += 2) {
        const unsigned targets[4] = {transpose_matrix(first[pair]), transpose_matrix(first[pair + 1]),
                                     transpose_matrix(second[pair]), transpose_matrix(second[pair + 1])};
#pragma unroll
        for (int tile = 0; tile < TILES; ++tile) {
            unsigned *now = contexts.now[tile].pairs + pair, *changes = contexts.changes[tile].pairs + pair;
            mma_halves(now[0], now[1], targets, errors.for_contexts[tile]);
            mma_halves(changes[0], changes[1], targets, errors.for_contexts[tile]);
        }
    }
}

// The learning rate falls from `first_alpha` to `last_alpha` along each run.
__global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    train_tiles(__half* inputs, __half* output_rows, Plan plan, int widest, float first_alpha, float last_alpha) {
    const int length = plan.lengths[blockIdx.x], quad = threadIdx.x % 32 / 4;
    if (length == 0) return;
    const unsigned first_slot = blockIdx.x * plan.capacity;
    const Span* spans = plan.spans + first_slot;
    const HalfMatrix outputs(output_rows);
    const float slope = __fdividef(last_alpha - first_alpha, length);
    TileRing contexts(inputs, spans, length, widest);
    Batches batches(outputs, plan.targets + first_slot * COLUMNS, length);

    // The run's first negative and its learning rate tell it from the runs that this block has had before.
    const Key run = Key{plan.targets[first_slot * COLUMNS + 1]} << 32 | __float_as_uint(first_alpha);
    const Key key = random_bits(run, blockIdx.x * THREADS + threadIdx.x);
    unsigned draws = 0, turn = 0, reach = quad < length ? spans[quad].reach : 0;
    for (int centre = quad; centre - quad < length; centre += 8) {
        const int first_offset = 2 * int(threadIdx.x % 4) - widest - quad;
        const Window window{int(reach & 0xffff), int(reach >> 16), first_offset, first_alpha + slope * centre};
        reach = centre + 8 < length ? spans[centre + 8].reach : 0;
        contexts.begin();
#pragma unroll 1
        for (int column = 0; column < COLUMNS; column += 2) {
            const Batch batch = batches.take();
            Scores scores{};
            score(scores, batch, contexts);
            add_across_warps(scores, turn ^= 1);
            const Errors errors(scores, window, column == 0);
            train_targets(outputs, batch, contexts, errors, random_bits(key, ++draws));
            train_contexts(contexts, batch, errors);
        }
        contexts.end(Dither(random_bits(key, ++draws)));
    }
    contexts.finish(Dither(random_bits(key, ++draws)));
}
