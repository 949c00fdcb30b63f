// One pass of merging, once each cluster has its partner. The host queues all the passes, and waits for none.
#include "clusters.cuh"

constexpr int ALONE = 1024;  // the threads of a kernel that is a single block

// A key that `wanted` of `count` distinct ones do not exceed, found a byte at a time. Call with the whole block.
__device__ inline unsigned long long bound_of(const unsigned long long* keys, int count, int wanted) {
    __shared__ int sizes[256], found, skipped, within;
    unsigned long long prefix = 0;
    for (int shift = 56;; shift -= 8) {
        if (threadIdx.x < 256) sizes[threadIdx.x] = 0;
        __syncthreads();
        for (int i = threadIdx.x; i < count; i += ALONE)
            if (keys[i] >> shift >> 8 == prefix) atomicAdd(sizes + (keys[i] >> shift & 255), 1);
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

// Calls keep(i, place) for each i under `count` that is `wanted`, with places that count up from 0. Returns how many
// there are. Call with the whole block.
template <class Wanted, class Keep>
__device__ inline int compact(int count, Wanted wanted, Keep keep) {
    __shared__ int of_warp[ALONE / 32];
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    int kept = 0;
    for (int own = threadIdx.x; own - int(threadIdx.x) < count; own += ALONE) {
        const unsigned stay = __ballot_sync(~0u, own < count && wanted(own));
        if (lane == 0) of_warp[warp] = __popc(stay);
        __syncthreads();
        const int place = kept + warp_sum(lane < warp ? of_warp[lane] : 0) + __popc(stay & (1u << lane) - 1);
        if (stay >> lane & 1) keep(own, place);
        kept += warp_sum(of_warp[lane]);
        __syncthreads();
    }
    return kept;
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
    const int count = compact(
        all, [&](int row) { return clusters.weights[row] > 0; },
        [&](int row, int place) { clusters.rows[place] = row; });
    for (int row = threadIdx.x; row < all; row += ALONE) {
        clusters.weights[row] = fmaxf(ldexpf(clusters.weights[row], -exponent), clusters.weights[row] ? 0x1p-149f : 0);
        clusters.partners[row] = NO_PARTNER;
        if (row >= count && row < wanted) clusters.rows[row] = clusters.rows[row % count];
    }
    if (threadIdx.x <= MOST_PASSES)
        clusters.counts[threadIdx.x] = min(schedule.counts[threadIdx.x], max(count, wanted));
}

// Joins the cheapest clusters to their partners, and gives each cluster the root of its group. Only mutual partners
// form a cycle, and of those the first stays. `keys` ends as 1 for a root that others join, and otherwise as 0.
// `clusters` ends as the roots alone, and `before` as what it was.
__global__ void __launch_bounds__(ALONE)
    choose_merges(Clusters clusters, Clusters before, unsigned long long* keys, int* roots) {
    await_previous_kernel();
    const int count = clusters.counts[0], merges = count - clusters.counts[1];
    const int next_count = clusters.counts[min(int(threadIdx.x) + 1, MOST_PASSES)];
    for (int own = threadIdx.x; own < count && merges; own += ALONE) {
        const int partner = unsigned(clusters.partners[own]);
        const bool mutual = unsigned(clusters.partners[partner]) == own;
        // A partner that prefers another may have grown by then. Light ones would otherwise draw in many at once.
        const float caution = mutual ? 1 : 1 + clusters.lightness(partner) / clusters.lightness(own);
        const unsigned long long price = __float_as_uint(__uint_as_float(clusters.partners[own] >> 32) * caution);
        keys[own] = (mutual && own < partner ? ~0u : price) << 32 | own;
    }
    const unsigned long long dearest = merges ? bound_of(keys, count, merges) : 0;
    for (int own = threadIdx.x; own < count; own += ALONE) {
        roots[own] = merges && keys[own] <= dearest ? unsigned(clusters.partners[own]) : own, keys[own] = 0;
        before.rows[own] = clusters.rows[own], clusters.partners[own] = NO_PARTNER;
    }
    for (bool moved = true; __syncthreads_or(moved);) {
        moved = false;
        for (int own = threadIdx.x; own < count; own += ALONE)
            if (const int next = roots[own], further = roots[next]; further != next) roots[own] = further, moved = true;
    }
    for (int own = threadIdx.x; own < count; own += ALONE)
        if (roots[own] != own) keys[roots[own]] = 1;
    compact(
        count, [&](int own) { return roots[own] == own; },
        [&](int own, int place) { clusters.rows[place] = before.rows[own]; });
    if (threadIdx.x == 0) before.counts[0] = count;
    if (threadIdx.x < MOST_PASSES) clusters.counts[threadIdx.x] = next_count;
}

// One block merges one group into its root's row, THREADS features at a time. The warps share out the members, of
// which a cluster near the middle can have hundreds, and add them in a fixed order.
__global__ void __launch_bounds__(THREADS)
    merge_groups(Clusters clusters, const unsigned long long* joined, const int* roots) {
    constexpr int WARPS = THREADS / 32, AT_ONCE = 8;
    __shared__ double of_warp[WARPS][THREADS + 1];  // the sums, and then the weight
    await_previous_kernel();
    const int root = blockIdx.x, count = clusters.count(), lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    if (root >= count || !joined[root]) return;
    double whole = 0;
    for (int start = 0; start < clusters.features; start += THREADS) {
        double sums[WARPS] = {}, weight = 0;
        for (int first = threadIdx.x; first - lane < count; first += AT_ONCE * THREADS) {
            unsigned own = 0;
#pragma unroll
            for (int i = 0; i < AT_ONCE; ++i)
                own |= (first + i * THREADS < count && __ldg(roots + first + i * THREADS) == root) << i;
            for (unsigned lanes; (lanes = __ballot_sync(~0u, own)); own &= own - 1) {
                const int row = clusters.row(own ? first + (__ffs(own) - 1) * THREADS : root);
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
        double sum = whole = 0;
#pragma unroll
        for (int i = 0; i < WARPS; ++i) sum += of_warp[i][threadIdx.x], whole += of_warp[i][THREADS];
        if (start + threadIdx.x < clusters.features) clusters.mean(root)[start + threadIdx.x] = sum / whole;
        __syncthreads();
    }
    if (threadIdx.x == 0) clusters.weights[clusters.row(root)] = whole;
}

// One block copies one cluster's mean. On a sphere it goes in any direction if its points cancel.
__global__ void __launch_bounds__(THREADS) make_centres(Clusters clusters, Sphere sphere, float* centres) {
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
