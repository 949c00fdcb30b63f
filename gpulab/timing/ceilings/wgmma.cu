// Each warpgroup multiplies the same tiles in shared memory over and over, FLOPS_PER_STEP operations per thread and
// step. The widest instruction reads the least shared memory per operation, and one step is always queued behind the
// running one, so the tensor cores never wait.
#define WGMMA_N 256
#include "operands.cuh"
#include "shared_memory.cuh"
#include "tma.cuh"
#include "wgmma.cuh"

constexpr int LINE = 128, SLICE = 32;  // Bytes: a row of a tile, and the part of it that one instruction consumes.
constexpr int A_BYTES = 64 * LINE, WORDS = (A_BYTES + WGMMA_N * LINE) / 4;

template <bool HALF>
__device__ void multiply(int steps, float* sink) {
    constexpr int FLOPS_PER_WGMMA = 2 * 64 * WGMMA_N * (HALF ? 16 : 8) / 128;
    static_assert(FLOPS_PER_STEP % FLOPS_PER_WGMMA == 0, "A step is a whole number of instructions.");
    __shared__ __align__(1024) unsigned tiles[WORDS];
    for (int i = threadIdx.x; i < WORDS; i += blockDim.x) tiles[i] = random_operand<HALF>(i);
    fence_for_async_reads();
    __syncthreads();

    const unsigned a = shared_address(tiles), b = a + A_BYTES;
    unsigned a_registers[4];
    fill_operands<HALF>(a_registers, thread_index());
    WgmmaTile d = {};
    wgmma_pin(d);
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
        wgmma_begin();
#pragma unroll
        for (int i = 0; i < FLOPS_PER_STEP / FLOPS_PER_WGMMA; ++i) {
            const int k = i * SLICE % LINE;
            if constexpr (HALF) wgmma_f16<false, false>(d, wgmma_descriptor(a + k), wgmma_descriptor(b + k), true);
            else wgmma_tf32(d, a_registers, wgmma_descriptor(b + k), true);
        }
        wgmma_commit();
        wgmma_wait<1>();
    }
    wgmma_wait<0>();
    wgmma_pin(d);
    float total = 0;
#pragma unroll
    for (int i = 0; i < WGMMA_N / 2; ++i) total += d[i];
    sink[thread_index()] = total;
}

__global__ void rate_float16(int steps, float* sink) { multiply<true>(steps, sink); }

__global__ void rate_tf32(int steps, float* sink) { multiply<false>(steps, sink); }
