// The steps of a bitonic network within one block's tile of keys.
//
// Step `bit` orders the pairs of keys whose indices differ in that bit. A thread holds the keys whose indices differ in
// a window of KEY_BITS bits, so it takes that many steps in registers before the block regroups through shared memory.
// A merge opens with a flip, which pairs each key with its mirror image. Every pair then puts its smaller key first,
// so padding at the end never moves and need not exist in memory.
#pragma once

constexpr int KEYS = 1 << KEY_BITS, TILE = 1 << TILE_BITS, THREADS = TILE / KEYS;
constexpr int TOP_WINDOW = TILE_BITS - KEY_BITS;

__device__ inline unsigned ones(int bits) { return (1u << bits) - 1; }
__device__ constexpr int window_under(int bit) { return bit > KEY_BITS ? bit - KEY_BITS : 0; }

// Which keys of the tile a thread holds. If `mirrored`, the upper half are the partners of the lower half in a flip.
struct Grouping {
    int window;
    bool mirrored;

    __device__ __forceinline__ unsigned thread_part(int key) const {
        const unsigned below = ones(window), part = (threadIdx.x & ~below) << KEY_BITS | (threadIdx.x & below);
        return mirrored && key >= KEYS / 2 ? part ^ below : part;
    }
    __device__ __forceinline__ unsigned key_part(int key) const { return key << window; }
};

struct Tile {
    unsigned keys[KEYS];
    Grouping grouping;

    __device__ __forceinline__ void order(int low, int high) {
        const unsigned smaller = min(keys[low], keys[high]);
        keys[high] = max(keys[low], keys[high]);
        keys[low] = smaller;
    }

    template <int bit_of_window, bool flip>
    __device__ __forceinline__ void step() {
        constexpr int distance = 1 << bit_of_window;
#pragma unroll
        for (int key = 0; key < KEYS; ++key)
            if (!(key & distance)) order(key, key ^ (flip ? 2 * distance - 1 : distance));
    }

    // The swizzle spreads a warp over all 32 banks, whichever the window.
    __device__ __forceinline__ unsigned& slot(int key) const {
        __shared__ unsigned slots[TILE];
        const auto swizzled = [](unsigned index) { return (index ^ (index >> KEY_BITS & 31)) * 4; };
        const unsigned mine = swizzled(grouping.thread_part(key)), fixed = swizzled(grouping.key_part(key));
        // Above the bank bits the two parts share none, so that much of the address is an immediate offset.
        return *reinterpret_cast<unsigned*>(reinterpret_cast<char*>(slots) + (mine ^ (fixed & 127)) + (fixed & ~127));
    }

    // A thread writes the slots that it read last time, so one barrier is enough.
    __device__ __forceinline__ void regroup(Grouping next) {
#pragma unroll
        for (int key = 0; key < KEYS; ++key) slot(key) = keys[key];
        if (grouping.window <= 5 && next.window <= 5) __syncwarp();
        else __syncthreads();
        grouping = next;
#pragma unroll
        for (int key = 0; key < KEYS; ++key) keys[key] = slot(key);
    }

    // The steps from bit - 1 down to the window that holds `last`, and then `done(window)`.
    template <int bit, int window, typename Done>
    __device__ __forceinline__ void descend(int last, Done done) {
        if constexpr (bit == 0) {
            done(window);
        } else if (bit == window && bit <= last) {
            done(window);
        } else {
            constexpr int next = bit == window ? window_under(bit) : window;
            if (next != window) regroup({next, false});
            step<bit - 1 - next, false>();
            descend<bit - 1, next>(last, done);
        }
    }

    // Merges runs of 2^(bits - 1) keys, and so on up to the whole tile.
    template <int bits = 1>
    __device__ __forceinline__ void sort() {
        constexpr int window = window_under(bits);
        if (bits == 1) grouping = {0, false};  // unsorted keys may be dealt out in any order
        if (window > 0) regroup({window, true});
        step<bits - 1 - window, true>();
        descend<bits - 1, window>(0, [](int) {});
        if constexpr (bits < TILE_BITS) sort<bits + 1>();
    }
};
