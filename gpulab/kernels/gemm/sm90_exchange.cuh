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
    int rank, cluster, reciprocal, first_slot, first_owner;

    // Exact for a piece's number. It lets each piece find its place by itself, and not from the one before.
    __device__ unsigned over_cluster(unsigned piece) const { return piece * reciprocal >> 16; }

  public:
    // One barrier counts the bytes that have come, and the next the cluster's warps that have finished multiplying.
    __device__ static void init(const Ring& ring, int cluster) {
        mbarrier_init(ring.spare_barrier(), 1), mbarrier_init(ring.spare_barrier() + 8, cluster * MATH_WARPS);
    }

    // An `overlaid` inbox lies where the operands were.
    __device__ Exchange(const Ring& ring, int warp, int rank, int cluster, bool overlaid)
        : inbox((overlaid ? ring.tiles : ring.end()) + threadIdx.x % 32 * sizeof(float4)),
          barrier(ring.spare_barrier()), rank(rank), cluster(cluster), reciprocal(ceil_div(1 << 16, cluster)),
          first_slot(over_cluster(warp * COLUMNS)), first_owner(warp * COLUMNS - first_slot * cluster) {}

    // Waits until the whole cluster has finished with its operands. The cluster's own barrier cannot serve: it hung
    // where the other warps had arrived at it early.
    __device__ void await_room(Multicast multicast) const {
        const int lane = threadIdx.x % 32, same_tile = blockIdx.x & multicast.size() - 1;
        __syncwarp();
        if (lane < cluster) mbarrier_arrive_remote(in_block(barrier + 8, lane * multicast.size() + same_tile));
        mbarrier_wait<true>(barrier + 8, 0);
    }

    __device__ void send(const WgmmaTile& sums, Multicast multicast) const {
        const unsigned same_tile = blockIdx.x & multicast.size() - 1, first_piece = threadIdx.x / 32 * COLUMNS;
#pragma unroll
        for (int column = 0; column < COLUMNS; ++column) {
            const float* s = sums + 4 * column;
            const unsigned piece = first_piece + column, slot_start = over_cluster(piece) * cluster;
            const unsigned owner = piece - slot_start, block = owner * multicast.size() + same_tile;
            const unsigned place = inbox + (slot_start + rank) * PIECE_BYTES;
            if (owner == rank) shared_at<float4>(place) = {s[0], s[1], s[2], s[3]};
            else store_remote(in_block(place, block), {s[0], s[1], s[2], s[3]}, in_block(barrier, block));
        }
    }

    __device__ void receive(const Output& out, int x, int y0) const {
        const FragmentWriter write(out, x);
        if (__builtin_expect(write.suits(), true))
            add_up<(COLUMNS > 8 ? 4 : COLUMNS > 4 ? 3 : COLUMNS > 2 ? 2 : 1)>(out, x, y0, write);
        else
            add_up<1>(out, x, y0, [&](const float (&s)[4], int y, int, int) {
                out.store_fragment(x, y, {s[0], s[1], s[2], s[3]}, blockIdx.y);
            });
    }

  private:
    // Takes BATCH pieces at a time, so that their latencies overlap.
    template <int BATCH, class Write>
    __device__ void add_up(const Output& out, int x, int y0, Write write) const {
        constexpr int SENDERS = BATCH <= 2 ? 4 : 2;
        const bool wraps = rank < first_owner;
        const int slot_bytes = cluster * PIECE_BYTES, first_column = rank - first_owner + wraps * cluster;
        unsigned slot = inbox + (first_slot + wraps) * slot_bytes;
        mbarrier_wait<true>(barrier, 0);
#pragma unroll 1
        for (int column = first_column; column < COLUMNS; column += BATCH * cluster, slot += BATCH * slot_bytes) {
            float sums[4 * BATCH] = {};
            int count = 0;
#pragma unroll
            for (int i = 0; i < BATCH; ++i) count += column + i * cluster < COLUMNS;
#pragma unroll 1
            for (int sender = 0; sender < cluster; sender += SENDERS)
#pragma unroll
                for (int i = 0; i < SENDERS * BATCH; ++i) {
                    float4 v = {};
                    if (i / SENDERS < count && sender + i % SENDERS < cluster)
                        v = shared_at<float4>(slot + i / SENDERS * slot_bytes + (sender + i % SENDERS) * PIECE_BYTES);
                    float* s = sums + i / SENDERS * 4;
                    s[0] += v.x, s[1] += v.y, s[2] += v.z, s[3] += v.w;
                }
            const int y = y0 + 8 * column;
            recompute_overflows<4 * BATCH>(sums, out,
                                           [&](int i) { return fragment_place(x, y + i / 4 * 8 * cluster, i % 4); });
            write(sums, y, 8 * cluster, count);
        }
    }
};
