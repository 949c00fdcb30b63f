// A block does nothing for a fixed number of cycles. A grid that takes every thread slot of the GPU keeps the kernels
// of all streams waiting while the host queues them, so that they then run without launch gaps.
//
// Waiting for a flag from the host would be more exact, but deadlocks when the timed code synchronizes, compiles or
// loads a module. A fixed wait always ends.

__global__ void hold(long long cycles) {
    if (threadIdx.x == 0) {
        const long long start = clock64();
        while (clock64() - start < cycles) {
        }
    }
    __syncthreads();  // The other warps keep their slots, and draw no power.
}
