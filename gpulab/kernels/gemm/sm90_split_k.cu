// For products with too few tiles to fill the GPU. A cluster shares one TILE_X x TILE_Y tile, and each of its blocks
// takes a part of K, so that every SM pulls on memory. The blocks then send their sums straight into each other's
// shared memory and add them in a fixed order. A very deep K is also cut into slices along the grid's y.
#include "dependent_launch.cuh"
#include "sm90_epilogue.cuh"
#include "sm90_thread_loader.cuh"

// Only the widest tiles need more registers than an even share, and borrowing them takes a whole warpgroup to give.
constexpr bool BORROW = FLOAT32 && WARPGROUPS == 2 && TILE_Y > 64;
constexpr int THREADS = MATH_THREADS + (BORROW ? 128 : 32 + 32 * LOADER_WARPS);
constexpr bool BY_ENGINE = !X_BY_THREADS || !Y_BY_THREADS;
static_assert(TILE_Y <= 128 && !(BORROW && LOADER_WARPS));

// The tile is dealt out to the cluster in pieces of 16 x 8 sums, one float4 a lane.
constexpr int PIECES = MATH_WARPS * TILE_Y / 8, PIECE_BYTES = 32 * sizeof(float4);

__device__ inline int pieces_owned(int rank, int cluster) { return ceil_div(PIECES - rank, cluster); }

__device__ inline void exchange(const WgmmaTile& sums, const Ring& ring, const Output& out, int x0, int y0, int warp,
                                int rank, int cluster) {
    const unsigned inbox = ring.end() + threadIdx.x % 32 * sizeof(float4), reciprocal = 65536 / cluster + 1;
#pragma unroll
    for (int column = 0; column < TILE_Y / 8; ++column) {
        const int piece = column * MATH_WARPS + warp, slot = piece * reciprocal >> 16, owner = piece - slot * cluster;
        const float* s = sums + 4 * column;
        store_remote(in_block(inbox + (slot * cluster + rank) * PIECE_BYTES, owner), {s[0], s[1], s[2], s[3]},
                     in_block(ring.spare_barrier(), owner));
    }
    mbarrier_wait<true>(ring.spare_barrier(), 0);
    for (int slot = warp; slot * cluster + rank < PIECES; slot += MATH_WARPS) {
        float4 total = {};
#pragma unroll
        for (int sender = 0; sender < 8; ++sender) {
            const float4 v = sender < cluster ? shared_at<float4>(inbox + (slot * cluster + sender) * PIECE_BYTES) : float4{};
            total.x += v.x, total.y += v.y, total.z += v.z, total.w += v.w;
        }
        const int piece = slot * cluster + rank;
        out.store_fragment(x0 + piece % MATH_WARPS * 16, y0 + piece / MATH_WARPS * 8, total, blockIdx.y);
    }
}

__global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
gemm(const __grid_constant__ Maps maps, Operand x, Operand y, Output out, int stages, int cluster) {
    const int warp = warp_index(), lane = threadIdx.x % 32;
    const unsigned rank = blockIdx.x % cluster, tile = blockIdx.x / cluster, tiles_y = ceil_div(out.ys, TILE_Y);
    const int x0 = tile / tiles_y * TILE_X, y0 = tile % tiles_y * TILE_Y;
    const Share steps(ceil_div(x.depth, STEP), blockIdx.y * cluster + rank, gridDim.y * cluster);
    Ring ring(stages);
    if (warp == 0) {
        ring.init(BY_ENGINE + 32 * GROUPS, MATH_WARPS);
        if (lane == 0) {
            mbarrier_init(ring.spare_barrier(), 1);
            mbarrier_expect(ring.spare_barrier(), pieces_owned(rank, cluster) * cluster * PIECE_BYTES);
        }
        mbarrier_publish();
    }
    if (threadIdx.x == MATH_THREADS) prefetch_maps<!X_BY_THREADS, !Y_BY_THREADS>(maps);
    __syncthreads();
    if (cluster > 1) cluster_arrive();
    await_previous_kernel();

    if (warp < MATH_WARPS) {
        if constexpr (BORROW) claim_registers<232>();
        if (cluster > 1) cluster_wait();  // every inbox now exists
        WgmmaTile sums;
        multiply(sums, ring, steps.count, warp, [&](unsigned empty) {
            __syncwarp();
            if (lane == 0) mbarrier_arrive(empty);
        });
#if LATE
        asm volatile("griddepcontrol.launch_dependents;");
#endif
        if (cluster > 1) {
            exchange(sums, ring, out, x0, y0, warp, rank, cluster);
        } else {
            named_sync(1, MATH_THREADS);  // the tile is staged where the operands were
            stage_tile(ring.tiles, sums, out, x0, y0, warp);
            named_sync(1, MATH_THREADS);
            drain_tile(ring.tiles, out, x0, y0, threadIdx.x, MATH_THREADS);
        }
    } else {
        if constexpr (BORROW) release_registers<40>();
        if (BY_ENGINE && threadIdx.x == MATH_THREADS)
            for (int step = steps.first; step < steps.first + steps.count; ++step)
                request_stage<!X_BY_THREADS, !Y_BY_THREADS, false>(ring, maps, x0, y0, step * STEP, 0);
        if constexpr (LOADER_WARPS)
            if (warp > MATH_WARPS) load_by_threads(ring, x, y, x0, y0, steps, warp - MATH_WARPS - 1);
        __syncwarp();
        if (cluster > 1) cluster_wait();
    }
}
