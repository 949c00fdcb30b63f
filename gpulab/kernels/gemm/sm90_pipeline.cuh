// The ring of shared-memory stages between a block's loading warps and its multiplying warpgroups.
// A stage holds one step of X, then one of Y; in float32, Y comes as two K-major planes of TF32, high and low.
// With IN_HALVES, both come as halves.cuh has them instead.
#pragma once
#define TMA_STACKED BATCHED
#include "dependent_launch.cuh"
#include "halves.cuh"
#include "sm90_multicast.cuh"
#include "tile.cuh"
#include "tma.cuh"

constexpr int WARPGROUPS = TILE_X / 64, MATH_WARPS = 4 * WARPGROUPS, MATH_THREADS = 32 * MATH_WARPS;
constexpr int X_LINES = tile_lines(TILE_X, X_MN_MAJOR), Y_LINES = tile_lines(TILE_Y, Y_MN_MAJOR);
constexpr int X_BYTES = X_LINES * LINE_BYTES, Y_PLANE_BYTES = Y_LINES * LINE_BYTES;
constexpr int Y_BYTES = (FLOAT32 && !IN_HALVES ? 2 : 1) * Y_PLANE_BYTES, STAGE_BYTES = X_BYTES + Y_BYTES;
constexpr int MAX_STAGES = 24, FITTING_STAGES = 227 * 1024 / STAGE_BYTES;
constexpr int SPLITTER_THREADS = Y_SPLIT_HERE ? 96 : 0;
// Where threads refill what other threads have read, the race checker does not let one lane speak for its warp.
// Such blocks do not multicast.
constexpr bool EACH_LANE_RELEASES = FLOAT32 && X_BY_THREADS;
static_assert(TILE_X % 64 == 0);
static_assert(TILE_Y % 8 == 0 && TILE_Y <= (FLOAT32 ? 128 : 256));
static_assert(!(FLOAT32 && Y_MN_MAJOR), "TF32 wgmma reads shared memory K-major only");

struct Maps {
    TensorMap x, y, y_low;
};

// What the plan knows of the operands' way through L2.
struct Hints {
    int x_ahead, y_ahead;  // how many of a block's first steps to prefetch
    int lead;              // how many steps before its last a split-K block admits the next kernel
    int x_once, y_once;    // whether the operand need not stay
};

// The first row of a tile. TMA is slower to make up rows beyond an operand's edge than to fetch real ones, and all wait
// for the slowest block. So a tile at the edge steps back, and repeats some of its neighbour's outputs bit for bit.
// It cannot where beta makes it read them, or where the operand was scaled tile by tile.
template <int ROWS, bool MN_MAJOR>
__device__ inline int first_row(int tile, int rows, const Output& out) {
    constexpr int WIDEST = MN_MAJOR ? STEP : 16, UNIT = (ROWS | WIDEST) & -(ROWS | WIDEST);  // keeps tiles aligned
    return IN_HALVES || out.beta != 0 ? tile * ROWS : min(tile * ROWS, max((rows + UNIT - 1 & -UNIT) - ROWS, 0));
}

// Where a tile's operands start. A batch's map has a plane at every 16 bytes, so it serves any number of batch axes.
struct Corner {
    int x0, y0, x_plane, y_plane;
    const uint4 *x_scales, *y_scales;

    __device__ Corner(int x0, int y0, const Operand& x, const Operand& y, unsigned matrix)
        : x0(x0), y0(y0), x_plane(x.stack.offset(matrix) / CHUNK), y_plane(y.stack.offset(matrix) / CHUNK),
          x_scales(scales(x, x0, TILE_X) + x_plane), y_scales(scales(y, y0, TILE_Y) + y_plane) {}

    __device__ static const uint4* scales(const Operand& of, int row0, int tile_rows) {
        const int tile = min(row0, of.rows - 1) / tile_rows;  // A cluster may hang over the edge.
        return reinterpret_cast<const uint4*>(of.data + ((long long)of.rows + tile) * of.row_stride);
    }
};

// Dynamic shared memory: the barriers, then the stages from the next multiple of 1024, then the kernel's own.
struct Ring {
    unsigned barriers, last, tiles;
    int stages, parity = 0;
    // The stage's barriers, and its distance from the first in a descriptor's 16-byte units. A lone warp's loop is as
    // slow as its longest chain of instructions, so these are carried along instead of the stage's number.
    unsigned current, units = 0;

    __device__ explicit Ring(int stages) : stages(stages) {
        extern __shared__ __align__(1024) unsigned char memory[];
        static_assert(24 * MAX_STAGES + 32 + IN_HALVES * 32 * FITTING_STAGES <= 1024);
        // Without the shuffles, the compiler works both out again at every step.
        current = barriers = __shfl_sync(~0u, shared_address(memory), 0), tiles = barriers + 1024;
        last = __shfl_sync(~0u, barriers + 24 * (stages - 1), 0);
    }

    // Call with all warps. Lanes would take turns, each behind a fence of its own, so four warps make a run each.
    __device__ void init(int warp, int loaders, int readers) const {
        constexpr int EACH = ceil_div(FITTING_STAGES < MAX_STAGES ? FITTING_STAGES : MAX_STAGES, 4);
        if (warp >= 4 || !elected()) return;
#pragma unroll
        for (int i = 0; i < EACH; ++i) {
            const unsigned first = barriers + 24 * (EACH * warp + i);
            mbarrier_init(first, loaders), mbarrier_init(first + 8, readers);
            if constexpr (SPLITTER_THREADS) mbarrier_init(first + 16, SPLITTER_THREADS);
        }
    }

    __device__ unsigned full() const { return current; }
    __device__ unsigned empty() const { return full() + 8; }
    __device__ unsigned ready() const { return full() + (SPLITTER_THREADS ? 16 : 0); }
    __device__ unsigned spare_barrier() const { return barriers + 24 * MAX_STAGES; }
    __device__ unsigned scales() const { return spare_barrier() + 32 + 32 * (units / (STAGE_BYTES / 16)); }
    __device__ unsigned x() const { return tiles + 16 * units; }
    __device__ unsigned y() const { return x() + X_BYTES; }
    __device__ unsigned end() const { return tiles + stages * STAGE_BYTES; }
    __device__ void await_ready() const { mbarrier_wait(ready(), parity); }
    __device__ void await_empty() const { mbarrier_wait(empty(), parity ^ 1); }

    __device__ void advance() {
        const bool wraps = current == last;
        current = wraps ? barriers : current + 24, units = wraps ? 0 : units + STAGE_BYTES / 16, parity ^= wraps;
    }

    // A block must outlive its cluster's last signal to it.
    __device__ void await_all_empty() {
        for (int i = 0; i < stages; ++i) await_empty(), advance();
    }
};

// This block's part of one operand's tiles.
template <int ROWS, bool MN_MAJOR>
struct Part {
    Sharers sharers;
    int skipped;  // lines
    int ahead;
    unsigned long long policy;

    __device__ Part(Sharers sharers, int ahead, bool once)
        : sharers(sharers), skipped(sharers.index * (MN_MAJOR ? STEP : ROWS) >> sharers.count / 2), ahead(ahead),
          policy(l2_policy(once)) {}

    template <bool SHARED>
    __device__ void request(unsigned tile, const TensorMap& map, int row0, int k0, int plane, unsigned full) const {
#pragma unroll
        for (int panel = 0; panel < (MN_MAJOR ? ROWS : 1); panel += STEP) {
            const unsigned destination = tile + (panel + skipped) * LINE_BYTES;
            const int position = MN_MAJOR ? row0 + panel : k0, line = (MN_MAJOR ? k0 : row0) + skipped;
            if constexpr (SHARED) tma_multicast(policy, destination, map, position, line, full, sharers.mask, plane);
            else tma_load_with(policy, destination, map, position, line, full, plane);
        }
    }

    // Brings the first steps as far as L2. The `turns` clusters that need them take a step each.
    __device__ void prefetch(const TensorMap& map, int row0, int plane, Share steps, int turn, int turns) const {
#pragma unroll 1
        for (int step = turn; step < min(ahead, steps.count); step += turns) {
            const int k0 = (steps.first + step) * STEP;
#pragma unroll
            for (int panel = 0; panel < (MN_MAJOR ? ROWS : 1); panel += STEP)
                tma_prefetch(map, MN_MAJOR ? row0 + panel : k0, (MN_MAJOR ? k0 : row0) + skipped, plane);
        }
    }
};

// Serves those operands that come through TMA. Call its functions with one `elected` lane.
template <bool WITH_X, bool WITH_Y>
struct Requests {
    static constexpr bool WITH_LOW = WITH_Y && FLOAT32 && !SPLITTER_THREADS && !IN_HALVES;
    const Maps& maps;
    Part<TILE_X, X_MN_MAJOR> x;
    Part<TILE_Y, Y_MN_MAJOR> y;

    __device__ Requests(const Maps& maps, Multicast multicast, Hints hints)
        : maps(maps), x(multicast.of_x(), hints.x_ahead, hints.x_once),
          y(multicast.of_y(), hints.y_ahead, hints.y_once) {}

    __device__ static void prefetch_maps(const Maps& maps) {
        if constexpr (WITH_X) tma_prefetch_map(maps.x);
        if constexpr (WITH_Y) tma_prefetch_map(maps.y);
        if constexpr (WITH_LOW) tma_prefetch_map(maps.y_low);
    }

    // Keeps memory busy while the kernel before this one finishes. The cluster's tile is `tile` of `tiles`, along X and
    // Y.
    __device__ void prefetch(Corner at, Share steps, int2 tile, int2 tiles) const {
        if constexpr (WITH_X) x.prefetch(maps.x, at.x0, at.x_plane, steps, tile.y, tiles.y);
        if constexpr (WITH_Y) y.prefetch(maps.y, at.y0, at.y_plane, steps, tile.x, tiles.x);
    }

    // Waits for the kernel before, fills stages with these steps of one tile, and admits the next kernel at one of
    // them. Small tiles are multiplied faster than a loop with branches can ask for them, so each kind of cluster has
    // its own.
    __device__ void fill(Ring& ring, Corner at, Share steps, int admit_at = -1) const {
        if (x.sharers.count > 1 && y.sharers.count > 1) fill<true, true>(ring, at, steps, admit_at);
        else if (x.sharers.count > 1) fill<true, false>(ring, at, steps, admit_at);
        else if (y.sharers.count > 1) fill<false, true>(ring, at, steps, admit_at);
        else fill<false, false>(ring, at, steps, admit_at);
    }

    template <bool X_SHARED, bool Y_SHARED>
    __device__ void fill(Ring& ring, Corner at, Share steps, int admit_at) const {
#pragma unroll 1
        for (int step = 0; step < steps.count; ++step) {
            const int k0 = (steps.first + step) * STEP;
            const bool scaled = IN_HALVES && step % PATCH_STEPS == 0;
            ring.await_empty();
            mbarrier_expect(ring.full(), WITH_X * X_BYTES + (WITH_Y + WITH_LOW) * Y_PLANE_BYTES + 32 * scaled);
            if (step == 0) await_previous_kernel<false>();  // as late as can be, so that all the set-up is done by then
            if (step == admit_at) admit_next_kernel();
            if (scaled) {
                tma_load_bytes(ring.scales(), at.x_scales + step / PATCH_STEPS, 16, ring.full());
                tma_load_bytes(ring.scales() + 16, at.y_scales + step / PATCH_STEPS, 16, ring.full());
            }
            if constexpr (WITH_X) x.template request<X_SHARED>(ring.x(), maps.x, at.x0, k0, at.x_plane, ring.full());
            if constexpr (WITH_Y) y.template request<Y_SHARED>(ring.y(), maps.y, at.y0, k0, at.y_plane, ring.full());
            if constexpr (WITH_LOW)
                y.template request<Y_SHARED>(ring.y() + Y_PLANE_BYTES, maps.y_low, at.y0, k0, at.y_plane, ring.full());
            ring.advance();
        }
    }
};

// This warp's number, in a form that the compiler knows to be the same in every lane.
__device__ inline int warp_index() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }
