// What a fit learns of the data before it starts. Each pass is bound by memory, and adds up in a fixed order.
#include "passes.cuh"
#include "summary.cuh"

// For the cosine. `unusable` gets the first row whose length float32 cannot invert. NaN and infinity are left for the
// summary to find.
__global__ void __launch_bounds__(THREADS) invert_lengths(Points points, float* stretches, unsigned* unusable) {
    for_each_point(points, [&](int point, LaneGroup group, bool wanted) {
        const Element* row = points.row(point);
        double squares = 0;
        group.for_each_quad(row, row, points.features, points.features, [&](int, auto x, auto) {
#pragma unroll
            for (int i = 0; i < 4; ++i) squares = fma(double(x[i]), double(x[i]), squares);
        });
        squares = group.sum(squares);
        if (!wanted || group.lane) return;
        stretches[point] = isfinite(squares) ? rsqrt(squares) : 1;
        if (isfinite(squares) && (squares < 1e-74 || squares > 1e74)) atomicMin(unusable, point);
    });
}

// The value of this rank among those of the block's first `count` threads. Call with the whole block.
__device__ inline float ranked(float own, int count, int rank) {
    __shared__ float values[THREADS], found;
    __syncthreads();
    values[threadIdx.x] = own = isnan(own) ? infinity() : own;
    __syncthreads();
    int below = 0;
    for (int i = 0; i < count; ++i) below += values[i] < own || (values[i] == own && i < threadIdx.x);
    if (threadIdx.x < count && below == rank) found = own;
    __syncthreads();
    return found;
}

// One block samples one feature. The origin is its median, which outliers do not drag away, rounded to about half of
// its spread. So it is 0 for centred data, and whole numbers or 16-bit values usually lose no bits when it is taken
// off.
__global__ void __launch_bounds__(THREADS) sample_features(Points points, float* origin, Summary* whole) {
    const int count = min(points.count, THREADS - 1);
    const int point = min(int(threadIdx.x), count - 1) * (points.count - 1ll) / max(count - 1, 1);
    const float value = value_at(points.row(point) + blockIdx.x) * points.stretch(point);
    const float middle = ranked(value, count, count / 2), spread = ranked(fabsf(value - middle), count, count / 2);
    const int nonzero = __syncthreads_count(threadIdx.x < count && value != 0);
    const float small = ranked(value == 0 ? infinity() : fabsf(value), count, nonzero / 10);
    if (threadIdx.x) return;
    const double grid = ldexp(1., ilogbf(spread));
    origin[blockIdx.x] = spread > 0 && isfinite(spread) ? rint(middle / grid) * grid : middle;
    whole[blockIdx.x] = {origin[blockIdx.x], small};
}

struct Part {
    double mass, sum, squares, radius;
};

// A thread summarizes four features over every `slices`th point. NaN and infinity end up in `sum`.
__global__ void __launch_bounds__(THREADS, 2)
    summarize_slices(Points points, const float* origin, int slices, Part* parts) {
    constexpr int AT_ONCE = 32 / sizeof(Element);
    const int thread = blockIdx.x * THREADS + threadIdx.x, quads = ceil_div(points.features, 4);
    const int feature = thread % quads * 4, slice = thread / quads;
    if (slice >= slices) return;
    const Quad<float> centre(origin, feature, points.features);
    Part own[4] = {};
    float radius[4] = {};
    for (int first = slice; first < points.count; first += AT_ONCE * slices) {
        Quad<Element> x[AT_ONCE];
#pragma unroll
        for (int i = 0, point = first; i < AT_ONCE; ++i, point += slices)
            x[i] = Quad<Element>(points.row(point), feature, point < points.count ? points.features : 0);
        float mass[4] = {}, sum[4] = {}, squares[4] = {};
#pragma unroll
        for (int i = 0, point = first; i < AT_ONCE; ++i, point += slices) {
            if (point >= points.count) break;
            const float stretch = points.stretch(point), weight = points.weight(point);
#pragma unroll
            for (int j = 0; j < 4; ++j) {
                const float value = x[i][j] * stretch, offset = value - centre[j];
                mass[j] += weight * fabsf(value), sum[j] += offset, squares[j] += offset * offset;
                radius[j] = fmaxf(radius[j], fabsf(offset));
            }
        }
#pragma unroll
        for (int j = 0; j < 4; ++j)
            own[j] = {own[j].mass + mass[j], own[j].sum + sum[j], own[j].squares + squares[j], radius[j]};
    }
#pragma unroll
    for (int j = 0; j < 4; ++j)
        if (feature + j < points.features) parts[(feature + j) * slices + slice] = own[j];
}

// One block combines the slices of one feature, and looks at that feature of the `given` centres.
__global__ void __launch_bounds__(THREADS)
    summarize_features(const Part* parts, int slices, const float* centres, int given, Summary* whole) {
    const auto greater = [](double a, double b) { return fmax(a, b); };
    Summary& summary = whole[blockIdx.x];
    double reach = 0;
#pragma unroll 4
    for (int centre = threadIdx.x; centre < given; centre += THREADS)
        reach = fmax(reach, fabs(centres[size_t(centre) * gridDim.x + blockIdx.x] - summary.origin));
    reach = reduce_block(reach, greater);
    Part own = {};
#pragma unroll 4
    for (int slice = threadIdx.x; slice < slices; slice += THREADS) {
        const Part part = parts[blockIdx.x * slices + slice];
        own = {own.mass + part.mass, own.sum + part.sum, own.squares + part.squares, fmax(own.radius, part.radius)};
    }
    own = {block_sum(own.mass), block_sum(own.sum), block_sum(own.squares), reduce_block(own.radius, greater)};
    if (threadIdx.x == 0) summary = {summary.origin, summary.small, own.mass, own.sum, own.squares, own.radius, reach};
}
