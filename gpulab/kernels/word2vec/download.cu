// A thread copies one element of the vectors, leaving out the padding at each row's end, and reports it if it is not
// finite. The host then has nothing left to do with the copy that it gets. The elements are floats or `halves`.
#include <cuda_fp16.h>

__global__ void pack_rows(const void* rows, bool halves, unsigned stride, unsigned vector_size, unsigned elements,
                          float* packed, unsigned* diverged) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= elements) return;
    const unsigned at = i / vector_size * stride + i % vector_size;
    const float value =
        halves ? __half2float(static_cast<const __half*>(rows)[at]) : static_cast<const float*>(rows)[at];
    packed[i] = value;
    if (!isfinite(value)) *diverged = 1;
}
