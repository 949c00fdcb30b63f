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

// Joins the cheapest clusters to their partners, and gives each cluster the root of its group. Only mutual partners
// form a cycle, and of those the first stays. `keys` ends as 1 for a root that others join, and otherwise as 0.
__global__ void __launch_bounds__(ALONE) choose_merges(Clusters clusters, unsigned long long* keys, int* roots) {
    await_previous_kernel();
    const int count = clusters.count();
    for (int own = threadIdx.x; own < count; own += ALONE) {
        const int partner = unsigned(clusters.partners[own]);
        const bool mutual = unsigned(clusters.partners[partner]) == own;
        // A partner that prefers another may have grown by then. Light ones would otherwise draw in many at once.
        const float caution = mutual ? 1 : 1 + clusters.lightness(partner) / clusters.lightness(own);
        const unsigned long long price = __float_as_uint(__uint_as_float(clusters.partners[own] >> 32) * caution);
        keys[own] = (mutual && own < partner ? ~0u : price) << 32 | own;
    }
    const unsigned long long dearest = bound_of(keys, count, count - clusters.counts[1]);
    for (int own = threadIdx.x; own < count; own += ALONE)
        roots[own] = keys[own] <= dearest ? unsigned(clusters.partners[own]) : own, keys[own] = 0;
    for (bool moved = true; __syncthreads_or(moved);) {
        moved = false;
        for (int own = threadIdx.x; own < count; own += ALONE)
            if (const int next = roots[own], further = roots[next]; further != next) roots[own] = further, moved = true;
    }
    for (int own = threadIdx.x; own < count; own += ALONE)
        if (roots[own] != own) keys[roots[own]] = 1;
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

// Keeps the roots, and moves on to the next pass.
__global__ void __launch_bounds__(ALONE) keep_roots(Clusters clusters, const int* roots) {
    __shared__ int of_warp[ALONE / 32];
    await_previous_kernel();
    const int count = clusters.counts[0], lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const int next_count = clusters.counts[min(int(threadIdx.x) + 1, MOST_PASSES)];
    for (int first = 0, kept = 0; first < count; first += ALONE) {
        const int own = first + threadIdx.x, row = clusters.rows[min(own, count - 1)];
        const unsigned stay = __ballot_sync(~0u, own < count && roots[own] == own);
        if (lane == 0) of_warp[warp] = __popc(stay);
        __syncthreads();
        const int place = kept + warp_sum(lane < warp ? of_warp[lane] : 0) + __popc(stay & (1u << lane) - 1);
        if (stay >> lane & 1) clusters.rows[place] = row, clusters.partners[place] = NO_PARTNER;
        kept += warp_sum(of_warp[lane]);
        __syncthreads();
    }
    if (threadIdx.x < MOST_PASSES) clusters.counts[threadIdx.x] = next_count;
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
