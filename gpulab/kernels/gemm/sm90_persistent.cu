// For large products. One block per SM works through 128 x TILE_Y tiles, with three jobs running at once: one warp
// asks TMA for operands, two warpgroups multiply, and three warps write the tile before to global memory.
// Blocks come in clusters that share operands by multicast: a pair takes a third off the traffic from L2.
#define X_BY_THREADS 0
#define Y_BY_THREADS 0
#define Y_SPLIT_HERE 0
#include "overflow.cuh"
#include "sm90_epilogue.cuh"

constexpr int WRITER_THREADS = 96, THREADS = MATH_THREADS + 32 + WRITER_THREADS,
              HANDOVER = MATH_THREADS + WRITER_THREADS;
constexpr int STAGED = 1, DRAINED = 2;  // named barriers
static_assert(TILE_X == 128 && TILE_Y % 8 == 0);

// A cluster's tiles. They go down bands of X, so that the tiles in progress form a square and share operands in L2.
struct Walk {
    Multicast multicast;
    int tallest, down, across, count, index = blockIdx.x / multicast.size(), clusters = gridDim.x / multicast.size(), x0, y0;
    unsigned matrix;

    __device__ Walk(const Output& out, Multicast multicast)
        : multicast(multicast), tallest(out.band), down(ceil_div(out.xs, multicast.xs * TILE_X)),
          across(ceil_div(out.ys, multicast.ys * TILE_Y)), count(down * across * (BATCHED ? out.matrices : 1)) {
        locate();
    }

    __device__ bool last() const { return index + clusters >= count; }

    __device__ bool next() {
        if (last()) return false;
        index += clusters;
        locate();
        return true;
    }

    __device__ void locate() {
        const InBatch<unsigned> place(index, down * across);
        matrix = place.matrix;
        const unsigned band = place.piece / (tallest * across);
        const unsigned inside = place.piece - band * tallest * across, height = min(tallest, down - band * tallest);
        x0 = ((band * tallest + inside % height) * multicast.xs + multicast.x()) * TILE_X;
        y0 = (inside / height * multicast.ys + multicast.y()) * TILE_Y;
    }
};

__global__ void __launch_bounds__(THREADS, 1)
    gemm(const __grid_constant__ Maps maps, Operand x, Operand y, Output out, int stages, Multicast multicast, Ahead ahead) {
    const int warp = warp_index(), steps = ceil_div(x.depth, STEP);
    Ring ring(stages);
    Walk walk(out, multicast);
    const bool x_once = out.ys <= TILE_Y;
    const Requests<true, true> requests(maps, multicast, x_once, out.knobs & 8);
    if (warp == 0) ring.init(1, multicast.size() * MATH_WARPS), mbarrier_publish();
    if (threadIdx.x == MATH_THREADS) requests.prefetch_maps();
    __syncthreads();
    cluster_arrive(), cluster_wait();
    if (threadIdx.x == 0) out.mark(0);
    if (warp != MATH_WARPS) await_previous_kernel();
    if (threadIdx.x == 0) out.mark(1);

    if (warp < MATH_WARPS) {
        claim_registers<IN_HALVES ? 232 : 224>();
        WgmmaTile sums;
        do {
            multiply(sums, ring, steps, warp, multicast);
            if (threadIdx.x == 0) out.mark(3);
            recompute_overflows(sums, out.matrix(walk.matrix), walk.x0 + 16 * warp, walk.y0);
            named_sync(DRAINED, HANDOVER);
            stage_tile(ring.end(), sums, out.matrix(walk.matrix), walk.x0, walk.y0, warp);
            named_sync(STAGED, HANDOVER);
        } while (walk.next());
        // With nothing left to multiply, these warps help to write the last tile.
        drain_tile(ring.end(), out.matrix(walk.matrix), walk.x0, walk.y0, WRITER_THREADS + threadIdx.x, HANDOVER);
        if (threadIdx.x == 0) out.mark(4);
    } else {
        release_registers<IN_HALVES ? 40 : 56>();
        if (warp > MATH_WARPS) {
            do {
                named_sync(DRAINED, HANDOVER);
                named_sync(STAGED, HANDOVER);
                const int workers = walk.last() ? HANDOVER : WRITER_THREADS;
                drain_tile(ring.end(), out.matrix(walk.matrix), walk.x0, walk.y0, threadIdx.x - MATH_THREADS - 32,
                           workers);
            } while (walk.next());
        } else {
            int first = 1;
            do {
                const Corner corner(walk.x0, walk.y0, x, y, walk.matrix);
                const int tx = min(walk.across, 4), ty = min(walk.down, 4);
                Turns mine[2] = {{walk.y0 / (TILE_Y * multicast.ys) % tx, tx}, {walk.x0 / (TILE_X * multicast.xs) % ty, ty}};
                if (first) requests.prefetch(corner, Share(steps, 0, 1), mine, ahead.x, ahead.y);
                first = 0;
                for (Turns& each : mine) while (each.next < stages) each.next += each.turns;
                // With few stages a free one must be refilled at once, so the usual pair gets code without branches.
                if (multicast.xs == 2 && multicast.ys == 1 && !x_once && out.knobs & 8)
                    Requests<true, true>(maps, {2, 1}, false, true).fill(ring, corner, Share(steps, 0, 1), mine, ahead);
                else if (multicast.xs == 2 && multicast.ys == 1 && !x_once)
                    Requests<true, true>(maps, {2, 1}, false).fill(ring, corner, Share(steps, 0, 1), mine, ahead);
                else requests.fill(ring, corner, Share(steps, 0, 1), mine, ahead);
            } while (walk.next());
            ring.await_all_empty();
        }
    }
}
