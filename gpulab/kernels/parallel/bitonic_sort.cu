// A block loads a tile of keys, takes every step of the bitonic network that stays within it, and stores it back. The
// first pass sorts each tile. Each later merge needs a pass over tiles gathered from far apart, for its long steps,
// and one over contiguous tiles. One launch makes all the passes, since a launch costs more than a small pass does.
//
// Blocks draw tiles by ticket and wait until the pass before is complete. Whatever a block waits for is in the hands of
// a block that already runs, so this cannot deadlock, however few blocks fit the GPU.
#include "bitonic_tile.cuh"
#include "counters.cuh"

static_assert(LONG_STEPS % KEY_BITS == 0);
static_assert(TILE_BITS - LONG_STEPS >= 3, "a gathered tile must be made of whole memory sectors");
constexpr unsigned SIGN = 1u << 31, PADDING = ~0u, NEGATIVE_NANS = (1u << 23) - 1;

// A one-to-one map to unsigned integers of the same order. The subtraction wraps negative NaNs round to the end.
__device__ unsigned encode(unsigned bits) {
    if (KIND == 'f') return (bits & SIGN ? ~bits : bits | SIGN) - NEGATIVE_NANS;
    return KIND == 'i' ? bits ^ SIGN : bits;
}

__device__ unsigned decode(unsigned key) {
    if (KIND != 'f') return encode(key);
    key += NEGATIVE_NANS;
    return key & SIGN ? key ^ SIGN : ~key;
}

// Takes steps top - 1 down to top - steps() of the merge that makes runs of 2^merge keys.
struct Pass {
    int merge = TILE_BITS, top = TILE_BITS;

    // Long steps come in whole windows. Any that reach into the contiguous tile are repeated there, to no effect.
    __device__ int steps() const {
        if (top == TILE_BITS) return TILE_BITS;
        return min((top - TILE_BITS + KEY_BITS - 1) / KEY_BITS * KEY_BITS, LONG_STEPS);
    }
    __device__ bool is_last(unsigned count) const { return top == TILE_BITS && (count - 1) >> merge == 0; }
    __device__ unsigned tiles(unsigned count) const { return (((count - 1) >> top) + 1) << (top - TILE_BITS); }
    __device__ Pass next() const {
        return top == TILE_BITS ? Pass{merge + 1, merge + 1} : Pass{merge, max(top - steps(), TILE_BITS)};
    }

    // The index of a thread's first key. From the top, its bits are the tile number's high ones, the pass's steps,
    // the rest of the tile's number, and a contiguous run.
    __device__ unsigned first_index(unsigned tile) const {
        const int run = TILE_BITS - steps(), gap = top - TILE_BITS;
        const unsigned thread = threadIdx.x;
        return tile >> gap << top | thread >> run << (gap + run) | (tile & ones(gap)) << run | (thread & ones(run));
    }
};

struct Keys {
    char* data;
    long long stride;  // bytes
};

// Calls `visit(key, address)` for those of a thread's keys in the top window that are not padding.
template <typename Visit>
__device__ __forceinline__ void for_each_key(Keys keys, unsigned count, unsigned first, int window, bool mirrored,
                                             Visit visit) {
#pragma unroll
    for (int half = 0; half < KEYS; half += KEYS / 2) {
        const unsigned index = (half && mirrored ? first ^ ones(window) : first) | half << window;
        const int present = index < count ? ((count - 1 - index) >> window) + 1 : 0;
        char* address = keys.data + index * keys.stride;
#pragma unroll
        for (int key = 0; key < KEYS / 2; ++key, address += keys.stride * (1ll << window))
            if (key < present) visit(half + key, reinterpret_cast<unsigned*>(address));
    }
}

// Zero before the launch, and again after it.
struct Progress {
    alignas(128) unsigned drawn;
    alignas(128) unsigned finished;
    alignas(128) unsigned left;
};

__device__ __forceinline__ void run_pass(Pass pass, unsigned number, Keys source, Keys out, unsigned count) {
    const bool first = pass.merge == TILE_BITS, flip = !first && pass.top == pass.merge;
    const Grouping coalesced{TOP_WINDOW, flip};
    const unsigned index = pass.first_index(number);
    Tile tile{{}, coalesced};
    for (unsigned& key : tile.keys) key = first ? decode(PADDING) : PADDING;
    // Through L2, since other SMs write the keys.
    for_each_key(first ? source : out, count, index, pass.top - KEY_BITS, flip,
                 [&](int key, unsigned* address) { tile.keys[key] = __ldcg(address); });
    if (first) {
        for (unsigned& key : tile.keys) key = encode(key);
        tile.sort();
        tile.regroup(coalesced);
    } else {
        if (flip) tile.step<KEY_BITS - 1, true>();
        else tile.step<KEY_BITS - 1, false>();
        tile.descend<TILE_BITS - 1, TOP_WINDOW>(TILE_BITS - pass.steps(), [&](int window) {
            if (window != TOP_WINDOW) tile.regroup(coalesced);
        });
    }
    if (pass.is_last(count))
        for (unsigned& key : tile.keys) key = decode(key);
    for_each_key(out, count, index, pass.top - KEY_BITS, flip,
                 [&](int key, unsigned* address) { __stcg(address, tile.keys[key]); });
}

__global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    bitonic_sort(Keys source, Keys out, unsigned count, void* counters) {
    auto* progress = static_cast<Progress*>(counters);
    __shared__ unsigned drawn;
    Pass pass;
    unsigned earlier = 0, awaited = 0;  // tiles in the passes before this one, and how many are known to be finished
    while (true) {
        if (threadIdx.x == 0) drawn = atomicAdd(&progress->drawn, 1);
        __syncthreads();
        const unsigned ticket = drawn;
        for (; ticket - earlier >= pass.tiles(count) && !pass.is_last(count); pass = pass.next())
            earlier += pass.tiles(count);
        if (ticket - earlier >= pass.tiles(count)) break;
        if (awaited < earlier) {
            if (threadIdx.x == 0) await_count(&progress->finished, earlier);
            __syncthreads();
            awaited = earlier;
        }
        run_pass(pass, ticket - earlier, source, out, count);
        __syncthreads();
        if (threadIdx.x == 0 && !pass.is_last(count)) count_up(&progress->finished);
    }
    if (threadIdx.x == 0 && arrives_last(&progress->left)) progress->drawn = progress->finished = 0;
}
