// Finds the same partners as sm50_partners.cu, but lets tensor cores rule out nearly all pairs. A first sweep over a
// sample of the pairs bounds each cluster's cost from above. The second meets every pair, and queues those that may be
// cheaper. A block measures its queue with all its warps, once it is full or the sweep is over.
#include "clusters.cuh"
#include "mma.cuh"
#include "screen.cuh"
#include "shared_memory.cuh"

constexpr int TILE = 128, WARP_ROWS = 32, WARP_COLUMNS = 64, STEP = 32, STAGES = 4, QUEUE = 1024;
constexpr int BOUNDING = 8;  // the first sweep takes one pair in this many, and the second measures as many a cluster
static_assert(TILE * TILE / (WARP_ROWS * WARP_COLUMNS) == THREADS / 32 && 2 * TILE == THREADS);

// Of one cluster, in the screen's units. `cost` is no less than that of its cheapest partner.
struct alignas(16) Sketch {
    float norm, lightness, cost;
    int row;
};

// One warp copies one mean.
__global__ void __launch_bounds__(THREADS) sketch_means(Clusters clusters, Screen screen, Sketch* sketches) {
    await_previous_kernel();
    const int cluster = blockIdx.x * (THREADS / 32) + threadIdx.x / 32;
    if (cluster >= clusters.count()) return;
    Sketch sketch = {0, clusters.lightness(cluster), infinity(), clusters.row(cluster)};
    __half* copy = screen.centres + size_t(cluster) * screen.pitch;
    sketch.norm =
        screen.round_row(clusters.mean(cluster), clusters.features, 1.f, screen.scale(), copy, LaneGroup::warp()).exact;
    if (threadIdx.x % 32 == 0) sketches[cluster] = sketch;
}

// STEP features of two tiles, and with their last step their sketches.
struct Stage {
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

    // Calls visit(i, j, a's sketch, b's sketch, squared distance), which with `side` 1 is too long and with -1 too
    // short.
    template <class Visit>
    __device__ void for_each(const Screen& screen, const Stage& stage, float side, Visit visit) const {
        const float share = 1 + side * (0x1.1p-10f + 2 * screen.summing_error()),
                    margin = side * 4 * screen.subnormal_error();
        Sketch of_a[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) of_a[i] = stage.sketches[a(i)], of_a[i].norm = fmaf(of_a[i].norm, share, margin);
#pragma unroll
        for (int j = 0; j < 16; ++j) {
            const Sketch of_b = stage.sketches[b(j)];
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                const float norms = fmaf(of_b.norm, share, of_a[i].norm);
                visit(i, j, of_a[i], of_b, fmaf(-2, products[i / 2][j / 2][i % 2 * 2 + j % 2], norms));
            }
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
        float least[4] = {infinity(), infinity(), infinity(), infinity()};
        pairs.for_each(screen, stage, 1, [&](int i, int, Sketch a, Sketch b, float distance) {
            if (a.row != b.row) least[i] = fminf(least[i], __fdividef(distance, a.lightness + b.lightness));
        });
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            least[i] = fminf(least[i], shuffled(least[i], 1));
            least[i] = fminf(least[i], shuffled(least[i], 2));
            if (const int a = tiles.x * TILE + pairs.a(i); threadIdx.x % 4 == 0 && a < count)
                atomicMin(reinterpret_cast<int*>(&sketches[a].cost), __float_as_int(least[i] + 1e-37f));
        }
    };
    sweep<BOUNDING>(screen, sketches, count, ceil_div(count, TILE) * samples, tiles_of, finish);
}

// A lane looks after one pair at a time, and its warp's groups measure them in turn. Call with the whole block.
__device__ inline void measure(Clusters clusters, const Sketch* sketches, const int2* queue, int count) {
    constexpr int WARPS = THREADS / 32;
    const LaneGroup group(clusters.features);
    const int lane = threadIdx.x % 32, groups = 32 / group.size;
    for (int first = threadIdx.x / 32; first < count; first += THREADS) {
        const int owners = min(ceil_div(count - first, WARPS), 32);
        const int2 pair = queue[first + min(lane, owners - 1) * WARPS];
        const Sketch a = sketches[pair.x], b = sketches[pair.y];
        float own = 0;
        for (int done = 0; done < owners; done += groups) {
            const auto mean = [&](int row) {
                return clusters.means + size_t(__shfl_sync(~0u, row, done + lane / group.size)) * clusters.features;
            };
            const float *of_a = mean(a.row), *of_b = mean(b.row);
            float sum = 0;
            group.for_each_quad(of_a, of_b, clusters.features, clusters.features, [&](int, auto x, auto y) {
#pragma unroll
                for (int i = 0; i < 4; ++i) sum = fmaf(x[i] - y[i], x[i] - y[i], sum);
            });
            sum = __shfl_sync(~0u, group.sum(sum), (lane - done) * group.size & 31);
            if (lane >= done) own = sum;
        }
        const unsigned long long cost = __float_as_uint(__fdividef(own, a.lightness + b.lightness));
        if (lane < owners) clusters.offer(pair.x, cost << 32 | pair.y), clusters.offer(pair.y, cost << 32 | pair.x);
    }
}

__global__ void __launch_bounds__(THREADS, 2)
    screen_partners(Clusters clusters, Screen screen, const Sketch* sketches) {
    __shared__ int2 queue[QUEUE];
    __shared__ int queued;
    if (threadIdx.x == 0) queued = 0;
    await_previous_kernel();
    const int count = clusters.count();
    const TilePairs all = {unsigned(ceil_div(count, TILE))};
    const auto finish = [&](int2 tiles, const Pairs& pairs, const Stage& stage) {
        unsigned far[2] = {};
        pairs.for_each(screen, stage, -1, [&](int, int j, Sketch a, Sketch b, float distance) {
            const float room = fmaf(fmaxf(a.cost, b.cost), a.lightness + b.lightness, -distance);
            far[j / 8] = __funnelshift_l(__float_as_uint(room), far[j / 8], 1);
        });
        unsigned long long close = ~(static_cast<unsigned long long>(far[0]) << 32 | far[1]);
        while (true) {
            for (; close; close &= close - 1) {
                const int place = 64 - __ffsll(close), a = tiles.x * TILE + pairs.a(place % 4);
                const int b = (tiles.y - 1) * TILE + pairs.b(place / 4);
                if (a >= b || b >= count) continue;
                const int slot = atomicAdd(&queued, 1);
                if (slot >= QUEUE) break;
                queue[slot] = {a, b};
            }
            if (!__syncthreads_or(close != 0)) return;
            if (threadIdx.x == 0) queued = 0;
            measure(clusters, sketches, queue, QUEUE);
            __syncthreads();
        }
    };
    sweep<1>(screen, sketches, count, all.count(), [&](unsigned index) { return all[index]; }, finish);
    __syncthreads();
    measure(clusters, sketches, queue, queued);
}
