// A block does nothing for a fixed number of cycles. A grid that takes every thread slot of the GPU keeps the kernels
// of all streams waiting while the host queues them, so that they then run without launch gaps.
//
// Waiting for a flag from the host would be more exact, but deadlocks when the timed code synchronizes, compiles or
// loads a module. A fixed wait always ends.

__global__ void hold(long long cycles) {
    if (threadIdx.x == 0) {
        // Each SM has a clock of its own, and a block that is preempted may resume on one that is far behind.
        for (long long last = clock64(); cycles > 0;) {
            const long long now = clock64();
            cycles -= max(now - last, 1ll), last = now;
        }
    }
    __syncthreads();  // The other warps keep their slots, and draw no power.
}
