// How the tensor-core kernels keep operands in shared memory: as 128-byte lines whose 16-byte chunks are swizzled.
// A K-major tile has one line per row. An MN-major tile has one panel per STEP rows, with one line per k.
#pragma once
#include "mma.cuh"
#include "problem.cuh"
#include "shared_memory.cuh"

constexpr int LINE_BYTES = 128;
constexpr int STEP = LINE_BYTES / sizeof(Element);  // values of k in a tile
constexpr int CHUNK = 16 / sizeof(Element);
constexpr int SUBSTEPS = 4;  // tensor-core instructions that cover a step

__host__ __device__ constexpr int tile_lines(int rows, bool mn_major) {
    return mn_major ? ceil_div(rows, STEP) * STEP : rows;
}

__device__ inline unsigned chunk_address(unsigned tile, int line, int chunk) {
    return tile + line * LINE_BYTES + (chunk ^ line % 8) * 16;
}

// Rows `row` to `row` + 15 of one substep, in the register layout of a tensor-core A operand.
// Registers {0, 2} and {1, 3} are also the B operands for the first and the last eight rows.
template <bool MN_MAJOR>
__device__ inline void load_fragment(unsigned (&r)[4], unsigned tile, int row, int substep) {
    const int lane = threadIdx.x % 32, lower = lane / 8 % 2, later = lane / 16, panel = row / STEP * STEP;
    if constexpr (!MN_MAJOR) {
        load_matrices<false>(r, chunk_address(tile, row + lane % 16, 2 * substep + later));
    } else if constexpr (!FLOAT32) {
        load_matrices<true>(r,
                            chunk_address(tile, panel + 16 * substep + 8 * later + lane % 8, row % STEP / 8 + lower));
    } else {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const int position = row % STEP + i % 2 * 8 + lane / 4, k = i / 2 * 4 + lane % 4;
            const unsigned first = chunk_address(panel * LINE_BYTES, k, position / 4) + position % 4 * 4;
            r[i] = shared_at<unsigned>(tile + first + 8 * substep * LINE_BYTES);
        }
    }
}

// A float is the sum of two TF32 numbers, give or take its last bit, once it is lifted clear of the denormals, where
// TF32 has 13 bits fewer. A product that overflows for that is computed again (overflow.cuh).
constexpr float TF32_LIFT = 0x1p13f, TF32_PRODUCT_DOWN = 1 / (TF32_LIFT * TF32_LIFT);

__device__ inline void split(const unsigned (&value)[4], unsigned (&high)[4], unsigned (&low)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const float lifted = __fmul_rn(__uint_as_float(value[i]), TF32_LIFT);
        high[i] = nearest_tf32(lifted), low[i] = __float_as_uint(lifted - __uint_as_float(high[i]));
    }
}

__device__ inline void split(uint4 value, uint4& high, uint4& low) {
    unsigned h[4], l[4];
    split({value.x, value.y, value.z, value.w}, h, l);
    high = {h[0], h[1], h[2], h[3]}, low = {l[0], l[1], l[2], l[3]};
}
