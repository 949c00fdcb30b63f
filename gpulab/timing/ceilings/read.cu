// A block reads one contiguous piece of a buffer and writes nothing. Each thread issues all its 16-byte loads before
// it uses any, which keeps enough requests in flight to saturate DRAM.
#include "random.cuh"

__global__ void fill_random(unsigned* words) { words[thread_index()] = random_bits(thread_index()); }

__global__ void read_pieces(const uint4* __restrict__ data, unsigned* sink) {
    const uint4* mine = data + size_t{blockIdx.x} * THREADS * LOADS + threadIdx.x;
    uint4 loaded[LOADS];
#pragma unroll
    for (int i = 0; i < LOADS; ++i) loaded[i] = mine[i * THREADS];
    unsigned folded = 0;
#pragma unroll
    for (int i = 0; i < LOADS; ++i) folded += loaded[i].x ^ loaded[i].y ^ loaded[i].z ^ loaded[i].w;
    if (folded == 0x600dcafe) *sink = folded;  // Almost never true, but the compiler must keep the loads.
}
