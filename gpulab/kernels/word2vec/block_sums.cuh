// Several sums over a block for little more than the price of one.
#pragma once
#include "rows.cuh"

// Lane k of the warp gets the sum of everyone's values[k]. At each stage two lanes swap half of their values and
// keep the other half, so six sums take 8 shuffles rather than 30.
template <int COUNT, int DISTANCE = 1>
__device__ inline float warp_sums(const float (&values)[COUNT]) {
    if constexpr (DISTANCE == 32) {
        return values[0];
    } else {
        const bool odd = threadIdx.x & DISTANCE;
        float halved[(COUNT + 1) / 2];
#pragma unroll
        for (int k = 0; k < COUNT; k += 2) {
            const float first = values[k], second = values[k + 1 < COUNT ? k + 1 : k];
            halved[k / 2] = (odd ? second : first) + __shfl_xor_sync(~0u, odd ? first : second, DISTANCE);
        }
        return warp_sums<(COUNT + 1) / 2, 2 * DISTANCE>(halved);
    }
}

// The same over all warps, with the result in lane k of each.
class BlockSums {
  public:
    template <int COUNT>
    __device__ float operator()(const float (&values)[COUNT]) {
        static_assert(COUNT <= MOST);
        float sum = warp_sums(values);
        if constexpr (WARPS > 1) {
            // Two buffers in turn need one barrier a call: nobody can be two calls ahead of a reader.
            __shared__ float partial[2][WARPS][MOST];
            const int lane = threadIdx.x % 32;
            turn ^= 1;
            if (lane < MOST) partial[turn][threadIdx.x / 32][lane] = sum;
            __syncthreads();
            sum = 0;
#pragma unroll
            for (int warp = 0; warp < WARPS; ++warp) sum += partial[turn][warp][lane % MOST];
        }
        return sum;
    }

  private:
    static constexpr int MOST = 8;
    int turn = 0;
};
