// One block moves one centre to its cluster's mean and refreshes the screen's copy of it. The last block to finish
// decides whether to go on, so the host need not look between iterations.
#include "counters.cuh"
#include "dependent_launch.cuh"
#include "screen.cuh"
#include "selection.cuh"

constexpr int THREADS = 128;

// For centres that the host or the seeding set, with one warp to a block.
__global__ void copy_centres(Screen screen, const float* centres, int clusters, int features) {
    if (blockIdx.x < clusters) screen.copy_centre(centres, blockIdx.x, features);
    else screen.pad(blockIdx.x);
}

// Returns the squared distance moved, or EMPTY.
__device__ inline float move_centre(float* row, float* weights, const Sums& sums, int centre, int features,
                                    Sphere sphere) {
    const size_t copy_size = size_t(sums.clusters) * (features + 1);
    const long long* totals = sums.totals + size_t(centre) * (features + 1);
    const auto total = [&](int place) {
        double whole = 0;
#pragma unroll 1
        for (int digit = sums.digits - 1; digit >= 0; --digit) {
            unsigned long long sum = 0;
#pragma unroll 8
            for (int copy = 0; copy < sums.copies; ++copy)
                sum += totals[(digit * sums.copies + copy) * copy_size + place];
            whole = whole / DIGIT_BASE + static_cast<long long>(sum);
        }
        return whole / sums.scales[place];
    };
    const double weight = total(features);
    if (threadIdx.x == 0) weights[centre] = weight;
    if (weight == 0) return EMPTY;
    double length = 0;
    if (sphere.scale) {
        for (int feature = threadIdx.x; feature < features; feature += THREADS) {
            const double value = sphere.outward(total(feature) / weight, feature);
            length += value * value;
        }
        length = sqrt(block_sum(length));
        if (length == 0) return 0;  // Where the points cancel, every direction is as good.
    }
    float shift = 0;
    for (int feature = threadIdx.x; feature < features; feature += THREADS) {
        const double exact = total(feature) / weight;
        const float mean = length ? sphere.inward(sphere.outward(exact, feature) / length, feature) : float(exact);
        const float step = mean - row[feature];
        row[feature] = mean, shift = fmaxf(fmaf(step, step, shift), step ? 0x1p-149f : 0.f);
    }
    return block_sum(shift);
}

// Decides from a sample of the leads what the next labelling does. Call its functions with the whole block.
struct Forecast {
    static constexpr int EARLY = 3, PERIOD = 16;  // Leads are written in these iterations, whatever stale ones say.
    float leads[2] = {};
    bool fresh = false;

    // `done` iterations came before this one.
    __device__ Forecast(const Selection& selection, int done) {
        if (!selection.leads) return;
#pragma unroll
        for (int i = 0; i < 2; ++i)
            leads[i] = selection.leads[selection.points * (4ll * threadIdx.x + 2 * i + 1) / (4 * THREADS)];
        fresh = !done || selection.drift->keeps;
    }

    // Takes the greatest squared shift.
    __device__ void conclude(const Selection& selection, int done, float scale, float shift, int features) const {
        const float loss = 2.002 * scale * sqrt(shift + features * 0x1p-149);  // A square may have underflowed.
        const int spent = __syncthreads_count(leads[0] <= loss) + __syncthreads_count(leads[1] <= loss);
        const bool promising = spent / (2.f * THREADS) * selection.points <= 0.9f * selection.room;
        const bool keeps = promising || selection.always || done < EARLY || done % PERIOD == PERIOD - 1;
        if (threadIdx.x == 0) *selection.drift = {loss, promising && fresh ? 0 : selection.room + 1, keeps};
    }
};

// `screen.centres` is null where there is no screen.
__global__ void __launch_bounds__(THREADS)
    recentre(Sums sums, float* centres, int features, Sphere sphere, Screen screen, Selection selection, float* weights,
             float* shifts, double tolerance, Progress* progress) {
    await_previous_kernel();
    if (progress->stop) return;
    const int centre = blockIdx.x, done = progress->iterations;
    const float shift = move_centre(centres + size_t(centre) * features, weights, sums, centre, features, sphere);
    if (threadIdx.x == 0) shifts[centre] = shift;
    __syncthreads();
    if (threadIdx.x / 32 == 1 && screen.centres) screen.copy_centre(centres, centre, features);
    __syncthreads();  // The last block reads the copy's norm.
    if (!__syncthreads_or(threadIdx.x == 0 && arrives_last(&progress->arrived))) return;

    const Forecast forecast(selection, done);
    double total = 0, explained = 0;
    float longest = 0;
    bool empty = false;
    for (int i = threadIdx.x; i < sums.clusters; i += THREADS) {
        const float other = __ldcg(shifts + i);
        total += other, longest = fmaxf(longest, other), empty |= other == EMPTY;
        if (screen.centres)
            explained += double(__ldcg(weights + i)) * (__ldcg(screen.centre_norms + i) - screen.usual_norm() / 2);
    }
    total = block_sum(total), empty = __syncthreads_or(empty);
    explained = block_sum(explained);
    if (threadIdx.x == 0 && screen.centres) screen.rounding[2] = explained > 0;
    longest = reduce_block(longest, [](float a, float b) { return fmaxf(a, b); });
    if (selection.leads) forecast.conclude(selection, done, screen.scale(), longest, features);
    // If no label changed, the sums are the same integers as before and the total is exactly zero.
    const Stop stop = empty ? EMPTY_CLUSTER : total > tolerance ? RUNNING : total ? CONVERGED : SETTLED;
    if (threadIdx.x == 0) progress->iterations = done + 1, progress->stop = stop;
}
