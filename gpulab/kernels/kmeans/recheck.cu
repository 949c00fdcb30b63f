// One block settles the near ties among its share of the points, by float32 differences of the original values. Most
// shortlists name two centres and a few name dozens, so all go into one queue of pairs, which the warps share evenly.
#include "dependent_launch.cuh"
#include "screen.cuh"
#include "selection.cuh"

constexpr int THREADS = 256, BATCH = THREADS / 4;  // a point has four shortlists, and a thread takes one
constexpr int EACH = 4, QUEUE = EACH * THREADS;
constexpr int AT_ONCE = 16;  // the labels that a thread has in flight
constexpr int GLANCE = 32;   // the features by which a pair may be ruled out

// Goes through the centres of one shortlist, from its best group on.
struct Candidates {
    Shortlist list;
    int group, end;
    bool wrapped = false;
    unsigned left;

    __device__ Candidates(Shortlist list, int groups)
        : list(list), group(list.first()), end(groups), left(list.columns()) {}

    // Call while any are `left`.
    __device__ int next(int columns) {
        const int centre = (4 * group + threadIdx.x % 4) * columns + __ffs(left) - 1;
        left &= left - 1;
        if (!left) {
            const bool all = list.groups() == Shortlist::ALL_GROUPS;
            group += all ? 1 : list.period();
            if (group >= end && list.groups() > 1 && !wrapped)
                group = all ? 0 : list.second(), end = all ? list.first() : end, wrapped = true;
            if (group < end) left = list.columns();
        }
        return centre;
    }
};

// Starts a row's first 2 KB on their way to L2. Call with the point's four threads.
__device__ inline void prefetch_row(Points points, int point) {
    constexpr int LINE = 128 / sizeof(Element);
    for (int feature = threadIdx.x % 4 * LINE; feature < min(points.features, 16 * LINE); feature += 4 * LINE)
        asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(points.row(point) + feature)));
}

// The points of one batch. A pair is a centre times BATCH, plus a point's place here.
struct Batch {
    int points[BATCH], queued;
    unsigned pairs[QUEUE];
    unsigned long long nearest[BATCH];  // a distance's bits above a centre, so that a tie goes to the lower index

    // Drops those of the queue's first `count` pairs whose first features alone are farther apart than the point's
    // nearest so far. A long shortlist is mostly of centres in other groups of points. Call with the whole block.
    __device__ int thin(int count, Points all, const float* centres) {
        unsigned own[EACH];
#pragma unroll
        for (int i = 0; i < EACH; ++i) own[i] = pairs[min(i * THREADS + int(threadIdx.x), count - 1)];
        __syncthreads();
        if (threadIdx.x == 0) queued = 0;
        __syncthreads();
#pragma unroll
        for (int i = 0; i < EACH; ++i) {
            const int point = points[own[i] % BATCH];
            const float stretch = all.stretch(point), *centre = centres + size_t(own[i] / BATCH) * all.features;
            float sum = 0;
            LaneGroup(1).for_each_quad(all.row(point), centre, all.features, GLANCE, [&](int, auto x, auto c) {
#pragma unroll
                for (int j = 0; j < 4; ++j) sum += fmaf(x[j], stretch, -c[j]) * fmaf(x[j], stretch, -c[j]);
            });
            sum = fmaxf(0.999f * sum - (all.stretches ? LENGTH_ERROR : 0), 0);
            if (i * THREADS + threadIdx.x < count && __float_as_uint(sum) <= nearest[own[i] % BATCH] >> 32)
                pairs[atomicAdd(&queued, 1)] = own[i];
        }
        __syncthreads();
        return queued;
    }

    // Measures the queue's first `count` pairs. Call with the whole block.
    __device__ void measure(int count, Points all, const float* centres) {
        const LaneGroup group(all.features);
        const int in_warp = threadIdx.x % 32 / group.size;
        for (int next = threadIdx.x / group.size; next - in_warp < count; next += THREADS / group.size) {
            const unsigned pair = pairs[min(next, count - 1)], centre = pair / BATCH;
            const float* row = centres + size_t(centre) * all.features;
            const unsigned long long distance = __float_as_uint(group.squared_distance(all, points[pair % BATCH], row));
            if (group.lane == 0 && next < count) atomicMin(nearest + pair % BATCH, distance << 32 | centre);
        }
    }
};

__global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    recheck(Points points, const float* centres, int clusters, Screen screen, Selection selection, int* labels,
            const Progress* progress) {
    __shared__ unsigned short close[MOST_POINTS];
    __shared__ int found;
    __shared__ Batch batch;
    await_previous_kernel();
    if (progress->stop) return;
    const Selected selected = Selected::of(selection);
    const int span = 32 * ceil_div(selected.count, 32 * gridDim.x), first = blockIdx.x * span;
    const int count = min(span, selected.count - first), place = threadIdx.x / 4;
    if (threadIdx.x == 0) found = batch.queued = 0;
    __syncthreads();
#pragma unroll 1
    for (int lowest = threadIdx.x; lowest < count; lowest += AT_ONCE * THREADS) {
        int seen[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; ++i) seen[i] = selected.point(first + min(lowest + i * THREADS, count - 1));
#pragma unroll
        for (int& each : seen) each = labels[each];
#pragma unroll
        for (int i = 0, own = lowest; i < AT_ONCE; ++i, own += THREADS)
            if (own < count && seen[i] == NEAR_TIE) close[atomicAdd(&found, 1)] = own;
    }
    __syncthreads();

    for (int done = 0; done < found; done += BATCH) {
        const bool wanted = done + place < found, leads = wanted && threadIdx.x % 4 == 0;
        const int screened = first + close[wanted ? done + place : done], point = selected.point(screened);
        if (wanted) prefetch_row(points, point);
        Candidates candidates({wanted ? screen.shortlists[4ll * screened + threadIdx.x % 4] : 0},
                              screen.padded / (4 * screen.columns));
        if (leads) batch.points[place] = point, batch.nearest[place] = ~0ull;
        bool again = false;
        do {
            // Padding becomes the last centre, which cannot win wrongly.
            for (int slot; candidates.left && (slot = atomicAdd(&batch.queued, 1)) < QUEUE;)
                batch.pairs[slot] = min(candidates.next(screen.columns), clusters - 1) * BATCH + place;
            __syncthreads();
            int queued = min(batch.queued, QUEUE);
            if (again && points.features > GLANCE) queued = batch.thin(queued, points, centres);
            batch.measure(queued, points, centres);
            again = true;
            __syncthreads();
            if (threadIdx.x == 0) batch.queued = 0;
        } while (__syncthreads_or(candidates.left));
        if (leads) labels[point] = unsigned(batch.nearest[place]);
    }
}
