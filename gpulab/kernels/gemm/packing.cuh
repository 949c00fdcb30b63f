// One launch packs both operands, or just one.
#pragma once
#include "dependent_launch.cuh"
#include "lines.cuh"

struct Packing {
    Operand whole, packed;
    long long low_offset;  // where a float32 operand is split into TF32 planes: the elements between them
    unsigned blocks, matrices;
    int mn_major, tile_rows;

    __device__ uint4* target(unsigned matrix) const {
        return reinterpret_cast<uint4*>(const_cast<Element*>(packed.data) + packed.stack.offset(matrix));
    }
};

struct Packings {
    Packing each[2];

    __device__ const Packing& mine() const { return each[blockIdx.x >= each[0].blocks]; }
    __device__ unsigned block() const { return blockIdx.x - (blockIdx.x >= each[0].blocks) * each[0].blocks; }
};
