// One warp moves one centre to its cluster's mean and refreshes the screen's copy of it. The last block to finish
// decides whether to go on, so the host need not look between iterations.
#include "../parallel/counters.cuh"
#include "screen.cuh"
#include "sums.cuh"

constexpr int THREADS = 256;
constexpr float EMPTY = -1;  // in place of a centre's shift

__device__ inline int own_centre() { return blockIdx.x * (THREADS / 32) + threadIdx.x / 32; }

__device__ inline void copy_centre(const Screen& screen, const float* centres, int centre, int features) {
    __half* copy = screen.centres + size_t(screen.row_of(centre)) * screen.pitch;
    const float* row = centres + size_t(centre) * features;
    const float rounding = screen.round_row(row, features, -1.f, copy, screen.centre_norms + centre, Crew(32, 1));
    if (threadIdx.x % 32 == 0) screen.note_rounding(1, rounding);
}

// For centres that the host or the seeding set. The padding's rows are zero already.
__global__ void __launch_bounds__(THREADS) copy_centres(Screen screen, const float* centres, int clusters, int features) {
    const int centre = own_centre();
    if (centre < clusters)
        copy_centre(screen, centres, centre, features);
    else if (centre < screen.padded)
        screen.centre_norms[centre] = NO_CENTRE;
}

// Returns the squared distance moved, or EMPTY.
__device__ inline float move_centre(float* row, const Sums& sums, int centre, int features) {
    const size_t copy_size = size_t(sums.clusters) * (features + 1);
    const long long* totals = sums.totals + size_t(centre) * (features + 1);
    const auto total = [&](int place) {
        unsigned long long sum = 0;
#pragma unroll 8
        for (int copy = 0; copy < sums.copies; ++copy) sum += totals[copy * copy_size + place];
        return double(static_cast<long long>(sum)) / sums.scales[place];
    };
    const double weight = total(features);
    if (weight == 0) return EMPTY;
    float shift = 0;
    for (int feature = threadIdx.x % 32; feature < features; feature += 32) {
        const float mean = total(feature) / weight, step = mean - row[feature];
        row[feature] = mean, shift = fmaf(step, step, shift);
    }
    return warp_sum(shift);
}

// `screen.centres` is null where there is no screen.
__global__ void __launch_bounds__(THREADS)
recentre(Sums sums, float* centres, int features, Screen screen, float* shifts, double tolerance, Progress* progress) {
    if (progress->stop) return;
    const int centre = own_centre();
    if (centre < sums.clusters) {
        const float shift = move_centre(centres + size_t(centre) * features, sums, centre, features);
        if (threadIdx.x % 32 == 0) shifts[centre] = shift;
        if (screen.centres) copy_centre(screen, centres, centre, features);
    }
    __syncthreads();
    if (!__syncthreads_or(threadIdx.x == 0 && arrives_last(&progress->arrived))) return;

    double total = 0;
    bool empty = false;
    for (int i = threadIdx.x; i < sums.clusters; i += THREADS) {
        const float shift = __ldcg(shifts + i);
        total += shift, empty |= shift == EMPTY;
    }
    total = block_sum(total), empty = __syncthreads_or(empty);
    // If no label changed, the sums are the same integers as before and the total is exactly zero.
    if (threadIdx.x == 0) ++progress->iterations, progress->stop = empty ? EMPTY_CLUSTER : total <= tolerance ? CONVERGED : RUNNING;
}
