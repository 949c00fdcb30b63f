// A multicast cluster is xs x ys blocks on neighbouring tiles. Blocks in one row need the same X, and blocks in one
// column the same Y, so each asks TMA for a part and has it delivered to them all.
#pragma once
#include "barriers.cuh"

// This block is number `index` of the `count` blocks, named by `mask`, that need the same operand tile.
struct Sharers {
    int index, count;
    unsigned short mask;
};

// Each side is 1, 2 or 4.
struct Multicast {
    int xs, ys;

    __device__ int size() const { return xs * ys; }
    __device__ int groups_in(unsigned blocks) const { return blocks >> xs / 2 + ys / 2; }
    // A cluster that also splits K holds several such groups.
    __device__ int first() const { return block_in_cluster() & -size(); }
    __device__ int x() const { return blockIdx.x & xs - 1; }
    __device__ int y() const { return (blockIdx.x & size() - 1) >> xs / 2; }

    __device__ Sharers of_x() const {
        const int every_row = (xs == 1 ? 0xffff : xs == 2 ? 0x5555 : 0x1111) & (1 << size()) - 1;
        return {y(), ys, static_cast<unsigned short>(every_row << first() + x())};
    }

    __device__ Sharers of_y() const {
        return {x(), xs, static_cast<unsigned short>((1 << xs) - 1 << first() + y() * xs)};
    }
};

// The others' copies land in this block's stage too, so all must hear that it is free. Call with a whole warp.
class Release {
    bool here, there;
    int block;

  public:
    __device__ Release(Multicast multicast) {
        const int lane = threadIdx.x % 32, size = multicast.size();
        here = lane == 0 && size == 1, there = lane < size && size > 1, block = multicast.first() + lane;
    }

    __device__ void operator()(unsigned empty, bool wanted = true) const {
        if (here && wanted) mbarrier_arrive(empty);
        if (there && wanted) mbarrier_arrive_remote(in_block(empty, block));
    }
};
