// One round of oversampling, after k-means|| (Bahmani and others). The points are dealt into `batch` random buckets,
// and each bucket draws one candidate in proportion to weight x squared distance from the candidates so far.
// So a few distant points cannot use up a round, as they would if all draws came from all the points.
#include "passes.cuh"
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

// One block puts one centre on one bucket's winner, and empties the bucket. Unless `drawn` is null, it gets the point.
__global__ void __launch_bounds__(THREADS)
    enlist(Points points, unsigned long long* winners, int slots, float* centres, int* drawn) {
    const int point = unsigned(winner_of(winners, slots, blockIdx.x, gridDim.x));
    copy_point(points, point, centres + size_t(blockIdx.x) * points.features);
    for (int slot = blockIdx.x + threadIdx.x * gridDim.x; slot < slots; slot += THREADS * gridDim.x) winners[slot] = 0;
    if (threadIdx.x == 0 && drawn) drawn[blockIdx.x] = point;
}

// `labels` are those among the newest batch, which starts at candidate `first`. This brings `nearest` up to date, draws
// the next batch, and gives each block's share of the inertia. Measuring the older candidate again spares an array.
//
// A warp takes 32 points at a time. Each lane looks up and draws for one, and its group measures its lanes' in turn.
__global__ void __launch_bounds__(THREADS)
    draw_batch(Points points, const int* drawn, int first, int batch, const Label* labels, Label* nearest,
               unsigned long long seed, unsigned long long* winners, int slots, double* inertias) {
    const LaneGroup group(points.features);
    const int groups = 32 / group.size, place = threadIdx.x % 32 / group.size;
    const int span = ceil_div(ceil_div(points.count, gridDim.x * THREADS / 32), groups) * groups;
    const int start = (blockIdx.x * THREADS + threadIdx.x) / 32 * span, end = min(start + span, points.count);
    double inertia = 0;
    for (int lowest = start; lowest < end; lowest += 32) {
        const int wanted = lowest + group.lane * groups + place, point = min(wanted, end - 1);
        const int newer = first + labels[point], older = first ? nearest[point] : newer;
        const int newer_row = drawn[newer], older_row = drawn[older];
        float to_newer = 0, to_older = 0;
        for (int turn = 0; turn < group.size && lowest + turn * groups < end; ++turn) {
            const auto distance_to = [&](int row) {
                const int other = __shfl_sync(~0u, row, turn, group.size);
                const int measured = min(lowest + turn * groups + place, end - 1);
                return group.squared_distance(points, measured, points.row(other), points.stretch(other));
            };
            const float one = distance_to(newer_row), another = first ? distance_to(older_row) : one;
            if (group.lane == turn) to_newer = one, to_older = another;
        }
        if (wanted < end) {
            const double mass = double(points.weight(point)) * fminf(to_newer, to_older);
            nearest[point] = to_newer < to_older ? newer : older, inertia += mass;
            enter_draw(winners, slots, batch, point, mass, seed);
        }
    }
    inertia = block_sum(inertia);
    if (threadIdx.x == 0) inertias[blockIdx.x] = inertia;
}
