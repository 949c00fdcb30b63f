// The input rows around eight consecutive centres, in registers. They enter and leave eight at a time, so each is read
// once and written once. Row g of tile i is the token 8 i + g - window places after the first centre.
#pragma once
#include "half_rows.cuh"
#include "mma.cuh"

__device__ inline unsigned transposed(unsigned pair) {
#if BY_MMA
    const int lane = threadIdx.x % 32, k = lane / 4 - 2 * (lane % 4);
    const unsigned identity = k == 0 ? 0x3c00 : k == 1 ? 0x3c000000 : 0;
    unsigned d0, d1;
    asm("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %2}, {%3}, {%4, %4};"
        : "=r"(d0), "=r"(d1)
        : "r"(identity), "r"(pair), "r"(0));
    return d0;
#else
    return transpose_matrix(halves_of(pair));
#endif
}

class TileRing {
  public:
    // Each row as it is now, and the sum of its steps so far, which keeps what is too small to show in the row. Both
    // are transposed: a lane has two rows of one dimension.
    Tile now[TILES], changes[TILES]{};

    __device__ TileRing(__half* rows, const Span* spans, int length, int window)
        : inputs(rows), spans(spans), length(length), position(threadIdx.x % 32 / 4 - window) {
#pragma unroll
        for (int tile = 0; tile < TILES; ++tile) put(tile, inputs.load(words[tile] = word_of(tile)));
        next_word = word_of(TILES);
    }

    // Nothing that is loaded here is needed before `end`, so the windows' arithmetic hides the wait.
    __device__ void begin() {
        arriving = inputs.load(arriving_word = next_word);
        next_word = word_of(TILES + 1);
    }

    __device__ void end(Dither dither) {
        write_back(0, dither);
#pragma unroll
        for (int tile = 1; tile < TILES; ++tile)
            now[tile - 1] = now[tile], changes[tile - 1] = changes[tile], words[tile - 1] = words[tile];
        put(TILES - 1, arriving);
        changes[TILES - 1] = {}, words[TILES - 1] = arriving_word;
        position += 8;
    }

    __device__ void finish(Dither dither) const {
#pragma unroll
        for (int tile = 0; tile < TILES - 1; ++tile) write_back(tile, dither);
    }

  private:
    HalfMatrix inputs;
    const Span* spans;
    int length, position;
    unsigned words[TILES], arriving_word, next_word;
    Tile arriving;

    __device__ unsigned word_of(int tile) const {
        const unsigned index = position + 8 * tile;
        return index < length ? spans[index].word : NO_WORD;
    }

    __device__ void put(int tile, const Tile& rows) {
#pragma unroll
        for (int pair = 0; pair < PAIRS; ++pair) now[tile].pairs[pair] = transposed(rows.pairs[pair]);
    }

    __device__ void write_back(int tile, Dither dither) const {
        Tile sums;
#pragma unroll
        for (int pair = 0; pair < PAIRS; ++pair)
            sums.pairs[pair] = transposed(dither(now[tile].pairs[pair], changes[tile].pairs[pair]));
        inputs.add(words[tile], sums);
    }
};
