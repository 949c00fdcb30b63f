// A dependent launch starts while the kernel before it still runs, which hides the launch and the set-up.
#pragma once

// Lets the next kernel start its set-up already. It still waits for this one, and so for the one before.
__device__ inline void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Call before the first access to global memory. Returns once the kernel before has finished. With ADMIT, it lets the
// next start.
template <bool ADMIT = true>
__device__ inline void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    if constexpr (ADMIT) admit_next_kernel();
}
