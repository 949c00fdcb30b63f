// How a cluster adds up its blocks' sums for one tile. The tile is dealt out in pieces of 16 x 8 sums, one float4 a
// lane. Each piece goes straight into its owner's shared memory, where it is added in a fixed order and written out.
#pragma once
#include "fragment_writer.cuh"
#include "overflow.cuh"
#include "sm90_multiply.cuh"

constexpr int COLUMNS = TILE_Y / 8, PIECES = MATH_WARPS * COLUMNS, PIECE_BYTES = 32 * sizeof(float4);

__device__ inline int bytes_to_receive(int rank, int cluster) {
    return ceil_div(PIECES - rank, cluster) * (cluster - 1) * PIECE_BYTES;
}

// A warp adds up those of its own pieces that its block owns, so the block's own share never leaves the SM.
class Exchange {
    unsigned inbox, barrier;
    int rank, cluster, first_slot, first_owner;

  public:
    __device__ Exchange(const Ring& ring, int warp, int rank, int cluster, bool overlaid)
        : inbox((overlaid ? ring.tiles : ring.end()) + threadIdx.x % 32 * sizeof(float4)), barrier(ring.spare_barrier()), rank(rank),
          cluster(cluster), first_slot(warp * COLUMNS / cluster), first_owner(warp * COLUMNS % cluster) {}

    __device__ void send(const WgmmaTile& sums, Multicast multicast) const {
        const int same_tile = blockIdx.x & multicast.size() - 1;
        unsigned place = inbox + (first_slot * cluster + rank) * PIECE_BYTES;
#pragma unroll
        for (int column = 0, owner = first_owner; column < COLUMNS; ++column) {
            const float* s = sums + 4 * column;
            const int block = owner * multicast.size() + same_tile;
            if (owner == rank) shared_at<float4>(place) = {s[0], s[1], s[2], s[3]};
            else store_remote(in_block(place, block), {s[0], s[1], s[2], s[3]}, in_block(barrier, block));
            if (++owner == cluster) owner = 0, place += cluster * PIECE_BYTES;
        }
    }

    __device__ void receive(const Output& out, int x, int y0) const {
        const FragmentWriter write(out, x);
        const bool wraps = rank < first_owner;
        unsigned slot = inbox + (first_slot + wraps) * cluster * PIECE_BYTES;
        mbarrier_wait<true>(barrier, 0);
#pragma unroll 1
        for (int column = rank - first_owner + wraps * cluster; column < COLUMNS; column += cluster) {
            float4 total = shared_at<float4>(slot);
#pragma unroll
            for (int sender = 1; sender < 8; ++sender) {
                if (sender % 2 == 0 && sender >= cluster) break;
                const float4 v = sender < cluster ? shared_at<float4>(slot + sender * PIECE_BYTES) : float4{};
                total.x += v.x, total.y += v.y, total.z += v.z, total.w += v.w;
            }
            float sums[] = {total.x, total.y, total.z, total.w};
            recompute_overflows(sums, out, x, y0 + 8 * column);
            write(y0 + 8 * column, {sums[0], sums[1], sums[2], sums[3]});
            slot += cluster * PIECE_BYTES;
        }
    }
};
