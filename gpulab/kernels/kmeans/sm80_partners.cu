// The sweeps of partners.cuh from Ampere on. A block takes pairs of tiles in turn, which pass through shared memory.
#include "mma.cuh"
#include "partners.cuh"
#include "shared_memory.cuh"

constexpr int TILE = 128, WARP_ROWS = 32, WARP_COLUMNS = 64, STEP = 32, STAGES = 4;
static_assert(TILE * TILE / (WARP_ROWS * WARP_COLUMNS) == THREADS / 32 && 2 * TILE == THREADS);

// STEP features of two tiles, and with their last step their sketches.
struct alignas(128) Stage {
    uint4 lines[2 * TILE][STEP / 8];
    Sketch sketches[2 * TILE];

    // Swizzled, so that no banks collide.
    __device__ unsigned address(int line, int chunk) const {
        return shared_address(&lines[line][chunk ^ line / 2 % 4]);
    }
};

// A warp's share of the pairs between two tiles. A lane has 4 x 16 of them, and names a cluster by its line in a stage.
struct Pairs {
    float products[2][8][4] = {};

    __device__ static int first_a() { return threadIdx.x / 64 * WARP_ROWS; }
    __device__ static int first_b() { return TILE + threadIdx.x / 32 % 2 * WARP_COLUMNS; }
    __device__ static int a(int i) { return first_a() + 8 * i + threadIdx.x % 32 / 4; }
    __device__ static int b(int j) { return first_b() + j / 2 * 8 + threadIdx.x % 4 * 2 + j % 2; }

    __device__ void add(const Stage& stage) {
        const int lane = threadIdx.x % 32;
        unsigned x[2][2][4], y[4];
#pragma unroll
        for (int i = 0; i < 4; ++i)
            load_matrices<false>(x[i / 2][i % 2],
                                 stage.address(first_a() + i / 2 * 16 + lane % 16, i % 2 * 2 + lane / 16));
#pragma unroll
        for (int j = 0; j < 8; ++j) {
            load_matrices<false>(y, stage.address(first_b() + 8 * j + lane % 8, lane / 8));
#pragma unroll
            for (int i = 0; i < 4; ++i) mma_f16(products[i % 2][j], x[i % 2][i / 2], y[i / 2 * 2], y[i / 2 * 2 + 1]);
        }
    }

    // Calls visit(i, j, a's sketch, b's sketch, product).
    template <class Visit>
    __device__ void for_each(const Stage& stage, Visit visit) const {
        Sketch of_a[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) of_a[i] = stage.sketches[a(i)];
#pragma unroll
        for (int j = 0; j < 16; ++j) {
            const Sketch of_b = stage.sketches[b(j)];
#pragma unroll
            for (int i = 0; i < 4; ++i) visit(i, j, of_a[i], of_b, products[i / 2][j / 2][i % 2 * 2 + j % 2]);
        }
    }
};

// The cluster in a line of a stage, where the second tile takes every STRIDEth. It may lie past the last.
template <int STRIDE>
__device__ inline int cluster_at(int2 tiles, int line) {
    return line < TILE ? tiles.x * TILE + line : (tiles.y * TILE + line - TILE) * STRIDE;
}

// Calls finish(tiles, pairs, last stage) with the whole block, for its share of the `total` pairs of tiles that
// tiles_of(index) names. The loads run ahead from one pair into the next. Places past the last cluster repeat it.
template <int STRIDE, class TilesOf, class Finish>
__device__ inline void sweep(const Screen& screen, const Sketch* sketches, int count, unsigned total, TilesOf tiles_of,
                             Finish finish) {
    extern __shared__ Stage stages[];
    const int steps = ceil_div(screen.pitch, STEP);
    unsigned ahead = blockIdx.x, filled = 0, used = 0;
    int step_ahead = 0;
    int2 loading;
    const auto load = [&] {
        if (ahead < total) {
            if (step_ahead == 0) loading = tiles_of(ahead);
            const auto cluster = [&](int line) { return min(cluster_at<STRIDE>(loading, line), count - 1); };
            const Stage& stage = stages[filled++ % STAGES];
            const int feature = step_ahead * STEP + threadIdx.x % 4 * 8;
            const __half* column = screen.centres + min(feature, screen.pitch - 8);
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                const int line = i * (THREADS / 4) + threadIdx.x / 4 % (THREADS / 4);
                copy_async(stage.address(line, threadIdx.x % 4), column + size_t(cluster(line)) * screen.pitch,
                           feature < screen.pitch ? 16 : 0);
            }
            if (++step_ahead == steps) {
                copy_async(shared_address(stage.sketches + threadIdx.x), sketches + cluster(threadIdx.x), 16);
                step_ahead = 0, ahead += gridDim.x;
            }
        }
        copy_async_commit();
    };
#pragma unroll 1
    for (int i = 1; i < STAGES; ++i) load();
    for (unsigned index = blockIdx.x; index < total; index += gridDim.x) {
        Pairs pairs;
#pragma unroll 1
        for (int step = 0; step < steps; ++step) {
            copy_async_wait<STAGES - 2>();
            __syncthreads();
            load();
            pairs.add(stages[used++ % STAGES]);
        }
        finish(tiles_of(index), pairs, stages[(used - 1) % STAGES]);
    }
}

__global__ void __launch_bounds__(THREADS, 2) bound_costs(Clusters clusters, Screen screen, Sketch* sketches) {
    await_previous_kernel();
    const int count = clusters.count();
    const unsigned samples = ceil_div(count, TILE * BOUNDING);
    const auto tiles_of = [&](unsigned index) { return int2{int(index / samples), int(index % samples)}; };
    const auto finish = [&](int2 tiles, const Pairs& pairs, const Stage& stage) {
        Cheapest cheapest[4];
        pairs.for_each(stage,
                       [&](int i, int, Sketch a, Sketch b, float product) { cheapest[i].meet(screen, a, b, product); });
#pragma unroll
        for (int i = 0; i < 4; ++i) cheapest[i].note(sketches, tiles.x * TILE + pairs.a(i), count);
    };
    sweep<BOUNDING>(screen, sketches, count, ceil_div(count, TILE) * samples, tiles_of, finish);
}

__global__ void __launch_bounds__(THREADS, 2)
    screen_partners(Clusters clusters, Screen screen, const Sketch* sketches, Queues queues) {
    __shared__ int length;
    if (threadIdx.x == 0) length = 0;
    await_previous_kernel();
    const int count = clusters.count();
    const TilePairs all = {unsigned(ceil_div(count, TILE))};
    const auto finish = [&](int2 tiles, const Pairs& pairs, const Stage& stage) {
        RuledOut<64> out;
        pairs.for_each(stage, [&](int i, int j, Sketch a, Sketch b, float product) {
            out.meet(4 * j + i, screen, a, b, product);
        });
        const auto pair_at = [&](int place) {
            return int2{cluster_at<1>(tiles, pairs.a(place % 4)), cluster_at<1>(tiles, pairs.b(place / 4))};
        };
        queues.add(out, pair_at, length, clusters, count, sketches);
    };
    sweep<1>(screen, sketches, count, all.count(), [&](unsigned index) { return all[index]; }, finish);
    __syncthreads();
    if (threadIdx.x == 0) queues.lengths[blockIdx.x] = length;
}
