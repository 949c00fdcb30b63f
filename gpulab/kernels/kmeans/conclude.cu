// One block turns the features' summaries into the scales of the screen and of the sums, so that the first labelling
// need not wait for the host. It stops the fit if the data cannot be clustered.
#include "screen.cuh"
#include "summary.cuh"

constexpr int THREADS = 256;
constexpr double UNIT_SCALE = 0x1p13;  // for stretched rows, which stay within 3 of the origin

struct Conclusion {
    double variance;        // the mean over the features
    double rounding_error;  // the most squared distance by which rounding can move a centre off its points
    int digits;             // of the sums, or 0 for data that cannot be clustered
};

// Call its functions with the whole block.
struct Features {
    const Summary* summaries;
    int count;

    template <class Value, class Combine>
    __device__ double reduce(Value value, double own, Combine combine) const {
        for (int i = threadIdx.x; i < count; i += THREADS) own = combine(own, value(summaries[i]));
        return reduce_block(own, combine);
    }

    template <class Value>
    __device__ double sum(Value value) const {
        return reduce(value, 0, [](double a, double b) { return a + b; });
    }

    template <class Value>
    __device__ double most(Value value) const {
        return reduce(value, -infinity(), [](double a, double b) { return fmax(a, b); });
    }
};

__device__ inline double square(double value) { return value * value; }

// The power of two that takes a value to just under 2^bits, as far as float32 holds it.
__device__ inline double scale_to(int bits, double value) {
    return ldexp(1., min(bits - (value > 0 ? ilogb(value) + 1 : 0), 126));
}

// The weights add up to `total`, and the `lightest` is the least above 0. `sphere` is the scale of unit vectors that
// were centred, and otherwise 0. `rounding` is the screen's.
__global__ void __launch_bounds__(THREADS)
    conclude(const Summary* summaries, int features, int count, double total, double lightest, bool stretched,
             double sphere, double most_value, double least_spread, float* scales, float* rounding,
             Conclusion* conclusion, Progress* progress) {
    const Features all = {summaries, features};
    const double radius = all.most([](Summary s) { return s.radius; });
    const double largest = all.most([](Summary s) { return isfinite(s.sum) ? fabs(s.origin) : infinity(); });
    const bool usable = fmax(radius, largest) <= most_value && (radius == 0 || radius >= least_spread);
    if (threadIdx.x == 0) *progress = {usable ? RUNNING : REFUSED}, *conclusion = {};
    if (!usable) return;

    // The sums have room for all the points, and digits enough for a small value of the lightest one.
    for (int i = threadIdx.x; i <= features; i += THREADS)
        scales[i] = scale_to(61, i < features ? summaries[i].mass : total);
    const auto step = [&](Summary s) { return s.mass > 0 ? 1 / (scale_to(61, s.mass) * lightest) : 0; };
    const double smallest = -all.most([](Summary s) { return -s.small; });  // for a feature sampled as all zeros
    const double coarsest = fmax(all.most([&](Summary s) { return step(s) / (isinf(s.small) ? smallest : s.small); }),
                                 1 / (scale_to(61, total) * lightest));
    int digits = 1;
    double finest = 1;
    for (; coarsest * finest > 0x1p-24; finest /= DIGIT_BASE) ++digits;
    const double steps = all.sum([&](Summary s) { return square(step(s) * finest); });

    // Rounding leaves a point `off` the sphere. A mean also lies inside it, by at most its points' variance.
    double off = stretched ? sqrtf(LENGTH_ERROR) : 0, inside = 0;
    if (sphere) {
        const double length = sqrt(all.sum([](Summary s) { return square(fabs(s.origin) + s.radius); }));
        off = sqrtf(LENGTH_ERROR) * fmin(length, 2 * sphere) + 0x1p-48 * sphere;
        inside = fmin(all.sum([](Summary s) { return square(s.radius); }) / sphere, sphere) + off;
    }
    const double reach = fmax(radius + inside, all.most([](Summary s) { return s.reach; }));
    const double scale = stretched ? UNIT_SCALE : scale_to(15, reach);
    const double usual_norm = all.sum([&](Summary s) { return s.squares / count; }) * square(scale);
    const double variance = all.sum([&](Summary s) { return fmax(s.squares / count - square(s.sum / count), 0.); });
    if (threadIdx.x) return;
    *conclusion = {variance / features, steps + square(off), digits};
    rounding[0] = rounding[1] = rounding[2] = 0, rounding[3] = scale, rounding[4] = usual_norm;
}
