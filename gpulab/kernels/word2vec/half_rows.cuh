// Rows of 16-bit floats, in the layout of the tensor cores' operands. A warp holds eight rows, each in a quad of
// lanes, and CHUNKS times 32 of their dimensions. A lane has 16 bytes of each chunk. Rows lie STRIDE elements apart,
// and only their first PIECES times 16 bytes are in use.
#pragma once
#include <cuda_fp16.h>

#include "plan.cuh"

constexpr int PAIRS = 4 * CHUNKS, WARPS = (PIECES + PAIRS - 1) / PAIRS, THREADS = 32 * WARPS;
static_assert(8 * PIECES <= STRIDE && STRIDE % 8 == 0);

__device__ inline unsigned bits_of(__half2 pair) { return reinterpret_cast<unsigned&>(pair); }

__device__ inline __half2 halves_of(unsigned bits) { return reinterpret_cast<__half2&>(bits); }

// Across the warp, each pair is one 8 x 8 matrix.
struct Tile {
    unsigned pairs[PAIRS];
};

// Stochastic rounding. An atomic addition rounds to the nearest half, which would lose every small change. So a change
// gets noise that is uniform over one unit in the last place of the element: the sum is then right on average.
class Dither {
  public:
    __device__ explicit Dither(unsigned random_bits) {
        const __half2 from_one_to_two = halves_of((random_bits & 0x03fe03fe) | 0x3c013c01);
        share = __hfma2(from_one_to_two, __float2half2_rn(0x1p-10f), __float2half2_rn(-0x1.8p-10f));
    }

    __device__ unsigned operator()(unsigned elements, unsigned changes = 0) const {
        const __half2 powers_of_two = halves_of(elements & 0x7c007c00);
        return bits_of(__hfma2(powers_of_two, share, halves_of(changes)));
    }

  private:
    __half2 share;
};

// Other blocks change the rows all the time, so loads go past the L1 cache and changes are added atomically.
class HalfMatrix {
  public:
    __device__ explicit HalfMatrix(__half* rows)
        : piece(threadIdx.x / 32 * PAIRS + threadIdx.x % 4), mine(__cvta_generic_to_global(rows + 8 * piece)) {}

    // Each quad gives its own word.
    __device__ Tile load(unsigned word) const {
        Tile tile{};
#pragma unroll
        for (int chunk = 0; chunk < CHUNKS; ++chunk) {
            unsigned* to = tile.pairs + 4 * chunk;
            if (word != NO_WORD && has(chunk))
                asm volatile("ld.global.cg.v4.b32 {%0, %1, %2, %3}, [%4];"
                             : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                             : "l"(address(word & ~READ_ONLY, chunk)));
        }
        return tile;
    }

    __device__ void add(unsigned word, const Tile& changes) const {
#pragma unroll
        for (int chunk = 0; chunk < CHUNKS; ++chunk) {
            const unsigned* from = changes.pairs + 4 * chunk;
            if (!(word & READ_ONLY) && has(chunk))
                asm volatile("red.global.add.noftz.v4.f16x2 [%0], {%1, %2, %3, %4};" ::"l"(address(word, chunk)),
                             "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3]));
        }
    }

  private:
    int piece;
    size_t mine;

    __device__ bool has(int chunk) const {
        return (WARPS - 1) * PAIRS + 4 * chunk + 3 < PIECES || piece + 4 * chunk < PIECES;
    }

    __device__ size_t address(unsigned word, int chunk) const {
        return mine + size_t{word} * (STRIDE * sizeof(__half)) + 64 * chunk;
    }
};
