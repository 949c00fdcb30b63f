// One block settles the close calls among `span` points. A warp takes a point and measures it against its shortlisted
// centres, four at a time, by float32 differences of the original values. A tie goes to the lower index.
#include "screen.cuh"

constexpr int THREADS = 256;

// Goes through the centres of one lane's shortlist.
struct Rivals {
    Shortlist list;
    int groups, group, stride;
    bool second_to_come;
    unsigned left;

    __device__ Rivals(Shortlist list, int groups) : list(list), groups(groups), left(list.columns()) {
        const bool all = list.groups() == Shortlist::ALL_GROUPS;
        group = all ? 0 : list.first(), stride = all ? 1 : Shortlist::PERIOD, second_to_come = list.groups() == 2;
    }

    // -1 after the last.
    __device__ int next(int columns) {
        if (!left) return -1;
        const int centre = (4 * group + threadIdx.x % 4) * columns + __ffs(left) - 1;
        left &= left - 1;
        if (!left) {
            group += stride;
            if (group >= groups && second_to_come) group = list.second(), second_to_come = false;
            if (group < groups) left = list.columns();
        }
        return centre;
    }
};

__device__ inline int nearest(Points points, int point, const float* centres, int clusters, const Screen& screen) {
    const int lane = threadIdx.x % 32;
    const Element* row = points.row(point);
    Rivals rivals({screen.shortlists[4ll * point + lane % 4]}, screen.padded / (4 * screen.columns));
    float least = INFINITY;
    int label = 0;
    while (__any_sync(~0u, rivals.left)) {
        // A lane with nothing to offer names centre 0, and padding becomes the last centre. Neither can win wrongly.
        const int mine = min(max(rivals.next(screen.columns), 0), clusters - 1);
        const float* four[4];
        float sums[4] = {};
#pragma unroll
        for (int i = 0; i < 4; ++i) four[i] = centres + size_t(__shfl_sync(~0u, mine, i)) * points.features;
        for (int start = lane; start < points.features; start += 128) {
#pragma unroll
            for (int feature = start, part = 0; part < 4; ++part, feature += 32) {
                const bool inside = feature < points.features;
                const float x = inside ? float(row[feature]) : 0.f;
#pragma unroll
                for (int i = 0; i < 4; ++i) {
                    const float difference = x - (inside ? four[i][feature] : 0.f);
                    sums[i] = fmaf(difference, difference, sums[i]);
                }
            }
        }
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const float distance = warp_sum(sums[i]);
            const int centre = __shfl_sync(~0u, mine, i);
            if (distance < least || distance == least && centre < label) least = distance, label = centre;
        }
    }
    return label;
}

__global__ void __launch_bounds__(THREADS)
recheck(Points points, const float* centres, int clusters, Screen screen, int* labels, const Progress* progress, int span) {
    __shared__ unsigned short close[MOST_POINTS];
    __shared__ int found;
    if (progress->stop) return;
    const int first = blockIdx.x * span, count = min(span, points.count - first);
    int seen[MOST_POINTS / THREADS];
#pragma unroll
    for (int i = 0; i < MOST_POINTS / THREADS; ++i)
        seen[i] = i * THREADS + threadIdx.x < count ? labels[first + i * THREADS + threadIdx.x] : 0;
    if (threadIdx.x == 0) found = 0;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < MOST_POINTS / THREADS; ++i)
        if (seen[i] == CLOSE_CALL) close[atomicAdd(&found, 1)] = i * THREADS + threadIdx.x;
    __syncthreads();
    for (int i = threadIdx.x / 32; i < found; i += THREADS / 32) {
        const int point = first + close[i], label = nearest(points, point, centres, clusters, screen);
        if (threadIdx.x % 32 == 0) labels[point] = label;
    }
}
