// A warp multiplies fragments that never leave its registers, FLOPS_PER_STEP operations per thread and step.
// Eight independent accumulators cover the tensor cores' latency.
#include "mma.cuh"
#include "operands.cuh"

constexpr int TILES = 8;

template <bool HALF>
__device__ void multiply(int steps, float* sink) {
    constexpr int FLOPS_PER_MMA = 2 * 16 * 8 * (HALF ? 16 : 8) / 32;
    static_assert(FLOPS_PER_STEP % (TILES * FLOPS_PER_MMA) == 0, "A step is a whole number of products on every tile.");
    unsigned a[4], b[2 * TILES];
    fill_operands<HALF>(a, thread_index());
    fill_operands<HALF>(b, ~thread_index());
    float d[TILES][4] = {};
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
#pragma unroll
        for (int i = 0; i < FLOPS_PER_STEP / FLOPS_PER_MMA; ++i) {
            const int tile = i % TILES;
            if constexpr (HALF) mma_f16(d[tile], a, b[2 * tile], b[2 * tile + 1]);
            else mma_tf32(d[tile], a, b[2 * tile], b[2 * tile + 1]);
        }
    }
    float total = 0;
#pragma unroll
    for (const auto& tile : d) total += tile[0] + tile[1] + tile[2] + tile[3];
    sink[thread_index()] = total;
}

__global__ void rate_float16(int steps, float* sink) { multiply<true>(steps, sink); }

__global__ void rate_tf32(int steps, float* sink) { multiply<false>(steps, sink); }
