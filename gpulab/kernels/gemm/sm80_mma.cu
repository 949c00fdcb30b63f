// One block of four warps computes TILE_X x TILE_Y outputs over one slice of K on tensor cores, from Ampere on.
// Asynchronous copies keep STAGES - 1 steps in flight while one is multiplied. Lines must be 16-byte aligned.
// float32 takes three TF32 products of split operands, added up outside the tensor cores, which round toward zero.
#include "lines.cuh"
#include "overflow.cuh"

constexpr int THREADS = 128, WARP_X = TILE_X / 32, WARP_Y = TILE_Y / 32;  // 16-row fragments per warp
constexpr int X_BYTES = tile_lines(TILE_X, X_MN_MAJOR) * LINE_BYTES,
              Y_BYTES = tile_lines(TILE_Y, Y_MN_MAJOR) * LINE_BYTES;
static_assert(TILE_X % 32 == 0 && TILE_Y % 32 == 0 && STAGES >= 2);

template <int ROWS, bool MN_MAJOR>
__device__ inline void fetch(unsigned tile, const Operand& operand, int row0, int k0) {
    const Lines from(operand, MN_MAJOR);
    const int chunk = threadIdx.x % 8;
#pragma unroll
    for (int base = 0; base < tile_lines(ROWS, MN_MAJOR); base += THREADS / 8) {
        const int tile_line = base + threadIdx.x / 8;
        const int line = MN_MAJOR ? k0 + base % STEP + threadIdx.x / 8 : row0 + tile_line;
        const int position = (MN_MAJOR ? row0 + base / STEP * STEP : k0) + chunk * CHUNK;
        const int count = line < from.count ? max(min(from.length - position, CHUNK), 0) : 0;
        const Element* source = count ? from.data + line * from.pitch + position : from.data;
        copy_async(chunk_address(tile, tile_line, chunk), source, count * sizeof(Element));
    }
}

// Two neighbouring 16 x 8 outputs, from 16 rows of each operand.
__device__ inline void multiply(float (&sums)[2][4], const unsigned (&x)[4], const unsigned (&y)[4]) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#if FLOAT32
        unsigned x_high[4], x_low[4], y_high[4], y_low[4];
        split(x, x_high, x_low), split(y, y_high, y_low);
        float product[4] = {};
        mma_tf32(product, x_low, y_high[half], y_high[half + 2]);
        mma_tf32(product, x_high, y_low[half], y_low[half + 2]);
        mma_tf32(product, x_high, y_high[half], y_high[half + 2]);
#pragma unroll
        for (int i = 0; i < 4; ++i) sums[half][i] = fmaf(product[i], TF32_PRODUCT_DOWN, sums[half][i]);
#elif BFLOAT16
        mma_bf16(sums[half], x, y[half], y[half + 2]);
#else
        mma_f16(sums[half], x, y[half], y[half + 2]);
#endif
    }
}

__global__ void __launch_bounds__(THREADS) gemm(Operand all_x, Operand all_y, Output all_out) {
    extern __shared__ __align__(128) unsigned char memory[];
    const int tiles_y = ceil_div(all_out.ys, TILE_Y);
    const InBatch<unsigned> tile(blockIdx.x, ceil_div(all_out.xs, TILE_X) * tiles_y);
    const Operand x = all_x.matrix(tile.matrix), y = all_y.matrix(tile.matrix);
    const Output out = all_out.matrix(tile.matrix);
    const int x0 = tile.piece / tiles_y * TILE_X, y0 = tile.piece % tiles_y * TILE_Y;
    const int warp = threadIdx.x / 32, warp_x = warp / 2 * TILE_X / 2, warp_y = warp % 2 * TILE_Y / 2;
    const Share steps = Split::evenly(ceil_div(x.depth, STEP), gridDim.y).share(blockIdx.y);
    const auto stage = [&](int step) { return shared_address(memory) + step % STAGES * (X_BYTES + Y_BYTES); };
    const auto prefetch = [&](int step) {
        if (step < steps.count) {
            fetch<TILE_X, X_MN_MAJOR>(stage(step), x, x0, (steps.first + step) * STEP);
            fetch<TILE_Y, Y_MN_MAJOR>(stage(step) + X_BYTES, y, y0, (steps.first + step) * STEP);
        }
        copy_async_commit();
    };

    float sums[WARP_X][WARP_Y][2][4] = {};
    for (int step = 0; step < STAGES - 1; ++step) prefetch(step);
    for (int step = 0; step < steps.count; ++step) {
        copy_async_wait<STAGES - 2>();
        __syncthreads();
        prefetch(step + STAGES - 1);
#pragma unroll(sizeof(Element) == 4 ? 1 : SUBSTEPS)  // float32's split operands leave no registers to look ahead
        for (int substep = 0; substep < SUBSTEPS; ++substep) {
            unsigned xs[WARP_X][4], ys[WARP_Y][4];
#pragma unroll
            for (int i = 0; i < WARP_X; ++i) load_fragment<X_MN_MAJOR>(xs[i], stage(step), warp_x + 16 * i, substep);
#pragma unroll
            for (int j = 0; j < WARP_Y; ++j)
                load_fragment<Y_MN_MAJOR>(ys[j], stage(step) + X_BYTES, warp_y + 16 * j, substep);
#pragma unroll
            for (int i = 0; i < WARP_X * WARP_Y; ++i)
                multiply(sums[i / WARP_Y][i % WARP_Y], xs[i / WARP_Y], ys[i % WARP_Y]);
        }
    }
    recompute_overflows<WARP_X * WARP_Y * 8>(&sums[0][0][0][0], out, [&](int i) {
        return fragment_place(x0 + warp_x + i / (WARP_Y * 8) * 16, y0 + warp_y, i % (WARP_Y * 8));
    });
#pragma unroll
    for (int i = 0; i < WARP_X; ++i)
#pragma unroll
        for (int j = 0; j < 2 * WARP_Y; ++j) {
            const float* s = sums[i][j / 2][j % 2];
            out.store_fragment(x0 + warp_x + 16 * i, y0 + warp_y + 8 * j, {s[0], s[1], s[2], s[3]}, blockIdx.y);
        }
}
