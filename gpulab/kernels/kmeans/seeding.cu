// One round of oversampling, after k-means|| (Bahmani and others). The points are dealt into `batch` random buckets,
// and each bucket draws one candidate in proportion to weight x squared distance from the candidates so far.
// So a few distant points cannot use up a round, as they would if all draws came from all the points.
#include "dependent_launch.cuh"
#include "passes.cuh"
#include "range.cuh"
#include "screen.cuh"
#include "splitmix.cuh"

// A draw needs no running sum: each mass is divided by an exponential variate of its own, and the largest quotient
// wins.
__device__ inline void enter_draw(unsigned long long* winners, int slots, int batch, int point, double mass, Key seed) {
    const unsigned bits = random_bits(seed, 2ull * point + 1) >> 32;
    const float uniform = fminf((bits + 0.5f) * 0x1p-32f, 1 - 0x1p-24f);
    const unsigned quotient = __double2hiint(mass * (-1 / log1pf(-uniform)));
    // Each run of `batch` points is turned by a random amount, and gives one point to every bucket.
    const unsigned turn = random_bits(seed, 2ull * (point / batch) + 2) >> 33;
    compete(winners + (turn + point) % slots, quotient, point);
}

// The first batch goes by weight alone. The seed is in memory, so that a bound launch serves every fit.
__global__ void __launch_bounds__(THREADS)
    draw_first(Points points, int batch, const unsigned* seed, unsigned long long* winners, int slots) {
    const Key key = *seed;
    for (int point = blockIdx.x * THREADS + threadIdx.x; point < points.count; point += gridDim.x * THREADS)
        enter_draw(winners, slots, batch, point, points.weight(point), random_bits(key, 1));
}

// One block puts one centre on one bucket's winner, empties the bucket and makes the screen's copy, if there is a
// screen. Unless `drawn` is null, it gets the point.
__global__ void __launch_bounds__(THREADS) enlist(Points points, unsigned long long* winners, int slots, float* centres,
                                                  int clusters, Screen screen, int* drawn) {
    await_previous_kernel();
    if (blockIdx.x >= clusters) return screen.pad(blockIdx.x);
    const int point = unsigned(winner_of(winners, slots, blockIdx.x, clusters));
    copy_point(points, point, centres + size_t(blockIdx.x) * points.features);
    for (int slot = blockIdx.x + threadIdx.x * clusters; slot < slots; slot += THREADS * clusters) winners[slot] = 0;
    if (threadIdx.x == 0 && drawn) drawn[blockIdx.x] = point;
    __syncthreads();
    if (threadIdx.x < 32 && screen.centres) screen.copy_centre(centres, blockIdx.x, points.features);
}

// The squared distances from the points of the lanes that `want` them to two other points each. The warp's groups
// measure them in turn. Call with the whole warp.
__device__ inline float2 measure(Points points, bool want, int point, int one, int another, bool both) {
    __shared__ unsigned char queues[THREADS];
    const LaneGroup group(points.features);
    const int lane = threadIdx.x % 32, groups = 32 / group.size;
    const unsigned wanting = __ballot_sync(~0u, want);
    const int count = __popc(wanting), rank = __popc(wanting & (1u << lane) - 1);
    unsigned char* queue = queues + threadIdx.x - lane;
    if (want) queue[rank] = lane;
    __syncwarp();
    float2 own = {};
    for (int done = 0; done < count; done += groups) {
        const int owner = queue[min(done + lane / group.size, count - 1)], measured = __shfl_sync(~0u, point, owner);
        const auto distance_to = [&](int others) {
            const int other = __shfl_sync(~0u, others, owner);
            const float distance = group.squared_distance(points, measured, points.row(other), points.stretch(other));
            return __shfl_sync(~0u, distance, (rank - done) * group.size & 31);
        };
        const float first = distance_to(one), second = both ? distance_to(another) : first;
        if (rank >= done) own = {first, second};
    }
    __syncwarp();
    return own;
}

// `labels` are those among the newest batch, which starts at candidate `first`. This brings `nearest` up to date, draws
// the next batch, and gives each block's share of the inertia. A warp takes 32 points at a time.
//
// Unless `ranges` is null, it has the screen's bounds for `labels` and then those for `nearest`. A point's row is read
// only where they do not tell which of the two is nearer.
__global__ void __launch_bounds__(THREADS)
    draw_batch(Points points, const int* drawn, int first, int batch, const Label* labels, Label* nearest,
               Range* ranges, const unsigned* seed, unsigned long long* winners, int slots, double* inertias) {
    await_previous_kernel();
    const Key key = random_bits(*seed, 2 + first);
    const int share = ceil_div(points.count, gridDim.x * THREADS / 32);
    const int unit = share > 16 ? 32 : 32 / LaneGroup(points.features).size, span = ceil_div(share, unit) * unit;
    const int start = (blockIdx.x * THREADS + threadIdx.x) / 32 * span, end = min(start + span, points.count);
    double inertia = 0;
    for (int lowest = start; lowest < end; lowest += 32) {
        const int wanted = lowest + threadIdx.x % 32, point = min(wanted, end - 1);
        const int newer = first + labels[point], older = first ? nearest[point] : newer;
        const Range to_newer = ranges ? ranges[point] : Range();
        const Range to_older = ranges && first ? ranges[size_t(points.count) + point] : to_newer;
        bool nearer = !first || to_newer.high() < to_older.low();
        const bool clear = to_newer.known() && to_older.known() && (nearer || to_older.high() < to_newer.low());
        const float2 measured = measure(points, !clear && wanted < end, point, drawn[newer], drawn[older], first);
        if (wanted >= end) continue;
        const float least = clear ? (nearer ? to_newer : to_older).middle() : fminf(measured.x, measured.y);
        if (!clear) nearer = measured.x < measured.y;
        nearest[point] = nearer ? newer : older;
        if (ranges)
            ranges[size_t(points.count) + point] = !clear ? Range::of(least, least) : nearer ? to_newer : to_older;
        const double mass = double(points.weight(point)) * least;
        inertia += mass;
        enter_draw(winners, slots, batch, point, mass, key);
    }
    inertia = block_sum(inertia);
    if (threadIdx.x == 0) inertias[blockIdx.x] = inertia;
}
