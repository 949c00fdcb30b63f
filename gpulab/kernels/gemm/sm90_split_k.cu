// For products with few tiles. One block computes one TILE_X x TILE_Y tile. Where the tiles cannot fill the GPU, a
// cluster shares one and each of its blocks takes a part of K, so that every SM pulls on memory. A very deep K is also
// cut into slices along the grid's y. A cluster can also take neighbouring tiles, and multicast.
#define IN_HALVES 0
#include "sm90_epilogue.cuh"
#include "sm90_exchange.cuh"
#include "sm90_splitter.cuh"
#include "sm90_thread_loader.cuh"

// Only the widest tiles need more registers than an even share, and borrowing them takes a whole warpgroup to give.
constexpr bool BORROW = FLOAT32 && WARPGROUPS == 2 && TILE_Y > 16 && !LOADER_WARPS;
constexpr bool BY_TMA = !X_BY_THREADS || !Y_BY_THREADS;
static_assert(!(BORROW && LOADER_WARPS) && !(SPLITTER_THREADS && LOADER_WARPS));
static_assert(!(BORROW || SPLITTER_THREADS) || THREADS == MATH_THREADS + 128);

__global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    gemm(const __grid_constant__ Maps maps, Operand all_x, Operand all_y, Output all_out, int stages, int cluster,
         Multicast multicast, Ahead ahead) {
    const int warp = warp_index(), lane = threadIdx.x % 32, rank = block_in_cluster() >> __ffs(multicast.size()) - 1;
    const unsigned down = ceil_div(all_out.xs, multicast.xs * TILE_X),
                   across = ceil_div(all_out.ys, multicast.ys * TILE_Y);
    const InBatch<unsigned> place(blockIdx.x / (cluster * multicast.size()) % ahead.pad, down * across);
    const bool idle = blockIdx.x / (cluster * multicast.size()) >= ahead.pad;
    if (threadIdx.x == 0) all_out.mark(0);
    const Operand x = all_x.matrix(place.matrix), y = all_y.matrix(place.matrix);
    const Output out = all_out.matrix(place.matrix);
    const int2 tile = make_int2(place.piece / across, place.piece % across);
    const int x0 = (tile.x * multicast.xs + multicast.x()) * TILE_X,
              y0 = (tile.y * multicast.ys + multicast.y()) * TILE_Y;
    const Share steps(ceil_div(x.depth, STEP), blockIdx.y * cluster + rank, gridDim.y * cluster);
    Ring ring(stages);
    const Exchange exchange(ring, warp, rank, cluster, all_out.knobs & 4);
    const Requests<!X_BY_THREADS, !Y_BY_THREADS> requests(maps, multicast, (out.ys <= TILE_Y || out.knobs & 8) && !(out.knobs & 16));
    if (warp == 0) {
        ring.init(BY_TMA + 32 * GROUPS, EACH_LANE_RELEASES ? MATH_THREADS : MATH_WARPS * multicast.size());
        if (lane == 0) {
            mbarrier_init(ring.spare_barrier(), 1);
            mbarrier_expect(ring.spare_barrier(), bytes_to_receive(rank, cluster));
        }
        mbarrier_publish();
    }
    if (threadIdx.x == MATH_THREADS) requests.prefetch_maps();
    __syncthreads();
    if (cluster * multicast.size() > 1) cluster_arrive();
    const Corner corner(x0, y0, all_x, all_y, place.matrix);
    Turns mine[2] = {{tile.y, int(across)}, {tile.x, int(down)}};
    if (BY_TMA && warp == MATH_WARPS) requests.prefetch(corner, steps, mine, ahead.x, ahead.y);
    // Then every block's barriers exist. Without multicast, the producer signals none but its own.
    const bool alone = warp == MATH_WARPS && multicast.size() == 1;
    if (cluster * multicast.size() > 1 && !alone) cluster_wait();
    if (!BY_TMA || warp != MATH_WARPS) await_previous_kernel<!BY_TMA>();

    if (warp < MATH_WARPS) {
        if constexpr (BORROW) claim_registers<BLOCKS_PER_SM == 2 ? 104 : 232>();
        WgmmaTile sums;
        if (threadIdx.x == 0 && out.trace) out.mark(1), ring.await_ready(), out.mark(2);
        __syncwarp();
        multiply(sums, ring, steps.count, warp, multicast);
        if (threadIdx.x == 0) out.mark(3);
        __syncwarp();
        if (idle) return;
        if (cluster == 1) recompute_overflows(sums, out, x0 + 16 * warp, y0);
        if (cluster > 1) {
            if (out.knobs & 4) cluster_arrive(), cluster_wait();
            exchange.send(sums, multicast);
            exchange.receive(out, x0 + 16 * warp, y0);
        } else if constexpr (TILE_Y <= 64) {  // too few stores to be worth staging
            const FragmentWriter write(out, x0 + 16 * warp);
#pragma unroll
            for (int i = 0; i < TILE_Y / 2; i += 4) write(y0 + 2 * i, {sums[i], sums[i + 1], sums[i + 2], sums[i + 3]});
        } else {
            named_sync(1, MATH_THREADS);  // the tile is staged where the operands were
            stage_tile(ring.tiles, sums, out, x0, y0, warp);
            named_sync(1, MATH_THREADS);
            drain_tile(ring.tiles, out, x0, y0, threadIdx.x, MATH_THREADS);
        }
        if (threadIdx.x == 0) out.mark(4);
    } else {
        if constexpr (BORROW) release_registers<BLOCKS_PER_SM == 2 ? 32 : 40>();
        if (BY_TMA && warp == MATH_WARPS) {
            for (Turns& each : mine) while (each.next < stages) each.next += each.turns;
            requests.fill(ring, corner, steps, mine, ahead, max(steps.count - 1 - ahead.lead, 0));
            if (multicast.size() > 1) ring.await_all_empty();
        }
        if (warp > MATH_WARPS) {
            if constexpr (LOADER_WARPS) load_by_threads(ring, x, y, x0, y0, steps, warp - MATH_WARPS - 1);
            if constexpr (SPLITTER_THREADS) split_stages(ring, steps.count, threadIdx.x - MATH_THREADS - 32);
        }
        __syncwarp();
        if (cluster > 1 && alone) cluster_wait();
        if (out.knobs & 4 && !idle) cluster_arrive();
    }
}
