// Counters by which the blocks of one launch hand memory to each other.
#pragma once

// Adds one, after the writes that this thread has made or seen.
__device__ inline void count_up(unsigned* counter) {
#if __CUDA_ARCH__ >= 700
    asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(counter) : "memory");
#else
    __threadfence();
    atomicAdd(counter, 1);
#endif
}

// Returns once the counter has reached `target`, with the writes that came before those counts visible.
__device__ inline void await_count(const unsigned* counter, unsigned target) {
#if __CUDA_ARCH__ >= 700
    unsigned seen;
    do asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(counter) : "memory");
    while (seen < target);
#else
    while (*static_cast<const volatile unsigned*>(counter) < target) continue;
    __threadfence();
#endif
}

// Called once by each block. The last to call it gets true, sees what the others wrote, and leaves the counter at zero.
__device__ inline bool arrives_last(unsigned* counter) {
    __threadfence();
    const bool last = atomicInc(counter, gridDim.x - 1) == gridDim.x - 1;
    if (last) __threadfence();
    return last;
}
