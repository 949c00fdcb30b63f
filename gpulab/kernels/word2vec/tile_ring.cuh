// The input rows around eight consecutive centres, in registers. They enter and leave eight at a time, so each is read
// once and written once. Row g of tile i is the token 8 i + g - window places after the first centre.
#pragma once
#include "half_rows.cuh"
#include "mma.cuh"

class TileRing {
  public:
    // Each row as it is now, and the sum of its steps so far, which keeps what is too small to show in the row. Both
    // are transposed: a lane has two rows of one dimension.
    Tile now[TILES], changes[TILES]{};

    __device__ TileRing(__half* rows, const Span* spans, int length, int window)
        : inputs(rows), spans(spans), length(length), position(threadIdx.x % 32 / 4 - window) {
#pragma unroll
        for (int tile = 0; tile < TILES; ++tile) put(tile, inputs.load(word_of(tile)));
        next_word = word_of(TILES);
    }

    // Nothing that is loaded here is needed before `end`, so the windows' arithmetic hides the wait.
    __device__ void begin() {
        arriving = inputs.load(next_word);
        next_word = word_of(TILES + 1);
        leaving_word = word_of(0);
    }

    __device__ void end(Dither dither) {
        write_back(0, leaving_word, dither);
#pragma unroll
        for (int tile = 1; tile < TILES; ++tile) now[tile - 1] = now[tile], changes[tile - 1] = changes[tile];
        put(TILES - 1, arriving);
        changes[TILES - 1] = {};
        position += 8;
    }

    __device__ void finish(Dither dither) const {
#pragma unroll
        for (int tile = 0; tile < TILES - 1; ++tile) write_back(tile, word_of(tile), dither);
    }

  private:
    HalfMatrix inputs;
    const Span* spans;
    int length, position;
    unsigned next_word, leaving_word;
    Tile arriving;

    __device__ unsigned word_of(int tile) const {
        const unsigned index = position + 8 * tile;
        return index < length ? spans[index].word : NO_WORD;
    }

    __device__ void put(int tile, const Tile& rows) {
#pragma unroll
        for (int pair = 0; pair < PAIRS; ++pair) now[tile].pairs[pair] = transpose_matrix(rows.pairs[pair]);
    }

    __device__ void write_back(int tile, unsigned word, Dither dither) const {
        Tile sums;
#pragma unroll
        for (int pair = 0; pair < PAIRS; ++pair)
            sums.pairs[pair] = transpose_matrix(dither(now[tile].pairs[pair], changes[tile].pairs[pair]));
        inputs.add(word, sums);
    }
};
