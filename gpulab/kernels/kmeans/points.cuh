// How the kernels read the data. A few lanes share a row, and each takes four features at a time.
#pragma once
#include <cuda_fp16.h>

#include <type_traits>

// The upper half of a float.
struct BFloat16 {
    unsigned short bits;

    BFloat16() = default;
    __device__ BFloat16(float exact) : bits(__float_as_uint(exact) >> 16) {}
    __device__ operator float() const { return __uint_as_float(unsigned(bits) << 16); }
};

using Element = std::conditional_t<ELEMENT == 0, float, std::conditional_t<ELEMENT == 1, __half, BFloat16>>;

template <int SIZE, class Two, class Four, class Eight, class Other>
using BySize = std::conditional_t<SIZE == 2, Two,
                                  std::conditional_t<SIZE == 4, Four, std::conditional_t<SIZE == 8, Eight, Other>>>;

template <int SIZE>
using Word = BySize<SIZE, unsigned short, unsigned, uint2, uint4>;

__device__ inline float value_at(const Element* address) {
    const auto word = __ldg(reinterpret_cast<const Word<sizeof(Element)>*>(address));
    return reinterpret_cast<const Element&>(word);
}

// Four consecutive values of a row, with zeros past its end. Rows are aligned for loads of VECTOR values, which changes
// no result.
template <class T>
struct Quad {
    using Load = Word<VECTOR * sizeof(T)>;
    Load words[4 / VECTOR] = {};

    Quad() = default;

    __device__ Quad(const T* row, int feature, int features) {
#pragma unroll
        for (int i = 0; i < 4; i += VECTOR)
            if (feature + i < features) words[i / VECTOR] = *reinterpret_cast<const Load*>(row + feature + i);
    }

    __device__ float operator[](int i) const {
        T values[4];
        memcpy(values, words, sizeof values);
        return values[i];
    }
};

// Rounding leaves the lengths of two unit vectors up to this far apart, squared.
constexpr float LENGTH_ERROR = 0x1p-44f;

// Takes that part out of the squared distance between x and c, where it would drown a tiny angle. `along` is (x - c).c.
__device__ inline float across(float squares, float along) {
    const float lengthwise = fmaf(0.5f, squares, along);
    return fmaxf(fmaf(-lengthwise, lengthwise, squares), 0);
}

// A point is its row times its `stretch`. An FMA takes that product without rounding it, so the point's direction is
// exact.
struct Points {
    const Element* data;
    const float* weights;    // null where all are 1
    const float* stretches;  // for the cosine, 1 / each row's length; otherwise null
    long long pitch;
    int count, features;

    __device__ const Element* row(int point) const { return data + point * pitch; }
    __device__ float weight(int point) const { return weights ? weights[point] : 1.f; }
    __device__ float stretch(int point) const { return stretches ? stretches[point] : 1.f; }
};

// Neighbouring lanes that share a row: the fewest, up to a warp, that take it in one go of AT_ONCE quads each.
struct LaneGroup {
    static constexpr int AT_ONCE = 4;
    int size = 1, lane;

    __device__ explicit LaneGroup(int features) {
        // Up to four lanes come sooner, so that a load uses whole sectors.
        while (size < 32 && 4 * size * (size < 4 ? 1 : AT_ONCE) < features) size *= 2;
        lane = threadIdx.x & size - 1;
    }

    __device__ static LaneGroup warp() { return LaneGroup(32 * 4 * AT_ONCE); }

    // Call with the whole warp.
    template <class T>
    __device__ T sum(T value) const {
        for (int distance = size / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
        return value;
    }

    // Calls visit(feature, quad of a, quad of b) for this lane's share of two rows, and perhaps for zeros beyond. The
    // loads come first, as the compiler would not move them past a store.
    template <class A, class B, class Visit>
    __device__ void for_each_quad(const A* a, const B* b, int features, int end, Visit visit) const {
#pragma unroll 1
        for (int lowest = 4 * lane; lowest < end; lowest += 4 * AT_ONCE * size) {
            Quad<A> of_a[AT_ONCE];
            Quad<B> of_b[AT_ONCE];
#pragma unroll
            for (int i = 0, feature = lowest; i < AT_ONCE; ++i, feature += 4 * size)
                of_a[i] = Quad<A>(a, feature, features), of_b[i] = Quad<B>(b, feature, features);
#pragma unroll
            for (int i = 0, feature = lowest; i < AT_ONCE; ++i, feature += 4 * size)
                if (feature < end) visit(feature, of_a[i], of_b[i]);
        }
    }

    // From differences, which lose nothing to an offset that the two rows share. Call with the whole warp.
    template <class T>
    __device__ float squared_distance(Points points, int point, const T* other, float other_stretch = 1) const {
        const float stretch = points.stretch(point);
        float totals[2] = {}, along = 0;
        for_each_quad(points.row(point), other, points.features, points.features, [&](int, auto x, auto c) {
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                const float difference = fmaf(x[i], stretch, -(c[i] * other_stretch));
                totals[i % 2] = fmaf(difference, difference, totals[i % 2]);
                along = fmaf(difference, c[i], along);
            }
        });
        const float squares = sum(totals[0] + totals[1]);
        return points.stretches ? across(squares, sum(along * other_stretch)) : squares;
    }
};
