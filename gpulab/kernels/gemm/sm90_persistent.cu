// For large products. One block per SM works through 128 x TILE_Y tiles, with three jobs running at once: one warp
// asks TMA for operands, two warpgroups multiply, and three warps write the tile before to global memory.
// Blocks come in clusters that share operands by multicast: a pair takes a third off the traffic from L2.
#define X_BY_THREADS 0
#define Y_BY_THREADS 0
#define Y_SPLIT_HERE 0
#define MATH_REGISTERS (IN_HALVES ? 232 : 224)
#include "overflow.cuh"
#include "sm90_epilogue.cuh"

constexpr int WRITER_THREADS = 96, THREADS = MATH_THREADS + 32 + WRITER_THREADS;
// A 16-bit tile waits in half of the registers that its sums took, and is staged while the next is multiplied. A wide
// one goes in two parts, which leaves room for another stage.
constexpr int PARTS = !FLOAT32 && TILE_Y > 128 ? 2 : 1, PART_COLUMNS = ceil_div(TILE_Y / 8, PARTS) * 8;
static_assert(TILE_X == 128);

// One staging buffer or two, which the math warps fill and the writers drain. Each has a barrier for either event.
struct Handover {
    unsigned first, barriers;
    int apart;  // the bytes from the first buffer to the second, or 0
    unsigned turn = 0;

    __device__ Handover(const Ring& ring, int apart)
        : first(ring.end()), barriers(ring.spare_barrier()), apart(apart) {}

    __device__ int slot() const { return apart ? turn & 1 : 0; }
    __device__ int parity() const { return (apart ? turn >> 1 : turn) & 1; }
    __device__ unsigned buffer() const { return first + slot() * apart; }
    __device__ unsigned drained() const { return barriers + 16 * slot(); }
    __device__ unsigned staged() const { return drained() + 8; }

    __device__ void init() {
        for (; turn < (apart ? 2 : 1); ++turn)
            mbarrier_init(drained(), WRITER_THREADS), mbarrier_init(staged(), MATH_THREADS);
    }

    // The math warps' end.
    __device__ void operator()(const Rounded& values, int part, bool along_y, int warp) {
        mbarrier_wait(drained(), parity() ^ 1);
        stage_columns<PART_COLUMNS>(buffer(), values, part * PART_COLUMNS, along_y, warp);
        fence_for_async_reads();
        mbarrier_arrive(staged()), ++turn;
    }

    // The writers' end.
    __device__ void drain(const Output& out, int x0, int y0, int part, bool by_tma) {
        mbarrier_wait(staged(), parity());
        drain_columns<PART_COLUMNS>(buffer(), out, x0, y0, part * PART_COLUMNS, threadIdx.x - MATH_THREADS - 32,
                                    WRITER_THREADS, by_tma);
        mbarrier_arrive(drained()), ++turn;
    }
};

// A matrix's tiles go down bands of X, so that the tiles in progress form a square and share operands in L2.
struct Bands {
    Divisor per_matrix, per_band, height, last_height;
    int full;  // how many have the full height
    int across, count;
};

// A cluster's tiles.
struct Walk {
    const Bands& bands;
    const Output& out;
    Multicast multicast;
    int index, clusters, x0, y0;
    unsigned matrix;
    Divisor height;  // of this band
    int2 in_band;

    __device__ Walk(const Bands& bands, const Output& out, Multicast multicast)
        : bands(bands), out(out), multicast(multicast), index(multicast.groups_in(blockIdx.x)),
          clusters(multicast.groups_in(gridDim.x)) {
        locate();
    }

    __device__ bool last() const { return index + clusters >= bands.count; }

    // The band's tiles that are multiplied at one time, along X and Y.
    __device__ int2 in_progress() const {
        return make_int2(height.value, min(bands.across, (clusters + height.value - 1) / height));
    }

    __device__ void next() { index += clusters, locate(); }

    __device__ void locate() {
        const InBatch<unsigned> place(index, bands.per_matrix);
        matrix = place.matrix;
        const unsigned band = place.piece / bands.per_band, inside = place.piece % bands.per_band;
        height = band < bands.full ? bands.height : bands.last_height;
        in_band = make_int2(inside % height, inside / height);
        const int down = band * bands.height.value + in_band.x;
        x0 = first_row<TILE_X, X_MN_MAJOR>(down * multicast.xs + multicast.x(), out.xs, out);
        y0 = first_row<TILE_Y, Y_MN_MAJOR>(in_band.y * multicast.ys + multicast.y(), out.ys, out);
    }
};

// Hands all of the block's tiles but the last to the writers. That one is left in `sums`.
__device__ inline void multiply_tiles(WgmmaTile& sums, Walk& walk, Ring& ring, Handover hand_over, const Output& out,
                                      int steps, int warp) {
    Rounded values;
#if !FLOAT32
    Multiplier multiplier(ring, warp, walk.multicast);
#endif
    for ([[maybe_unused]] bool waiting = false;; waiting = true, walk.next()) {
#if FLOAT32
        multiply(sums, ring, steps, warp, walk.multicast);
#else
        wgmma_pin(sums);
#pragma unroll
        for (int part = 0; part < PARTS; ++part) {
            multiplier.run_to(part ? ceil_div(steps, 2) : 1, sums, ring);
            if (waiting) hand_over(values, part, out.along_y, warp);
        }
        multiplier.run_to(steps, sums, ring);
        multiplier.finish(sums);
#endif
        recompute_overflows(sums, out.matrix(walk.matrix), walk.x0 + 16 * warp, walk.y0);
        if (walk.last()) return;
        round_tile(values, sums, out.matrix(walk.matrix), walk.x0, walk.y0, warp);
        if (FLOAT32) hand_over(values, 0, out.along_y, warp);
    }
}

__global__ void __launch_bounds__(THREADS, 1)
    gemm(const __grid_constant__ Maps maps, Operand x, Operand y, Output out, int stages, Multicast multicast,
         Hints hints, const __grid_constant__ Bands bands, int buffers_apart) {
    const int warp = warp_index(), steps = ceil_div(x.depth, STEP);
    Ring ring(stages);
    if (threadIdx.x == MATH_THREADS) Requests<true, true>::prefetch_maps(maps);
    ring.init(warp, 1, multicast.size() * MATH_WARPS);
    if (warp == 4 && elected()) Handover(ring, buffers_apart).init();
    mbarrier_publish();
    __syncthreads();
    cluster_arrive();
    Walk walk(bands, out, multicast);
    const Requests<true, true> requests(maps, multicast, hints);
    if (warp == MATH_WARPS && elected())
        requests.prefetch(Corner(walk.x0, walk.y0, x, y, walk.matrix), Share{0, steps}, walk.in_band,
                          walk.in_progress());
    __syncwarp();
    cluster_wait();
    if (warp != MATH_WARPS) await_previous_kernel();

    if (warp < MATH_WARPS) {
        claim_registers<MATH_REGISTERS>();
        WgmmaTile sums;
        const Turns turns(warp);
        multiply_tiles(sums, walk, ring, Handover(ring, buffers_apart), out, steps, warp);
        write_last_tile(sums, ring, out.matrix(walk.matrix), walk.x0, walk.y0, warp);
    } else {
        release_registers<504 - 2 * MATH_REGISTERS>();
        if (warp > MATH_WARPS) {
            const bool by_tma = steps >= (FLOAT32 ? 4 : 8);  // A shallow tile leaves no time for the slower way.
            Handover handover(ring, buffers_apart);
            for (; !walk.last(); walk.next())
#pragma unroll 1
                for (int part = 0; part < PARTS; ++part)
                    handover.drain(out.matrix(walk.matrix), walk.x0, walk.y0, part, by_tma);
        } else if (elected()) {
            for (;; walk.next()) {
                requests.fill(ring, Corner(walk.x0, walk.y0, x, y, walk.matrix), Share{0, steps});
                if (walk.last()) break;
            }
            ring.await_all_empty();
        }
    }
}
