// A thread does FLOPS_PER_STEP operations per step, as fused multiply-adds on registers alone. Independent chains
// cover the pipeline's latency, and a long unrolled body makes the loop's own instructions negligible.
#include "random.cuh"

constexpr int CHAINS = 8;
static_assert(FLOPS_PER_STEP % (2 * CHAINS) == 0, "A step is a whole number of multiply-adds on every chain.");

template <typename T>
__device__ void multiply_add(int steps, float* sink) {
    // A factor near -1 keeps every bit of the values changing, and keeps them bounded.
    const T factor = T(1e-6f) * fabsf(random_float(thread_index())) - 1, term = random_float(~thread_index());
    T chains[CHAINS];
#pragma unroll
    for (int c = 0; c < CHAINS; ++c) chains[c] = random_float(thread_index() * CHAINS + c);
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
#pragma unroll
        for (int i = 0; i < FLOPS_PER_STEP / 2; ++i) chains[i % CHAINS] = fma(chains[i % CHAINS], factor, term);
    }
    T total = 0;
#pragma unroll
    for (int c = 0; c < CHAINS; ++c) total += chains[c];
    sink[thread_index()] = total;
}

__global__ void rate_float32(int steps, float* sink) { multiply_add<float>(steps, sink); }

__global__ void rate_float64(int steps, float* sink) { multiply_add<double>(steps, sink); }
