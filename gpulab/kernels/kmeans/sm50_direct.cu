// One block measures POINTS points against every centre in float32. It needs no copy of the data and no recheck, which
// suits few features, and GPUs without tensor cores.
#include "differences.cuh"

constexpr int TILE = 16;

// A tie goes to the lower index.
__global__ void __launch_bounds__(THREADS)
    label_points(Points points, const float* centres, int clusters, Label* labels, const Progress* progress) {
    if (progress->stop) return;
    const int first = blockIdx.x * POINTS;
    float sums[EACH][TILE], least[EACH];
    int label[EACH] = {};
#pragma unroll
    for (float& distance : least) distance = infinity();
    for (int base = 0; base < clusters; base += TILE) {
        squared_distances(sums, points, first, centres + size_t(base) * points.features, clusters - base, base > 0);
#pragma unroll
        for (int i = 0; i < EACH; ++i)
#pragma unroll
            for (int j = 0; j < TILE; ++j)
                if (sums[i][j] < least[i]) least[i] = sums[i][j], label[i] = base + j;
    }
#pragma unroll
    for (int i = 0; i < EACH; ++i)
        if (own_point(first, i) < points.count) labels[own_point(first, i)] = label[i];
}

// Each distance, or else its square, is multiplied by `unit`.
__global__ void __launch_bounds__(THREADS)
    all_distances(Points points, const float* centres, int clusters, bool squared, float unit, float* out) {
    const int first = blockIdx.x * POINTS;
    float sums[EACH][TILE];
    for (int base = 0; base < clusters; base += TILE) {
        squared_distances(sums, points, first, centres + size_t(base) * points.features, clusters - base, base > 0);
#pragma unroll
        for (int i = 0; i < EACH; ++i)
#pragma unroll
            for (int j = 0; j < TILE; ++j)
                if (own_point(first, i) < points.count && base + j < clusters)
                    out[size_t(own_point(first, i)) * clusters + base + j] =
                        unit * (squared ? sums[i][j] : sqrtf(sums[i][j]));
    }
}
