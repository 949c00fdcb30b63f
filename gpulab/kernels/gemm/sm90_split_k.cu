// For products with few tiles. One block computes one TILE_X x TILE_Y tile. Where the tiles cannot fill the GPU, a
// cluster shares one and each of its blocks takes a part of K, so that every SM pulls on memory. A very deep K is also
// cut into slices along the grid's y. A cluster can also take neighbouring tiles, and multicast.
#define IN_HALVES 0
#include "sm90_epilogue.cuh"
#include "sm90_exchange.cuh"
#include "sm90_splitter.cuh"
#include "sm90_thread_loader.cuh"

// Wide float32 tiles need more registers than an even share, and borrowing them takes a whole warpgroup to give.
constexpr bool BORROW = FLOAT32 && WARPGROUPS == 2 && TILE_Y > 16 && !LOADER_WARPS;
constexpr bool BY_TMA = !X_BY_THREADS || !Y_BY_THREADS;
static_assert(!(SPLITTER_THREADS && LOADER_WARPS));
static_assert(!(BORROW || SPLITTER_THREADS) || THREADS == MATH_THREADS + 128);
using OwnRequests = Requests<!X_BY_THREADS, !Y_BY_THREADS>;

// The blocks in a cluster, a matrix's clusters in all and along each side, and each block's steps.
struct Cuts {
    Divisor together, per_matrix, across;
    int down;
    Split of_k;
};

__global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    gemm(const __grid_constant__ Maps maps, Operand all_x, Operand all_y, Output all_out, int stages, int cluster,
         Multicast multicast, Hints hints, Cuts cuts, int overlaid) {
    const int warp = warp_index(), rank = block_in_cluster() >> __ffs(multicast.size()) - 1;
    Ring ring(stages);
    if (threadIdx.x == MATH_THREADS) OwnRequests::prefetch_maps(maps);
    ring.init(warp, BY_TMA + 32 * GROUPS, EACH_LANE_RELEASES ? MATH_THREADS : MATH_WARPS * multicast.size());
    if (warp == 0 && elected()) Exchange::init(ring, cluster);
    mbarrier_publish();
    __syncthreads();
    const bool clustered = cluster * multicast.size() > 1;
    if (clustered) cluster_arrive();
    const InBatch<unsigned> place(blockIdx.x / cuts.together, cuts.per_matrix);
    const Operand x = all_x.matrix(place.matrix), y = all_y.matrix(place.matrix);
    const Output out = all_out.matrix(place.matrix);
    const int2 tile = make_int2(place.piece / cuts.across, place.piece % cuts.across);
    const int x0 = first_row<TILE_X, X_MN_MAJOR>(tile.x * multicast.xs + multicast.x(), out.xs, out),
              y0 = first_row<TILE_Y, Y_MN_MAJOR>(tile.y * multicast.ys + multicast.y(), out.ys, out);
    const Share steps = cuts.of_k.share(blockIdx.y * cluster + rank);
    const OwnRequests requests(maps, multicast, hints);
    const Corner corner(x0, y0, all_x, all_y, place.matrix);
    if (BY_TMA && warp == MATH_WARPS && elected())
        requests.prefetch(corner, steps, tile, make_int2(cuts.down, cuts.across.value));
    __syncwarp();
    if (clustered) cluster_wait();  // every block's barriers now exist

    if (warp < MATH_WARPS) {
        if constexpr (BORROW) claim_registers<MATH_REGISTERS>();
        const Exchange exchange(ring, warp, rank, cluster, overlaid);
        if (threadIdx.x == 0) mbarrier_expect(ring.spare_barrier(), bytes_to_receive(rank, cluster));
        await_previous_kernel<!BY_TMA>();
        WgmmaTile sums;
        const Turns turns(warp);
        multiply(sums, ring, steps.count, warp, multicast);
        if (cluster > 1) {
            if (overlaid) exchange.await_room(multicast);
            exchange.send(sums, multicast);
            exchange.receive(out, x0 + 16 * warp, y0);
        } else {
            recompute_overflows(sums, out, x0 + 16 * warp, y0);
            write_last_tile(sums, ring, out, x0, y0, warp);
        }
    } else {
        if constexpr (BORROW) release_registers<BLOCKS_PER_SM == 2 ? 32 : 40>();
        if (BY_TMA && warp == MATH_WARPS && elected()) {
            requests.fill(ring, corner, steps, max(steps.count - 1 - hints.lead, 0));
            if (multicast.size() > 1) ring.await_all_empty();
        }
        if (warp > MATH_WARPS) {
            if constexpr (LOADER_WARPS) {
                await_previous_kernel<!BY_TMA>();
                load_by_threads(ring, x, y, x0, y0, steps, warp - MATH_WARPS - 1);
            }
            if constexpr (SPLITTER_THREADS) split_stages(ring, steps.count, threadIdx.x - MATH_THREADS - 32);
        }
    }
}
