// A thread copies one element of the vectors, leaving out the padding at each row's end, and reports it if it is not
// finite. The host then has nothing left to do with the copy that it gets.
__global__ void pack_rows(const float* __restrict__ rows, unsigned stride, unsigned vector_size, unsigned elements,
                          float* packed, unsigned* diverged) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= elements) return;
    const float value = rows[i / vector_size * stride + i % vector_size];
    packed[i] = value;
    if (!isfinite(value)) *diverged = 1;
}
