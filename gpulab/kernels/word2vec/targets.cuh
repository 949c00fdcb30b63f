// The output rows of a window's centre word and negatives, GROUP at a time. They stay in registers while all of the
// window's words train against them, so each is read once and written once.
#pragma once
#include "block_sums.cuh"

class Targets {
  public:
    // Lane k gives the group's word k. `has_centre` says that word 0 is the true one.
    __device__ Targets(const Matrix& outputs, unsigned word, bool has_centre, float alpha)
        : word(word), label(has_centre && threadIdx.x % 32 == 0), rate(word == NO_WORD ? 0 : alpha) {
#pragma unroll
        for (int k = 0; k < GROUP; ++k) rows[k] = loaded[k] = outputs.load(__shfl_sync(~0u, word, k));
    }

    // One step of logistic regression on `input`. Returns `sum` plus the step that the input should take.
    __device__ float4 train(float4 input, float4 sum, BlockSums& block_sums) {
        float products[GROUP];
#pragma unroll
        for (int k = 0; k < GROUP; ++k) products[k] = dot(input, rows[k]);
        const float step = rate * (label - __fdividef(1, 1 + __expf(-block_sums(products))));
#pragma unroll
        for (int k = 0; k < GROUP; ++k) {
            const float own = __shfl_sync(~0u, step, k);
            sum = plus_scaled(sum, own, rows[k]);
            rows[k] = plus_scaled(rows[k], own, input);
        }
        return sum;
    }

    __device__ void write(const Matrix& outputs) const {
#pragma unroll
        for (int k = 0; k < GROUP; ++k) outputs.add(__shfl_sync(~0u, word, k), rows[k] - loaded[k]);
    }

  private:
    unsigned word;
    float label, rate;
    float4 rows[GROUP], loaded[GROUP];
};
