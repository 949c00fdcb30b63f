// One pass of merging, once each cluster has its partner. The host queues all the passes, and waits for none.
#include "clusters.cuh"

constexpr int ALONE = 1024;  // the threads of a kernel that is a single block

// A key that `wanted` of `count` distinct ones do not exceed, found a byte at a time. Call with the whole block.
template <class KeyOf>
__device__ inline unsigned long long bound_of(KeyOf key_of, int count, int wanted) {
    __shared__ int sizes[256], found, skipped, within;
    unsigned long long prefix = 0;
    for (int shift = 56;; shift -= 8) {
        if (threadIdx.x < 256) sizes[threadIdx.x] = 0;
        __syncthreads();
#pragma unroll 4
        for (int i = threadIdx.x; i < count; i += ALONE)
            if (const auto key = key_of(i) >> shift; key >> 8 == prefix) atomicAdd(sizes + (key & 255), 1);
        __syncthreads();
        if (threadIdx.x < 256) {
            const int lane = threadIdx.x % 32, size = sizes[threadIdx.x];
            int earlier = 0;
            for (int byte = lane; byte < threadIdx.x - lane; byte += 32) earlier += sizes[byte];
            const int end = sum_to_lane(size) + warp_sum(earlier);
            if (end - size < wanted && wanted <= end) found = threadIdx.x, skipped = end - size, within = size;
        }
        __syncthreads();
        prefix = prefix << 8 | found, wanted -= skipped;
        if (wanted == within || shift == 0) return prefix << shift | (1ull << shift) - 1;
    }
}

// Calls visit(i, whether it is `wanted`, how many before it are) for each i under `count`, and returns how many are.
// Each warp takes a run of them. Call with the whole block.
template <class Wanted, class Visit>
__device__ inline int partition(int count, Wanted wanted, Visit visit) {
    __shared__ int of_warp[ALONE / 32];
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, span = 32 * ceil_div(count, ALONE);
    const int start = warp * span, end = min(start + span, count);
    int found = 0;
#pragma unroll 4
    for (int own = start + lane; own < end; own += 32) found += wanted(own);
    found = warp_sum(found);
    if (lane == 0) of_warp[warp] = found;
    __syncthreads();
    int earlier = warp_sum(lane < warp ? of_warp[lane] : 0);
    for (int own = start + lane; own - lane < end; own += 32) {
        const unsigned stay = __ballot_sync(~0u, own < end && wanted(own));
        if (own < end) visit(own, stay >> lane & 1, earlier + __popc(stay & (1u << lane) - 1));
        earlier += __popc(stay);
    }
    __syncthreads();
    return warp_sum(of_warp[lane]);
}

struct Schedule {
    int counts[MOST_PASSES + 1];  // of the candidates, then after each pass, and from then on as many as are wanted
};

// Makes clusters of the candidates that have any weight, and scales the weights so that the costs stay within float32.
// Too few are repeated, and Lloyd's iteration then refills the repeats as it does any empty cluster.
__global__ void __launch_bounds__(ALONE) list_clusters(Clusters clusters, Schedule schedule) {
    const int all = schedule.counts[0], wanted = schedule.counts[MOST_PASSES];
    float heaviest = 0;
    for (int row = threadIdx.x; row < all; row += ALONE) heaviest = fmaxf(heaviest, clusters.weights[row]);
    const int exponent = ilogbf(reduce_block(heaviest, [](float a, float b) { return fmaxf(a, b); }));
    const int count = partition(
        all, [&](int row) { return clusters.weights[row] > 0; },
        [&](int row, bool stays, int place) {
            if (stays) clusters.rows[place] = row;
        });
    for (int row = threadIdx.x; row < all; row += ALONE) {
        clusters.weights[row] = fmaxf(ldexpf(clusters.weights[row], -exponent), clusters.weights[row] ? 0x1p-149f : 0);
        clusters.partners[row] = NO_PARTNER;
        if (row >= count && row < wanted) clusters.rows[row] = clusters.rows[row % count];
    }
    if (threadIdx.x <= MOST_PASSES)
        clusters.counts[threadIdx.x] = min(schedule.counts[threadIdx.x], max(count, wanted));
}

// What one pass merges, by the clusters' rows.
struct Merges {
    int2* joiners;  // a root and a cluster that joins it, in the order of the clusters
    int* roots;     // those that are joined, in any order
    int* counts;    // of these two
};

// The bits of what it costs a cluster to join its partner. Only mutual partners form a cycle, and of those the first
// stays.
__device__ inline unsigned price_of(Clusters clusters, int own) {
    const unsigned long long offer = clusters.partners[own];
    const int partner = unsigned(offer);
    const bool mutual = unsigned(clusters.partners[partner]) == own;
    // A partner that prefers another may have grown by then. Light ones would otherwise draw in many at once.
    const float caution = 1 + clusters.lightness(partner) / clusters.lightness(own);
    return mutual && own < partner ? ~0u : __float_as_uint(__uint_as_float(offer >> 32) * (mutual ? 1 : caution));
}

// For more clusters than one block could soon look up.
__global__ void __launch_bounds__(THREADS) price_merges(Clusters clusters, unsigned* prices) {
    await_previous_kernel();
    const int own = blockIdx.x * THREADS + threadIdx.x;
    if (own < clusters.counts[0] && clusters.counts[0] > clusters.counts[1]) prices[own] = price_of(clusters, own);
}

// Joins the cheapest clusters to their partners, and leaves only each group's root in `clusters`. It works in two words
// a cluster: in shared memory if that has `room` for as many clusters, and otherwise in `spill`. That starts with the
// prices, if they are `priced`.
__global__ void __launch_bounds__(ALONE, 1)
    choose_merges(Clusters clusters, Merges merges, int room, unsigned* spill, bool priced) {
    constexpr unsigned JOINED = 1u << 31;
    extern __shared__ unsigned words[];
    __shared__ int joined;
    if (threadIdx.x == 0) joined = 0;
    await_previous_kernel();
    const int count = clusters.counts[0], wanted = count - clusters.counts[1];
    const int next_count = clusters.counts[min(int(threadIdx.x) + 1, MOST_PASSES)];
    unsigned *prices = count <= room ? words : spill, *rows = prices, *roots = prices + count;
    const auto key_of = [&](int own) { return static_cast<unsigned long long>(prices[own]) << 32 | own; };
    if (wanted) {
#pragma unroll 4
        for (int own = threadIdx.x; own < count; own += ALONE) {
            prices[own] = priced ? spill[own] : price_of(clusters, own), roots[own] = unsigned(clusters.partners[own]);
        }
    }
    const unsigned long long dearest = wanted ? bound_of(key_of, count, wanted) : 0;
#pragma unroll 4
    for (int own = threadIdx.x; own < count; own += ALONE) {
        if (!wanted || key_of(own) > dearest) roots[own] = own;
        rows[own] = __ldg(clusters.rows + own), clusters.partners[own] = NO_PARTNER;
    }
    for (bool moved = true; __syncthreads_or(moved);) {
        moved = false;
#pragma unroll 4
        for (int own = threadIdx.x; own < count; own += ALONE)
            if (const unsigned next = roots[own], further = roots[next]; further != next)
                roots[own] = further, moved = true;
    }
    partition(
        count, [&](int own) { return roots[own] == own; },
        [&](int own, bool stays, int place) {
            const int row = rows[own] & ~JOINED;
            if (stays) {
                clusters.rows[place] = row;
            } else {
                const unsigned root = atomicOr(rows + roots[own], JOINED);
                merges.joiners[own - place] = {int(root & ~JOINED), row};
                if (root < JOINED) merges.roots[atomicAdd(&joined, 1)] = root;
            }
        });
    if (threadIdx.x == 0) merges.counts[0] = wanted, merges.counts[1] = joined;
    if (threadIdx.x < MOST_PASSES) clusters.counts[threadIdx.x] = next_count;
}

// Merges one group into its root's row, THREADS features at a time. The warps share out the members, of which a cluster
// near the middle can have hundreds, and add them in a fixed order. Call with the whole block.
__device__ inline void merge_group(Clusters clusters, const int2* joiners, int count, int root) {
    constexpr int WARPS = THREADS / 32, AT_ONCE = 8;
    __shared__ double of_warp[WARPS][THREADS + 1];  // the sums, and then the weight
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    float* merged = clusters.means + size_t(root) * clusters.features;
    const double root_weight = clusters.weights[root];
    double whole = 0;
    for (int start = 0; start < clusters.features; start += THREADS) {
        const int feature = start + threadIdx.x;
        const float root_value = feature < clusters.features ? merged[feature] : 0;
        double sums[WARPS] = {}, weight = 0;
        for (int first = threadIdx.x; first - lane < count; first += AT_ONCE * THREADS) {
            unsigned own = 0;
#pragma unroll
            for (int i = 0; i < AT_ONCE; ++i)
                own |= (first + i * THREADS < count && __ldg(&joiners[first + i * THREADS].x) == root) << i;
            for (unsigned lanes; (lanes = __ballot_sync(~0u, own)); own &= own - 1) {
                const int row = own ? __ldg(&joiners[first + (__ffs(own) - 1) * THREADS].y) : root;
                const float own_weight = clusters.weights[row];
                for (; lanes; lanes &= lanes - 1) {
                    const float* mean =
                        clusters.means + size_t(__shfl_sync(~0u, row, __ffs(lanes) - 1)) * clusters.features;
                    float values[WARPS];
#pragma unroll
                    for (int i = 0; i < WARPS; ++i) values[i] = mean[min(start + 32 * i + lane, clusters.features - 1)];
                    const double its = __shfl_sync(~0u, own_weight, __ffs(lanes) - 1);
                    weight += its;
#pragma unroll
                    for (int i = 0; i < WARPS; ++i) sums[i] += its * values[i];
                }
            }
        }
#pragma unroll
        for (int i = 0; i < WARPS; ++i) of_warp[warp][32 * i + lane] = sums[i];
        if (lane == 0) of_warp[warp][THREADS] = weight;
        __syncthreads();
        double sum = root_weight * root_value;
        whole = root_weight;
#pragma unroll
        for (int i = 0; i < WARPS; ++i) sum += of_warp[i][threadIdx.x], whole += of_warp[i][THREADS];
        if (feature < clusters.features) merged[feature] = sum / whole;
        __syncthreads();
    }
    if (threadIdx.x == 0) clusters.weights[root] = whole;
}

__global__ void __launch_bounds__(THREADS, 3) merge_groups(Clusters clusters, Merges merges) {
    await_previous_kernel();
    const int joiners = merges.counts[0], groups = merges.counts[1];
    for (int group = blockIdx.x; group < groups; group += gridDim.x)
        merge_group(clusters, merges.joiners, joiners, merges.roots[group]);
}

// One block copies one cluster's mean. On a sphere it goes in any direction if its points cancel.
__global__ void __launch_bounds__(THREADS) make_centres(Clusters clusters, Sphere sphere, float* centres) {
    await_previous_kernel();
    const float* mean = clusters.mean(blockIdx.x);
    float* centre = centres + size_t(blockIdx.x) * clusters.features;
    double squares = 0;
    for (int feature = threadIdx.x; feature < clusters.features; feature += THREADS) {
        const double value = sphere.scale ? sphere.outward(mean[feature], feature) : 0;
        squares += value * value;
    }
    const double length = sqrt(block_sum(squares));
    for (int feature = threadIdx.x; feature < clusters.features; feature += THREADS) {
        const double unit = length > 0 ? sphere.outward(mean[feature], feature) / length : feature == 0;
        centre[feature] = sphere.scale ? sphere.inward(unit, feature) : mean[feature];
    }
}
