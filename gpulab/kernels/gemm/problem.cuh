// Every GEMM kernel computes out[x][y] = alpha * sum over k of X[x][k] Y[y][k] + beta * out[x][y].
// The host chooses which of A and B plays X. FLOAT32 and BFLOAT16 pick the element type, and otherwise it is float16.
// With BATCHED there is a batch of such products, whose tiles are numbered one matrix after another.
#pragma once
#include "divisor.cuh"
#include "rounding.cuh"

#if BFLOAT16
#include <cuda_bf16.h>
using Element = __nv_bfloat16;
#else
#include <cuda_fp16.h>
#if FLOAT32
using Element = float;
#else
using Element = __half;
#endif
#endif

// Two sums, rounded to 16 bits each, in one word.
__device__ inline unsigned rounded_pair(float first, float second) {
#if BFLOAT16
    const auto pair = __floats2bfloat162_rn(first, second);
#else
    const auto pair = __floats2half2_rn(first, second);
#endif
    return reinterpret_cast<const unsigned&>(pair);
}

// Two neighbours, which one instruction stores.
template <class T>
struct alignas(2 * sizeof(T)) Pair {
    T first, second;
};

constexpr int BATCH_AXES = 6;

// Where a batch's matrices start. The fastest axis comes first, and a broadcast one has a stride of 0.
struct Stack {
    unsigned extents[BATCH_AXES];
    long long strides[BATCH_AXES];

    __device__ long long offset(unsigned matrix) const {
        long long sum = 0;
#pragma unroll
        for (int axis = 0; axis < (BATCHED ? BATCH_AXES : 0); ++axis) {
            if (extents[axis] == 1) break;
            sum += matrix % extents[axis] * strides[axis], matrix /= extents[axis];
        }
        return sum;
    }
};

// Splits the number of a piece of work, of which each matrix has `each`.
template <class Number>
struct InBatch {
    unsigned matrix;
    Number piece;
    __device__ InBatch(Number number, Number each)
        : matrix(BATCHED ? number / each : 0), piece(number - matrix * each) {}
    __device__ InBatch(Number number, Divisor each)
        : matrix(BATCHED ? number / each : 0), piece(number - matrix * each.value) {}
};

// Strides count elements.
struct Operand {
    const Element* data;
    long long row_stride, k_stride;
    int rows, depth;
    Stack stack;

    __device__ Operand matrix(unsigned number) const {
        Operand one = *this;
        one.data += stack.offset(number);
        return one;
    }
};

struct Output {
    Element* data;
    float* partials;  // where K is cut into slices: one float32 matrix per slice, for reduce.cu to add up
    long long x_stride, y_stride;
    int xs, ys;
    float alpha, beta;
    int along_y;               // whether y is the index that runs along memory
    Operand whole_x, whole_y;  // as the caller gave them, not packed or split: for overflow.cuh
    Stack stack;
    int matrices, slices;

    __device__ Output matrix(unsigned number) const {
        Output one = *this;
        one.data += stack.offset(number);
        if (BATCHED && partials) one.partials += (long long)number * slices * xs * ys;
        one.whole_x = whole_x.matrix(number), one.whole_y = whole_y.matrix(number);
        return one;
    }

    __device__ Element* at(int x, int y) const { return data + x * x_stride + y * y_stride; }

    __device__ float* partial(int x, int y, int slice) const {
        return partials + slice * (long long)xs * ys + (along_y ? (long long)x * ys + y : (long long)y * xs + x);
    }

    __device__ bool holds(int x, int y) const { return x < xs && y < ys; }

    // With beta = 0 the old value is not read, so a NaN there does no harm.
    __device__ float blend(int x, int y, float sum) const {
        return beta != 0 && holds(x, y) ? fmaf(alpha, sum, beta * float(*at(x, y))) : alpha * sum;
    }

    __device__ void store(int x, int y, float sum, int slice) const {
        if (!holds(x, y)) return;
        if (partials) *partial(x, y, slice) = sum;
        else *at(x, y) = Element(blend(x, y, sum));
    }

    // One lane's share of the 16 x 8 tensor-core outputs that start at (x, y).
    __device__ void store_fragment(int x, int y, float4 sums, int slice) const {
        const int lane = threadIdx.x % 32;
        x += lane / 4, y += lane % 4 * 2;
        if (partials) return put(partial(x, y, slice), along_y ? ys : 1, along_y ? 1 : xs, x, y, sums);
        if (beta == 0) sums = {alpha * sums.x, alpha * sums.y, alpha * sums.z, alpha * sums.w};
        else
            sums = {blend(x, y, sums.x), blend(x, y + 1, sums.y), blend(x + 8, y, sums.z), blend(x + 8, y + 1, sums.w)};
        put(at(x, y), x_stride, y_stride, x, y, sums);
    }

    template <class T>
    __device__ void put(T* first, long long down, long long across, int x, int y, float4 values) const {
        if (across == 1 && (size_t(first) | down * sizeof(T)) % sizeof(Pair<T>) == 0 && holds(x + 8, y + 1)) {
            *reinterpret_cast<Pair<T>*>(first) = {T(values.x), T(values.y)};
            *reinterpret_cast<Pair<T>*>(first + 8 * down) = {T(values.z), T(values.w)};
            return;
        }
        if (holds(x, y)) first[0] = T(values.x);
        if (holds(x, y + 1)) first[across] = T(values.y);
        if (holds(x + 8, y)) first[8 * down] = T(values.z);
        if (holds(x + 8, y + 1)) first[8 * down + across] = T(values.w);
    }
};

// The steps that one part of K takes.
struct Share {
    int first, count;
};

// Each part takes `each` steps, and the first `longer` ones another.
struct Split {
    int each, longer;

    __device__ static Split evenly(int steps, int parts) { return {steps / parts, steps % parts}; }

    __device__ Share share(int part) const {
        const int count = each + (part < longer);
        return {part * each + min(part, longer), count};
    }
};
