// A dependent launch starts while the kernel before it still runs, which hides the launch and the set-up.
#pragma once

// Call before the first access to global memory. Returns once the kernel before has finished, and lets the next start.
__device__ inline void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}
