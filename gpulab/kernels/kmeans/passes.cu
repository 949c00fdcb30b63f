// Passes over the data that are no part of an iteration. Each is bound by memory, and adds up in a fixed order.
#include "passes.cuh"
#include "screen.cuh"

__global__ void __launch_bounds__(THREADS) copy_points(Points points, Screen screen, const Progress* progress) {
    if (progress->stop) return;
    const float scale = screen.scale();
    float worst = 0;
    for_each_point(points, [&](int point, LaneGroup group, bool) {
        __half* copy = screen.points + size_t(point) * screen.pitch;
        const Rounding row =
            screen.round_row(points.row(point), points.features, points.stretch(point), scale, copy, group);
        if (group.lane == 0) screen.point_norms[point] = row.exact;
        worst = fmaxf(worst, row.relative);
    });
    worst = reduce_block(worst, [](float a, float b) { return fmaxf(a, b); });
    if (threadIdx.x == 0) screen.note_rounding(0, worst);
}

// Each block's weighted sum of its points' squared distances to their centres. Unless `farthest` is null, it gets the
// farthest point with any weight from each of `slots` shares of the points.
__global__ void __launch_bounds__(THREADS) own_distances(Points points, const float* centres, const Label* labels,
                                                         unsigned long long* farthest, int slots, double* inertias) {
    double inertia = 0;
    for_each_point(points, [&](int point, LaneGroup group, bool wanted) {
        const float distance = group.squared_distance(points, point, centres + size_t(labels[point]) * points.features);
        const float weight = points.weight(point);
        if (!wanted || group.lane) return;
        inertia += double(weight) * distance;
        if (farthest && weight > 0) compete(farthest + point % slots, __float_as_uint(distance), point);
    });
    inertia = block_sum(inertia);
    if (threadIdx.x == 0) inertias[blockIdx.x] = inertia;
}

// One block looks after one centre. The empty ones share out the slots, and each moves to the farthest point of its
// own, if that lies beyond the squared distance `least`. The fit then goes on.
__global__ void __launch_bounds__(THREADS)
    refill(Points points, const unsigned long long* farthest, int slots, double least, const float* shifts,
           float* centres, Progress* progress) {
    if (shifts[blockIdx.x] != EMPTY) return;
    int before = 0, all = 0;
    for (int centre = threadIdx.x; centre < gridDim.x; centre += THREADS)
        if (shifts[centre] == EMPTY) before += centre < blockIdx.x, ++all;
    const unsigned long long winner = winner_of(farthest, slots, block_sum(before), block_sum(all));
    if (__uint_as_float(winner >> 32) <= least) return;
    copy_point(points, unsigned(winner), centres + size_t(blockIdx.x) * points.features);
    if (threadIdx.x == 0) progress->stop = RUNNING;
}
