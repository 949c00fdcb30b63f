// Kernels for the slow programs and their twins. Each launch shape covers its array exactly, or the kernel strides.

extern "C" __global__ void increment(float* x, int count) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
        x[i] += 1;
    }
}

// Neighbouring threads touch addresses a whole row apart.
extern "C" __global__ void increment_by_columns(float* x, int side) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    x[i % side * side + i / side] += 1;
}
