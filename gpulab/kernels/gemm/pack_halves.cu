// One block turns one patch of a float32 operand into float16 parts (halves.cuh). It reads the patch once, along
// memory, and keeps it in shared memory while it finds the scale.
#include "halves.cuh"
#include "packing.cuh"

constexpr int WARPS = 8, THREADS = 32 * WARPS, MOST_ROWS = 128, DEPTH = PATCH_STEPS * STEP;
constexpr int RUNS = DEPTH / RUN, EACH = MOST_ROWS * RUNS / THREADS;

// The largest magnitude of some floats, and the least that is not zero.
struct Range {
    float largest = 0;
    unsigned least = ~0u;  // twice its bits less one, which drops the sign and puts zero last

    __device__ void add(float value) {
        largest = fmaxf(largest, fabsf(value)), least = min(least, 2 * __float_as_uint(value) - 1);
    }

    // Call with the whole block.
    __device__ void combine() {
        __shared__ uint2 of_warps[WARPS];
        const uint2 mine = {__reduce_max_sync(~0u, __float_as_uint(largest)), __reduce_min_sync(~0u, least)};
        if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = mine;
        __syncthreads();
#pragma unroll
        for (const uint2 each : of_warps) largest = fmaxf(largest, __uint_as_float(each.x)), least = min(least, each.y);
    }
};

__global__ void __launch_bounds__(THREADS, 3) pack_halves(const __grid_constant__ Packings jobs) {
    __shared__ alignas(16) float patch[MOST_ROWS][DEPTH];
    // The swizzle keeps transposing stores off each other's banks.
    const auto at = [&](int row, int k) { return &patch[row][k ^ row / 4 % 8 * 4]; };
    const Packing& job = jobs.mine();
    Lines from(job.whole, job.mn_major);
    const int patches = ceil_div(job.whole.depth, DEPTH), tiles = ceil_div(job.whole.rows, job.tile_rows);
    const InBatch<unsigned> place(jobs.block(), tiles * patches);
    // Neighbouring blocks read neighbouring memory.
    const int tile = job.mn_major ? place.piece % tiles : place.piece / patches;
    const int number = job.mn_major ? place.piece / tiles : place.piece % patches;
    const int row0 = tile * job.tile_rows, k0 = number * DEPTH, rows = min(job.tile_rows, job.whole.rows - row0);
    const int warp_row = threadIdx.x / 64 * 32, warp_k = threadIdx.x / 32 % 2 * 32;
    from.data += job.whole.stack.offset(place.matrix);
    uint4* to = job.target(place.matrix);
    admit_next_kernel(), await_previous_kernel();

    if (warp_row < rows) {
        const int row = row0 + warp_row, k = k0 + warp_k;
        read_group(from, job.mn_major ? k : row, job.mn_major ? row : k, GROUP_LINES,
                   [&](int line, int chunk, uint4 value) {
                       const unsigned four[] = {value.x, value.y, value.z, value.w};
                       if (!job.mn_major) *reinterpret_cast<uint4*>(at(warp_row + line, warp_k + 4 * chunk)) = value;
                       else
#pragma unroll
                           for (int i = 0; i < 4; ++i)
                               *at(warp_row + 4 * chunk + i, warp_k + line) = __uint_as_float(four[i]);
                   });
    }
    __syncthreads();
    const int run = threadIdx.x % RUNS, first_row = threadIdx.x / RUNS;
    float4 values[EACH][2];
    Range range;
#pragma unroll
    for (int i = 0; i < 2 * EACH; ++i) {
        const int row = first_row + i / 2 * THREADS / RUNS;
        const float4 v = row < rows ? *reinterpret_cast<float4*>(at(row, RUN * run + i % 2 * 4)) : float4{};
        range.add(v.x), range.add(v.y), range.add(v.z), range.add(v.w), values[i / 2][i % 2] = v;
    }
    range.combine();

    // Below the lowest exponent `up` would not be a float, and there every float fits as it is.
    constexpr int LOWEST = 15, OF_ONE = 127, TOP = 14;
    const int exponent = range.largest == 0 ? OF_ONE + TOP : max(__float_as_int(range.largest) >> 23, LOWEST);
    const float up = __int_as_float(2 * OF_ONE + TOP - exponent << 23), down = __int_as_float(exponent - TOP << 23);
    const bool wide = exponent > LOWEST && range.least < 2 * __float_as_uint(LEAST_HALF * down);
    const long long pitch = job.packed.row_stride / CHUNK;
    if (threadIdx.x == 0) to[(job.whole.rows + tile) * pitch + number] = {wide ? 0 : __float_as_uint(down)};
#pragma unroll
    for (int i = 0; i < EACH; ++i) {
        const int row = first_row + i * THREADS / RUNS;
        if (row >= rows) break;
        uint4* line = to + (row0 + row) * pitch + (PATCH_STEPS * number + run / 4) * 8;
        if (wide) {
            reinterpret_cast<float4*>(line)[run % 4 * 2] = values[i][0];
            reinterpret_cast<float4*>(line)[run % 4 * 2 + 1] = values[i][1];
            continue;
        }
        alignas(16) __half2 high[4], low[4];
#pragma unroll
        for (int j = 0; j < 4; ++j) {
            const float4 v = values[i][j / 2];
            const float first = (j % 2 ? v.z : v.x) * up, second = (j % 2 ? v.w : v.y) * up;
            high[j] = __floats2half2_rn(first, second);
            low[j] = __floats2half2_rn((first - __low2float(high[j])) * LOW_LIFT,
                                       (second - __high2float(high[j])) * LOW_LIFT);
        }
        line[run % 4] = *reinterpret_cast<uint4*>(high), line[4 + run % 4] = *reinterpret_cast<uint4*>(low);
    }
}
