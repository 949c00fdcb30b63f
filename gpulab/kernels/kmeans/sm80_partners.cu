// Finds the same partners as sm50_partners.cu, but lets tensor cores rule out nearly all pairs. A first sweep over some
// of the pairs bounds each cluster's cost from above. The second meets every pair, and measures only those that may be
// cheaper.
#include "clusters.cuh"
#include "mma.cuh"
#include "screen.cuh"

constexpr int TILE = 128, WARP_ROWS = 32, WARP_COLUMNS = 64, STEP = 32;
constexpr int BOUNDING = 8;  // the first sweep takes one pair in this many, and the second measures as many a cluster
static_assert(TILE * TILE / (WARP_ROWS * WARP_COLUMNS) == THREADS / 32);

// Of one cluster, in the screen's units. `cost` is no less than that of its cheapest partner.
struct alignas(16) Sketch {
    float norm, lightness, cost;
};

// One warp copies one mean.
__global__ void __launch_bounds__(THREADS) sketch_means(Clusters clusters, Screen screen, Sketch* sketches) {
    const int cluster = blockIdx.x * (THREADS / 32) + threadIdx.x / 32;
    if (cluster >= clusters.count()) return;
    __half* copy = screen.centres + size_t(cluster) * screen.pitch;
    const Rounding row =
        screen.round_row(clusters.mean(cluster), clusters.features, 1.f, screen.scale(), copy, LaneGroup::warp());
    if (threadIdx.x % 32 == 0) sketches[cluster] = {row.exact, clusters.lightness(cluster), infinity()};
}

// A warp's share of the pairs between two tiles. A lane has 4 x 16 of them.
struct Pairs {
    int first_a, first_b;
    float products[2][8][4] = {};

    __device__ int a(int i) const { return first_a + 8 * i + threadIdx.x % 32 / 4; }
    __device__ int b(int j) const { return first_b + j / 2 * 8 + threadIdx.x % 4 * 2 + j % 2; }

    // As in sm80_screen.cu, each lane loads 16 consecutive bytes straight into operands.
    __device__ Pairs(const Screen& screen, int count, int tile_a, int tile_b)
        : first_a(tile_a * TILE + threadIdx.x / 64 * WARP_ROWS),
          first_b(tile_b * TILE + threadIdx.x / 32 % 2 * WARP_COLUMNS) {
        const int lane = threadIdx.x % 32, chunks = screen.pitch / 8;
#pragma unroll 1
        for (int step = 0; step < ceil_div(screen.pitch, STEP); ++step) {
            const int chunk = 4 * step + lane % 4;
            const auto load = [&](int first) {
                const uint4* row =
                    reinterpret_cast<const uint4*>(screen.centres) + size_t(min(first + lane / 4, count - 1)) * chunks;
                return chunk < chunks ? __ldg(row + chunk) : uint4{};
            };
            uint4 x[4], y[8];
#pragma unroll
            for (int i = 0; i < 4; ++i) x[i] = load(first_a + 8 * i);
#pragma unroll
            for (int j = 0; j < 8; ++j) y[j] = load(first_b + 8 * j);
#pragma unroll
            for (int j = 0; j < 8; ++j)
#pragma unroll
                for (int i = 0; i < 4; i += 2) {
                    mma_f16(products[i / 2][j], {x[i].x, x[i + 1].x, x[i].y, x[i + 1].y}, y[j].x, y[j].y);
                    mma_f16(products[i / 2][j], {x[i].z, x[i + 1].z, x[i].w, x[i + 1].w}, y[j].z, y[j].w);
                }
        }
    }

    // Calls visit(i, j, a's sketch, b's sketch, squared distance), which with `side` 1 is too long and with -1 too
    // short.
    template <class Visit>
    __device__ void for_each(const Screen& screen, const Sketch* sketches, int count, float side, Visit visit) const {
        const float share = 1 + side * (0x1.1p-10f + 2 * screen.summing_error()),
                    margin = side * 4 * screen.subnormal_error();
        Sketch of_a[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) of_a[i] = sketches[min(a(i), count - 1)];
#pragma unroll
        for (int j = 0; j < 16; ++j) {
            const Sketch of_b = sketches[min(b(j), count - 1)];
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                const float norms = fmaf(of_a[i].norm + of_b.norm, share, margin);
                visit(i, j, of_a[i], of_b, fmaf(-2, products[i / 2][j / 2][i % 2 * 2 + j % 2], norms));
            }
        }
    }
};

// `columns` blocks set one tile against the first few.
__global__ void __launch_bounds__(THREADS, 2)
    bound_costs(Clusters clusters, Screen screen, Sketch* sketches, int columns) {
    const int tile_a = blockIdx.x / columns, count = clusters.count();
    if (tile_a * TILE >= count) return;
    for (int tile_b = blockIdx.x % columns; tile_b * TILE * BOUNDING < count; tile_b += columns) {
        const Pairs pairs(screen, count, tile_a, tile_b);
        float least[4] = {infinity(), infinity(), infinity(), infinity()};
        pairs.for_each(screen, sketches, count, 1, [&](int i, int j, Sketch a, Sketch b, float distance) {
            const float cost = __fdividef(distance, a.lightness + b.lightness);
            if (pairs.a(i) != pairs.b(j) && pairs.b(j) < count) least[i] = fminf(least[i], cost);
        });
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            least[i] = fminf(least[i], __shfl_xor_sync(~0u, least[i], 1));
            least[i] = fminf(least[i], __shfl_xor_sync(~0u, least[i], 2));
            if (threadIdx.x % 4 == 0 && pairs.a(i) < count)
                atomicMin(reinterpret_cast<int*>(&sketches[pairs.a(i)].cost), __float_as_int(least[i] + 1e-37f));
        }
    }
}

// Call with the whole warp.
__device__ inline void measure(Clusters clusters, int a, int b) {
    const LaneGroup warp = LaneGroup::warp();
    float sum = 0;
    warp.for_each_quad(clusters.mean(a), clusters.mean(b), clusters.features, clusters.features,
                       [&](int, auto x, auto y) {
#pragma unroll
                           for (int i = 0; i < 4; ++i) sum = fmaf(x[i] - y[i], x[i] - y[i], sum);
                       });
    const unsigned long long cost =
        __float_as_uint(__fdividef(warp.sum(sum), clusters.lightness(a) + clusters.lightness(b)));
    if (warp.lane < 2) clusters.offer(warp.lane ? a : b, cost << 32 | (warp.lane ? b : a));
}

// `columns` blocks share the tiles from one tile on, so that each pair is met once.
__global__ void __launch_bounds__(THREADS, 2)
    screen_partners(Clusters clusters, Screen screen, const Sketch* sketches, int columns) {
    const int tile_a = blockIdx.x / columns, count = clusters.count();
    for (int tile_b = tile_a + blockIdx.x % columns; tile_b * TILE < count; tile_b += columns) {
        const Pairs pairs(screen, count, tile_a, tile_b);
        unsigned long long close = 0;
        pairs.for_each(screen, sketches, count, -1, [&](int i, int j, Sketch a, Sketch b, float distance) {
            if (distance <= fmaxf(a.cost, b.cost) * (a.lightness + b.lightness)) close |= 1ull << 4 * j + i;
        });
        while (__any_sync(~0u, close != 0)) {
            const int bit = __ffsll(close) - 1, a = pairs.a(bit % 4), b = pairs.b(bit / 4);
            for (unsigned lanes = __ballot_sync(~0u, close && a < b && b < count); lanes; lanes &= lanes - 1)
                measure(clusters, __shfl_sync(~0u, a, __ffs(lanes) - 1), __shfl_sync(~0u, b, __ffs(lanes) - 1));
            close &= close - 1;
        }
    }
}
