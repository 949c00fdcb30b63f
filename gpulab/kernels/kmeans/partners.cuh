// Finds the same partners as sm50_partners.cu, but lets tensor cores rule out nearly all pairs. A first sweep over a
// sample of the pairs bounds each cluster's cost from above. The second meets every pair, and queues those that may be
// cheaper. These are then measured by differences. Here is all but the two sweeps.
#pragma once
#include "clusters.cuh"
#include "screen.cuh"

constexpr int BOUNDING = 8;  // the first sweep takes one pair in this many, and the second queues as many a cluster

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

// A squared distance from the product of two copies, which with SIDE 1 is too long and with -1 too short.
template <int SIDE>
__device__ inline float distance_bound(const Screen& screen, Sketch a, Sketch b, float product) {
    const float share = 1 + SIDE * (0x1.1p-10f + 2 * screen.summing_error());
    return fmaf(-2, product, fmaf(b.norm, share, fmaf(a.norm, share, SIDE * 4 * screen.subnormal_error())));
}

// The least cost of one cluster's pairs in the first sweep, which four lanes share.
struct Cheapest {
    float cost = infinity();

    __device__ void meet(const Screen& screen, Sketch a, Sketch b, float product) {
        const float its = __fdividef(distance_bound<1>(screen, a, b, product), a.lightness + b.lightness);
        cost = fminf(cost, a.row != b.row ? its : cost);
    }

    // Call with the whole warp.
    __device__ void note(Sketch* sketches, int cluster, int count) {
        cost = fminf(cost, shuffled(cost, 1)), cost = fminf(cost, shuffled(cost, 2));
        if (threadIdx.x % 4 == 0 && cluster < count)
            atomicMin(reinterpret_cast<int*>(&sketches[cluster].cost), __float_as_int(cost + 1e-37f));
    }
};

// A bit for each of a lane's pairs in the second sweep, set where neither can be the other's partner.
template <int PAIRS>
struct RuledOut {
    unsigned words[PAIRS / 32] = {};

    // Call for each `place` in order.
    __device__ void meet(int place, const Screen& screen, Sketch a, Sketch b, float product) {
        const float room =
            fmaf(fmaxf(a.cost, b.cost), a.lightness + b.lightness, -distance_bound<-1>(screen, a, b, product));
        words[place / 32] = __funnelshift_l(__float_as_uint(room), words[place / 32], 1);
    }
};

// Each group of lanes measures one pair, if it is `wanted`. Call with the whole warp.
__device__ inline void measure(Clusters clusters, const Sketch* sketches, LaneGroup group, int2 pair, bool wanted) {
    const Sketch a = sketches[wanted ? pair.x : 0], b = sketches[wanted ? pair.y : 0];
    const int features = clusters.features;
    float sum = 0;
    group.for_each_quad(clusters.means + size_t(a.row) * features, clusters.means + size_t(b.row) * features, features,
                        features, [&](int, auto x, auto y) {
#pragma unroll
                            for (int i = 0; i < 4; ++i) sum = fmaf(x[i] - y[i], x[i] - y[i], sum);
                        });
    const unsigned long long cost = __float_as_uint(__fdividef(group.sum(sum), a.lightness + b.lightness));
    if (wanted && group.lane == 0)
        clusters.offer(pair.x, cost << 32 | pair.y), clusters.offer(pair.y, cost << 32 | pair.x);
}

// Each block of the second sweep has `room` for pairs, and measures at once any that do not fit.
struct Queues {
    int2* pairs;
    int* lengths;
    int room;

    // Takes the pairs that are left, which pair_at(place) names. `length` is the block's. Call with the whole warp.
    template <int PAIRS, class PairAt>
    __device__ void add(RuledOut<PAIRS> out, PairAt pair_at, int& length, Clusters clusters, int count,
                        const Sketch* sketches) const {
#pragma unroll 1
        for (int first = 0; first < PAIRS; first += 32) {
            for (unsigned left = ~out.words[0]; __any_sync(~0u, left); left &= left - 1) {
                const int2 pair = pair_at(first + 32 - __ffs(left));
                const bool wanted = left && pair.x < pair.y && pair.y < count;
                const int slot = wanted ? atomicAdd(&length, 1) : 0;
                if (wanted && slot < room) pairs[size_t(blockIdx.x) * room + slot] = pair;
                if (const unsigned lanes = __ballot_sync(~0u, wanted && slot >= room)) {
                    if (threadIdx.x % 32 == 0) atomicMin(&length, room);  // or it might overflow
                    measure_now(clusters, sketches, pair, lanes);
                }
            }
#pragma unroll
            for (int i = 1; i < PAIRS / 32; ++i) out.words[i - 1] = out.words[i];
        }
    }

    __device__ static void measure_now(Clusters clusters, const Sketch* sketches, int2 pair, unsigned lanes) {
        const LaneGroup group(clusters.features);
        while (lanes) {
            int owner = -1;
            for (int lowest = 0; lowest < 32; lowest += group.size, lanes &= lanes - 1)
                if (lowest + group.lane == threadIdx.x % 32) owner = __ffs(lanes) - 1;
            const int2 its = {__shfl_sync(~0u, pair.x, owner & 31), __shfl_sync(~0u, pair.y, owner & 31)};
            measure(clusters, sketches, group, its, owner >= 0);
        }
    }
};

// A column of blocks shares one queue.
__global__ void __launch_bounds__(THREADS) measure_pairs(Clusters clusters, const Sketch* sketches, Queues queues) {
    await_previous_kernel();
    const LaneGroup group(clusters.features);
    const int length = min(queues.lengths[blockIdx.x], queues.room), in_warp = threadIdx.x % 32 / group.size;
    const int2* pairs = queues.pairs + size_t(blockIdx.x) * queues.room;
    for (int next = (blockIdx.y * THREADS + threadIdx.x) / group.size; next - in_warp < length;
         next += gridDim.y * THREADS / group.size)
        measure(clusters, sketches, group, pairs[min(next, length - 1)], next < length);
}
