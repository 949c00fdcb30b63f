// One block computes TILE_X x TILE_Y outputs over one slice of K with plain multiply-adds, so it runs on every GPU
// from Maxwell on and takes any strides. Each thread keeps up to 8 x 8 sums in registers, which makes one read of
// shared memory feed many multiply-adds, and fetches the next step's operands while it works on this one's.
#include "overflow.cuh"

constexpr int SIDE = 16, THREADS = SIDE * SIDE, STEP = TILE_X == 128 && TILE_Y == 128 ? 8 : 16;

// One operand's tile on its way from global memory through registers to shared memory, where it lies k by k.
template <int ROWS>
struct Feed {
    static_assert(ROWS == 16 || ROWS == 32 || ROWS == 64 || ROWS == 128);
    static constexpr int EACH = ROWS / SIDE, RUN = EACH < 4 ? EACH : 4, FETCHED = ROWS * STEP / THREADS;
    struct alignas(4 * RUN) Run {
        float values[RUN];
    };
    using Tile = float[STEP][ROWS + 4];  // the padding spreads transposing stores over the banks

    const Element* next;
    long long jump, advance;
    int row, k, row_jump, k_jump, rows_left;
    Element held[FETCHED];

    __device__ Feed(const Operand& from, int row0, int k0)
        : advance(STEP * from.k_stride), rows_left(from.rows - row0) {
        const bool along_k = llabs(from.k_stride) <= llabs(from.row_stride);
        row = along_k ? threadIdx.x / STEP : threadIdx.x % ROWS, row_jump = along_k ? THREADS / STEP : 0;
        k = along_k ? threadIdx.x % STEP : threadIdx.x / ROWS, k_jump = along_k ? 0 : THREADS / ROWS;
        next = from.data + (row0 + row) * from.row_stride + (k0 + k) * from.k_stride;
        jump = row_jump * from.row_stride + k_jump * from.k_stride;
    }

    __device__ void fetch(int k_left) {
#pragma unroll
        for (int i = 0; i < FETCHED; ++i)
            held[i] = row + i * row_jump < rows_left && k + i * k_jump < k_left ? next[i * jump] : Element(0.f);
        next += advance;
    }

    __device__ void deposit(Tile& tile) const {
#pragma unroll
        for (int i = 0; i < FETCHED; ++i) tile[k + i * k_jump][row + i * row_jump] = float(held[i]);
    }

    // The i-th of the rows that the thread in position `place` of a side multiplies.
    __device__ static int owned(int place, int i) { return i / RUN * SIDE * RUN + place * RUN + i % RUN; }

    __device__ static void read(float (&values)[EACH], const float* line, int place) {
#pragma unroll
        for (int i = 0; i < EACH; i += RUN) {
            const Run run = *reinterpret_cast<const Run*>(line + owned(place, i));
#pragma unroll
            for (int j = 0; j < RUN; ++j) values[i + j] = run.values[j];
        }
    }
};

using X = Feed<TILE_X>;
using Y = Feed<TILE_Y>;
// Summing each step on its own loses fewer bits over a deep K. The large tile has no registers to spare for it.
constexpr bool SUM_BY_STEP = X::EACH * Y::EACH <= 16;

__global__ void __launch_bounds__(THREADS, 2) gemm(Operand all_x, Operand all_y, Output all_out) {
    __shared__ alignas(16) X::Tile x_tiles[2];
    __shared__ alignas(16) Y::Tile y_tiles[2];
    const int tiles_y = ceil_div(all_out.ys, TILE_Y);
    const InBatch<unsigned> tile(blockIdx.x, ceil_div(all_out.xs, TILE_X) * tiles_y);
    const Operand x = all_x.matrix(tile.matrix), y = all_y.matrix(tile.matrix);
    const Output out = all_out.matrix(tile.matrix);
    const int x0 = tile.piece / tiles_y * TILE_X, y0 = tile.piece % tiles_y * TILE_Y;
    const int x_place = out.along_y ? threadIdx.x / SIDE : threadIdx.x % SIDE;
    const int y_place = out.along_y ? threadIdx.x % SIDE : threadIdx.x / SIDE;
    const Share steps = Split::evenly(ceil_div(x.depth, STEP), gridDim.y).share(blockIdx.y);
    int k_left = x.depth - steps.first * STEP;
    X x_feed(x, x0, steps.first * STEP);
    Y y_feed(y, y0, steps.first * STEP);
    x_feed.fetch(k_left), y_feed.fetch(k_left);

    float sums[X::EACH][Y::EACH] = {};
    for (int step = 0; step < steps.count; ++step) {
        x_feed.deposit(x_tiles[step % 2]), y_feed.deposit(y_tiles[step % 2]);
        __syncthreads();
        k_left = step + 1 < steps.count ? k_left - STEP : 0;
        x_feed.fetch(k_left), y_feed.fetch(k_left);
        float step_sums[X::EACH][Y::EACH] = {};
        auto& target = SUM_BY_STEP ? step_sums : sums;
#pragma unroll
        for (int k = 0; k < STEP; ++k) {
            float xs[X::EACH], ys[Y::EACH];
            X::read(xs, x_tiles[step % 2][k], x_place), Y::read(ys, y_tiles[step % 2][k], y_place);
#pragma unroll
            for (int i = 0; i < X::EACH * Y::EACH; ++i)
                target[i / Y::EACH][i % Y::EACH] += xs[i / Y::EACH] * ys[i % Y::EACH];
        }
        if constexpr (SUM_BY_STEP)
#pragma unroll
            for (int i = 0; i < X::EACH * Y::EACH; ++i)
                sums[i / Y::EACH][i % Y::EACH] += step_sums[i / Y::EACH][i % Y::EACH];
    }
    recompute_overflows<X::EACH * Y::EACH>(&sums[0][0], out, [&](int i) {
        return int2{x0 + X::owned(x_place, i / Y::EACH), y0 + Y::owned(y_place, i % Y::EACH)};
    });
#pragma unroll
    for (int i = 0; i < X::EACH; ++i)
#pragma unroll
        for (int j = 0; j < Y::EACH; ++j)
            out.store(x0 + X::owned(x_place, i), y0 + Y::owned(y_place, j), sums[i][j], blockIdx.y);
}
