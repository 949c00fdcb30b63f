// A block adds up every gridDim-th piece of an array, and the blocks' totals meet in a tree. Each thread has several
// 16-byte loads in flight, which keeps DRAM busy; the additions hide behind the loads.
// Integers are added in 128 bits, which no array can overflow, and floats in double precision.
#include <cuda_fp16.h>

#include <type_traits>

#include "reduce.cuh"

template <int bytes, typename One, typename Two, typename Four, typename Eight>
using OfSize = std::conditional_t<bytes <= 2, std::conditional_t<bytes == 1, One, Two>,
                                  std::conditional_t<bytes == 4, Four, Eight>>;

#if KIND == 'f'
using Element = OfSize<BYTES, void, __half, float, double>;
using Subtotal = double;
using Total = double;
#else
using Signed = OfSize<BYTES, signed char, short, int, long long>;
using Element = std::conditional_t<KIND == 'i', Signed, std::make_unsigned_t<Signed>>;
// The narrowest type that holds one thread's share of a piece.
using Subtotal = OfSize<BYTES, int, int, long long, __int128>;
using Total = __int128;
#endif

constexpr int PER_LOAD = 16 / BYTES;
constexpr int PIECE = THREADS * LOADS;

__device__ Subtotal widen(Element element) {
#if KIND == 'b'
    return element != 0;
#elif KIND == 'f' && BYTES == 2
    return __half2float(element);
#else
    return element;
#endif
}

__device__ Subtotal add_up(uint4 loaded) {
    Element elements[PER_LOAD];
    memcpy(elements, &loaded, sizeof loaded);
    Subtotal subtotal = widen(elements[0]);
#pragma unroll
    for (int i = 1; i < PER_LOAD; ++i) subtotal += widen(elements[i]);
    return subtotal;
}

__device__ void finish(Total total, Reduction reduction) {
    reduce_grid(total, [](Total a, Total b) { return a + b; }, reduction);
}

__global__ void __launch_bounds__(THREADS) sum_dense(const void* data, size_t count, Reduction reduction) {
    // The elements before the first 16-byte boundary and after the last are read one by one.
    const auto* elements = static_cast<const Element*>(data);
    const size_t head = min(count, -reinterpret_cast<size_t>(data) % 16 / BYTES);
    const size_t loads = (count - head) / PER_LOAD, tail = head + loads * PER_LOAD;
    const auto* body = reinterpret_cast<const uint4*>(elements + head);

    Total total = 0;
    size_t first = size_t{blockIdx.x} * PIECE + threadIdx.x;
    for (; first + (LOADS - 1) * THREADS < loads; first += size_t{gridDim.x} * PIECE) {
        uint4 loaded[LOADS];
#pragma unroll
        for (int i = 0; i < LOADS; ++i) loaded[i] = __ldcs(body + first + i * THREADS);
        Subtotal subtotal = 0;
#pragma unroll
        for (int i = 0; i < LOADS; ++i) subtotal += add_up(loaded[i]);
        total += subtotal;
    }
    for (; first < loads; first += THREADS) total += add_up(__ldcs(body + first));
    if (blockIdx.x == 0) {
        if (threadIdx.x < head) total += widen(elements[threadIdx.x]);
        if (tail + threadIdx.x < count) total += widen(elements[tail + threadIdx.x]);
    }
    finish(total, reduction);
}

// Innermost first. Strides are bytes.
struct Axes {
    size_t count, lengths[MOST_AXES], strides[MOST_AXES];
};

__global__ void __launch_bounds__(THREADS) sum_strided(const void* data, size_t count, Axes axes, Reduction reduction) {
    Total total = 0;
    for (size_t index = size_t{blockIdx.x} * THREADS + threadIdx.x; index < count; index += gridDim.x * THREADS) {
        size_t rest = index, offset = 0, axis = 0;
        for (; axis + 1 < axes.count; ++axis) {
            offset += rest % axes.lengths[axis] * axes.strides[axis];
            rest /= axes.lengths[axis];
        }
        offset += rest * axes.strides[axis];
        total += widen(*reinterpret_cast<const Element*>(static_cast<const char*>(data) + offset));
    }
    finish(total, reduction);
}
