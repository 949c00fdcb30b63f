// The sweeps of partners.cuh on Hopper. One block per SM takes pairs of tiles in turn. Two warps load them by TMA, and
// two warpgroups each set 64 clusters of the first tile against all of the second.
#define TILE 256
#define WARPGROUPS 2
#define HELD 0
#define SUBSTEPS 4
#include "sm90_pipeline.cuh"
#include "partners.cuh"

constexpr int STAGES = 4;
static_assert(32 * MATH_WARPS == THREADS && TILE == 2 * POINTS);

struct Maps {
    TensorMap a, b;
};

// A lane's share of the pairs between two tiles: two clusters of the first with a quarter of the second.
struct Pairs {
    int2 firsts;
    Sketch of_a[2];
    const Sketch* of_b;
    WgmmaTile products = {};

    __device__ int a(int i) const { return firsts.x + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + 8 * i; }
    __device__ static int column(int j) { return j / 2 * 8 + threadIdx.x % 4 * 2 + j % 2; }

    // Calls visit(i, j, a's sketch, b's sketch, product).
    template <class Visit>
    __device__ void for_each(Visit visit) const {
#pragma unroll
        for (int j = 0; j < TILE / 4; ++j) {
            const Sketch b = of_b[column(j)];
#pragma unroll
            for (int i = 0; i < 2; ++i) visit(i, j, of_a[i], b, products[j / 2 * 4 + 2 * i + j % 2]);
        }
    }
};

// Calls finish(pairs) with the warpgroups, for the block's share of the `total` pairs of tiles whose first rows are
// firsts_of(index), and then last(). The second map has every STRIDEth cluster. Places past the last are infinitely
// far.
template <int STRIDE, class FirstsOf, class Finish, class Last>
__device__ __forceinline__ void sweep(const Maps& maps, const Screen& screen, const Sketch* sketches, int count,
                                      unsigned total, FirstsOf firsts_of, Finish finish, Last last) {
    extern __shared__ __align__(1024) unsigned char memory[];
    __shared__ Sketch staged[WARPGROUPS][2][TILE];
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), steps = ceil_div(screen.pitch, STEP);
    const unsigned base = shared_address(memory);
    Ring<POINTS> of_a{base, base + 1024, STAGES};
    Ring<TILE> of_b{base + 16 * MAX_STAGES, of_a.tiles + STAGES * of_a.BYTES, STAGES};
    if (warp == 0) of_a.init(1), of_b.init(1), mbarrier_publish();
    __syncthreads();

    if (warp < MATH_WARPS) {
        claim_registers<232>();
        const auto sketch_of = [&](int cluster) {
            Sketch sketch = sketches[min(cluster, count - 1)];
            if (cluster >= count) sketch.norm = infinity();
            return sketch;
        };
        for (unsigned index = blockIdx.x, turn = 0; index < total; index += gridDim.x, turn ^= 1) {
            Sketch* own = staged[warp / 4][turn];
            Pairs pairs = {firsts_of(index), {}, own};
            Sketch coming[2];
#pragma unroll
            for (int i = 0; i < 2; ++i) {
                pairs.of_a[i] = sketch_of(pairs.a(i));
                coming[i] = sketch_of((pairs.firsts.y + 128 * i + threadIdx.x % 128) * STRIDE);
            }
            Multiplier(of_a, steps, warp, false).multiply(pairs.products, of_b, true, true, true);
            own[threadIdx.x % 128] = coming[0], own[128 + threadIdx.x % 128] = coming[1];
            named_sync(1 + warp / 4, 128);
            finish(pairs);
        }
        last();
    } else {
        release_registers<40>();
        for (unsigned index = blockIdx.x; index < total && warp < MATH_WARPS + 2; index += gridDim.x) {
            const int2 firsts = firsts_of(index);
            if (warp == MATH_WARPS) of_a.fill(maps.a, firsts.x, steps, false, false);
            else of_b.fill(maps.b, firsts.y, steps, false, false);
        }
    }
}

__global__ void __launch_bounds__(THREADS + 128, 1)
    bound_costs(const __grid_constant__ Maps maps, Clusters clusters, Screen screen, Sketch* sketches) {
    await_previous_kernel();
    const int count = clusters.count();
    const unsigned samples = ceil_div(count, TILE * BOUNDING);
    const auto firsts_of = [&](unsigned index) {
        return int2{int(index / samples) * POINTS, int(index % samples) * TILE};
    };
    const auto finish = [&](const Pairs& pairs) {
        Cheapest cheapest[2];
        pairs.for_each([&](int i, int, Sketch a, Sketch b, float product) { cheapest[i].meet(screen, a, b, product); });
        cheapest[0].note(sketches, pairs.a(0), count), cheapest[1].note(sketches, pairs.a(1), count);
    };
    sweep<BOUNDING>(maps, screen, sketches, count, ceil_div(count, POINTS) * samples, firsts_of, finish, [] {});
}

__global__ void __launch_bounds__(THREADS + 128, 1)
    screen_partners(const __grid_constant__ Maps maps, Clusters clusters, Screen screen, const Sketch* sketches,
                    Queues queues) {
    __shared__ int length;
    if (threadIdx.x == 0) length = 0;
    await_previous_kernel();
    const int count = clusters.count();
    const TilePairs all = {unsigned(ceil_div(count, TILE))};
    const auto firsts_of = [&](unsigned index) {
        const int2 tiles = all[index / 2];
        return int2{tiles.x * TILE + int(index % 2) * POINTS, tiles.y * TILE};
    };
    const auto finish = [&](const Pairs& pairs) {
        RuledOut<TILE / 2> out;
        pairs.for_each(
            [&](int i, int j, Sketch a, Sketch b, float product) { out.meet(2 * j + i, screen, a, b, product); });
        const auto pair_at = [&](int place) {
            return int2{pairs.a(place % 2), pairs.firsts.y + pairs.column(place / 2)};
        };
        queues.add(out, pair_at, length, clusters, count, sketches);
    };
    sweep<1>(maps, screen, sketches, count, 2 * all.count(), firsts_of, finish, [&] {
        named_sync(1 + WARPGROUPS, THREADS);
        if (threadIdx.x == 0) queues.lengths[blockIdx.x] = length;
    });
}
