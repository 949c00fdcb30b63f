// For large products. One block per SM works through 128 x TILE_Y tiles, with three jobs running at once: one thread
// asks the copy engine for operands, two warpgroups multiply, and three warps write the tile before to global memory.
// Blocks come in pairs that share each Y tile by multicast, which takes a third off the traffic from L2.
#include "dependent_launch.cuh"
#include "sm90_epilogue.cuh"

constexpr int WRITER_THREADS = 96, THREADS = MATH_THREADS + 32 + WRITER_THREADS, HANDOVER = MATH_THREADS + WRITER_THREADS;
constexpr int STAGED = 1, DRAINED = 2;  // named barriers
static_assert(TILE_X == 128 && TILE_Y % 16 == 0);

#ifndef BANDS
#define BANDS 8
#endif
// A pair's tiles. They go down bands of X, so that the tiles in progress form a square and share operands in L2.
struct Walk {
    static constexpr int BAND = BANDS;
    int pairs_x, tiles_y, index = blockIdx.x / 2, x0, y0;

    __device__ explicit Walk(const Output& out)
        : pairs_x(ceil_div(out.xs, 2 * TILE_X)), tiles_y(ceil_div(out.ys, TILE_Y)) { locate(); }

    __device__ bool last() const { return index + int(gridDim.x / 2) >= pairs_x * tiles_y; }

    __device__ bool next() {
        if (last()) return false;
        index += gridDim.x / 2;
        locate();
        return true;
    }

    __device__ void locate() {
        const unsigned band = unsigned(index) / (BAND * tiles_y), inside = index - band * BAND * tiles_y;
        const unsigned height = min(BAND, pairs_x - int(band) * BAND);
        x0 = ((band * BAND + inside % height) * 2 + blockIdx.x % 2) * TILE_X;
        y0 = inside / height * TILE_Y;
    }
};

__global__ void __launch_bounds__(THREADS, 1) gemm(const __grid_constant__ Maps maps, Output out, int depth, int stages) {
    const int warp = warp_index(), lane = threadIdx.x % 32, steps = ceil_div(depth, STEP);
    Ring ring(stages);
    Walk walk(out);
    if (warp == 0) ring.init(1, 2 * MATH_WARPS), mbarrier_publish();
    if (threadIdx.x == MATH_THREADS) prefetch_maps<true, true>(maps);
    __syncthreads();
    cluster_arrive(), cluster_wait();
    await_previous_kernel();

    if (warp < MATH_WARPS) {
        claim_registers<224>();
        WgmmaTile sums;
        do {
            // The partner's copies land in this block's stage too, so both must hear that it is free.
            multiply(sums, ring, steps, warp, [&](unsigned empty) {
                if (lane < 2) mbarrier_arrive_remote(in_block(empty, lane));
            });
            named_sync(DRAINED, HANDOVER);
            stage_tile(ring.end(), sums, out, walk.x0, walk.y0, warp);
            if (!walk.last()) named_arrive(STAGED, HANDOVER);
        } while (walk.next());
        // With nothing left to multiply, these warps help to write the last tile.
        named_sync(STAGED, HANDOVER);
        drain_tile(ring.end(), out, walk.x0, walk.y0, WRITER_THREADS + threadIdx.x, HANDOVER);
    } else {
        release_registers<56>();
        if (warp > MATH_WARPS) {
            do {
                named_arrive(DRAINED, HANDOVER);
                named_sync(STAGED, HANDOVER);
                const int workers = walk.last() ? HANDOVER : WRITER_THREADS;
                drain_tile(ring.end(), out, walk.x0, walk.y0, threadIdx.x - MATH_THREADS - 32, workers);
            } while (walk.next());
        } else if (lane == 0) {
            do {
                for (int step = 0; step < steps; ++step)
                    request_stage<true, true, true>(ring, maps, walk.x0, walk.y0, step * STEP, blockIdx.x % 2);
            } while (walk.next());
            // A block must outlive its partner's last signal to it.
            for (int stage = 0; stage < stages; ++stage) ring.await_empty(), ring.advance();
        }
    }
}
