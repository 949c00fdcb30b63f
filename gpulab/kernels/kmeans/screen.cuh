// The float16 copies on which tensor cores screen the centres, and how far the screen can be trusted.
//
// With x and c centred and scaled, the nearest centre has the least score |c|^2 / 2 - x.c. The screen takes that of the
// copies, x + dx and c + dc, which is off by dc.(c - x) - dx.c and by its own arithmetic. `ErrorBound` covers both.
#pragma once
#include "common.cuh"

constexpr int NEAR_TIE = -1;        // the label of a point that the screen leaves to the recheck
constexpr float NO_CENTRE = 1e30f;  // the norm of the rows that pad the centres to whole tiles

// The squared norms of a row and of its copy, and the length of their difference as a share of the row's.
struct Rounding {
    float exact, rounded, relative;
};

struct Screen {
    __half *points, *centres;           // rows of `pitch` values; the centres are negated, and ordered by `row_of`
    float *point_norms, *centre_norms;  // squared: of the points, and of the centres' copies
    // The largest |rounded - exact| / |exact| of a point, then of a centre. Then 1 if the centres' norms are over half
    // of the points' usual one, as where the points form tight groups. Then the scale, and that usual norm.
    float* rounding;
    unsigned* shortlists;  // four to a point, written for near ties only
    const float* origin;
    int pitch, columns, padded;

    __device__ float scale() const { return rounding[3]; }
    __device__ float usual_norm() const { return rounding[4]; }

    // Of each 8 products, a lane gets two. This order hands it `columns` consecutive centres from each group.
    __device__ int row_of(int centre) const {
        const int inside = centre % (4 * columns), lane = inside / columns, column = inside % columns;
        return centre - inside + column / 2 * 8 + lane * 2 + column % 2;
    }

    // Writes the copy of a stretched row, times `factor`, which is the scale or its negative. Call with the whole warp.
    template <class T>
    __device__ Rounding round_row(const T* row, int features, float stretch, float factor, __half* copy,
                                  LaneGroup group) const {
        float squares = 0, copied = 0, residuals = 0;
        group.for_each_quad(row, origin, features, pitch, [&](int feature, auto x, auto middle) {
            float exact[4];
#pragma unroll
            for (int i = 0; i < 4; ++i) exact[i] = fmaf(x[i], stretch, -middle[i]) * factor;
            const __half2 low = __floats2half2_rn(exact[0], exact[1]), high = __floats2half2_rn(exact[2], exact[3]);
            const float rounded[4] = {__low2float(low), __high2float(low), __low2float(high), __high2float(high)};
            *reinterpret_cast<uint2*>(copy + feature) = {reinterpret_cast<const unsigned&>(low),
                                                         reinterpret_cast<const unsigned&>(high)};
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                // What subnormal numbers lose is in the absolute error.
                const float residual = fabsf(exact[i]) < 0x1p-14f ? 0.f : exact[i] - rounded[i];
                squares = fmaf(exact[i], exact[i], squares), residuals = fmaf(residual, residual, residuals);
                copied = fmaf(rounded[i], rounded[i], copied);
            }
        });
        squares = group.sum(squares), residuals = group.sum(residuals);
        return {squares, group.sum(copied), residuals > 0 ? sqrtf(residuals / squares) : 0.f};
    }

    // Call with one warp, as for `pad`.
    __device__ void copy_centre(const float* all, int centre, int features) const {
        __half* copy = centres + size_t(row_of(centre)) * pitch;
        const Rounding row =
            round_row(all + size_t(centre) * features, features, 1.f, -scale(), copy, LaneGroup::warp());
        if (threadIdx.x % 32 == 0) centre_norms[centre] = row.rounded, note_rounding(1, row.relative);
    }

    __device__ void pad(int centre) const {
        uint4* copy = reinterpret_cast<uint4*>(centres + size_t(row_of(centre)) * pitch);
        for (int chunk = threadIdx.x % 32; chunk < pitch / 8; chunk += 32) copy[chunk] = {};
        centre_norms[centre] = NO_CENTRE;
    }

    // A score's arithmetic is off by at most  summing_error x size + subnormal_error,  where `size` bounds the running
    // sum and |x| |c|. A tensor core truncates 16 products and that sum to 24 bits or more, which costs under 2^-19 of
    // it. The last four parts cover the float32 arithmetic around it, and the products of two roundings.
    __device__ float summing_error() const { return (ceil_div(pitch, 32) + 4) * 0x1p-18f; }
    // Half of the constant part covers LENGTH_ERROR at the cosine's scale.
    __device__ float subnormal_error() const { return 0x1p-17f + pitch * 0x1p-27f; }

    // Floats that are not negative compare as their bits do.
    __device__ void note_rounding(int which, float value) const {
        if (value > rounding[which]) atomicMax(reinterpret_cast<int*>(rounding + which), __float_as_int(value));
    }
};

// Each score is lowered by a share of its centre's own norm, so that a distant centre does not blur the others. In
// tight groups that share would be most of the bound, so there it is smaller. Any share gives a true bound.
struct ErrorBound {
    float of_point, of_centre, lowering, summing, subnormal;

    __device__ explicit ErrorBound(const Screen& screen)
        : of_point(1.01f * screen.rounding[0] + 0x1p-23f), of_centre(1.01f * screen.rounding[1] + 0x1p-23f),
          lowering((of_point + of_centre) * (screen.rounding[2] ? 0.125f : 1)), summing(screen.summing_error()),
          subnormal(screen.subnormal_error()) {}

    // A score is  share |c|^2 + lift - x.c,  and so is positive. Its running sum stays under a size of
    // |c|^2 / 2 + lift + |x - c|^2 / 4.
    __device__ float share() const { return 0.5f - (lowering + summing / 2); }
    __device__ static float lift(float x_norm) { return fmaf(0.625f, x_norm, 0x1p-10f); }

    __device__ static float root(float value) {
        asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(value));
        return value;
    }

    struct Limit {
        float score, reach;
    };

    // The most that a centre c can score, if it is as near to x as some centre b. The arguments are b's score
    // and the two squared norms. Both centres then lie within `reach` of x, so dc.(c - x) is at most |dc| reach.
    __device__ Limit limit(float score, float b_norm, float x_norm) const {
        const float both = of_point + of_centre, half_over = __fdividef(0.5f, lowering), b = root(b_norm),
                    x = root(x_norm);
        const float base = score + (lowering + summing) * b_norm + 2 * (summing * lift(x_norm) + subnormal);
        const float slack = (both + summing) * (4 * b_norm + x_norm);
        const float squared = fmaxf(x_norm + 2 * (base - lift(x_norm)) + slack, 0), reach = root(squared);
        const float dx = of_point * x, slope = of_centre * reach;
        // dx.c is at most |dx| |c|, which suits centres near the origin. The worst |c| is a parabola's vertex.
        const float by_length = (slope + dx) * (b + (slope + dx) * half_over / 2);
        // But for dx.x, which all scores share, it is also at most |dx| reach. That suits tight groups far out.
        const float c = fmaxf(x - reach, slope * half_over);
        const float by_reach = slope * (b + c) + 2 * dx * reach - lowering * c * c;
        return {base + summing / 2 * squared + fminf(by_length, by_reach), reach};
    }

    // The least distance from x to a centre of this score or more. As |c| is at most |x| + |x - c|, a score is off by
    // under 1.5 x the relative errors x (|x|^2 + |x - c|^2). What is taken off beyond that covers the recheck's own
    // rounding, so that a point with a lead gets the same label whether it is screened or not.
    __device__ float least_distance(float score, float x_norm) const {
        const float kept = 1 - 4 * (of_point + of_centre + summing);
        return root(kept * fmaxf(fmaf(kept, x_norm, 2 * (score - lift(x_norm)) - 4 * subnormal), 0)) - 0x1p-8f;
    }
};

// The centres of one lane that may be a point's nearest: those in some columns of one group, two groups or all.
// Groups are named modulo a period, which is short where two names share the bits.
struct Shortlist {
    static constexpr int SHORT = 128, LONG = SHORT * SHORT, ALL_GROUPS = 3;
    unsigned bits;

    __device__ static Shortlist of(unsigned columns, int first, int second, int groups) {
        const int names = groups == 2 ? first & SHORT - 1 | second * SHORT : first;
        return {columns | (names & LONG - 1) << 16 | unsigned(groups) << 30};
    }

    __device__ unsigned columns() const { return bits & 0xffff; }
    __device__ int groups() const { return bits >> 30; }
    __device__ int period() const { return groups() == 2 ? SHORT : LONG; }
    __device__ int first() const { return bits >> 16 & period() - 1; }
    __device__ int second() const { return bits >> 23 & SHORT - 1; }
};
