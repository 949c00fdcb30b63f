// One thread adds up one output's slices of K. The order is fixed, so the bits are too, which atomics would not give.
// With no slices (K = 0) this only scales the output by beta.
#include "dependent_launch.cuh"
#include "overflow.cuh"

constexpr int THREADS = 128, BATCH = 32;

__global__ void __launch_bounds__(THREADS) reduce(Output all_out) {
    const long long size = (long long)all_out.xs * all_out.ys;
    const InBatch<long long> element((long long)blockIdx.x * THREADS + threadIdx.x, size);
    const long long index = element.piece;
    Output out = all_out.matrix(element.matrix);
    const int slices = out.slices, length = out.along_y ? out.ys : out.xs, line = index / length,
              position = index % length;
    const int x = out.along_y ? line : position, y = out.along_y ? position : line;
    admit_next_kernel(), await_previous_kernel();
    if (index >= size || element.matrix >= out.matrices) return;
    float sum = 0;
    for (int first = 0; first < slices; first += BATCH) {
        float values[BATCH], batch = 0;
#pragma unroll
        for (int i = 0; i < BATCH; ++i) values[i] = first + i < slices ? out.partials[(first + i) * size + index] : 0;
#pragma unroll
        for (float value : values) batch += value;
        sum += batch;
    }
    out.partials = nullptr;  // the sum is whole now
    recompute_overflows<1>(&sum, out, [&](int) { return int2{x, y}; });
    *out.at(x, y) = Element(out.blend(x, y, sum));
}
