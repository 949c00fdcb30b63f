// Each warp screens FRAGMENTS x 16 points against all centres, TILE at a time, from Ampere on. A dot product may take
// its features in any order, so each lane loads 16 consecutive bytes straight into tensor-core operands. With no shared
// memory and no barrier, many warps overlap their loads, which is what counts when there are few centres.
#include "dependent_launch.cuh"
#include "mma.cuh"
#include "argmin.cuh"

constexpr int THREADS = 128, STEP = 32;

__device__ __forceinline__ void screen_warp(const Screen& screen, const Selection& selection, Selected selected,
                                            int* labels) {
    const int lane = threadIdx.x % 32, chunks = screen.pitch / 8, tiles = ONE_TILE ? 1 : screen.padded / TILE;
    const int first = (blockIdx.x * (THREADS / 32) + threadIdx.x / 32) * 16 * FRAGMENTS + lane / 4;
    if (first - lane / 4 >= selected.count) return;
    const ErrorBound error(screen);
    const uint4* rows[FRAGMENTS][2];
    float norms[FRAGMENTS][2];
#pragma unroll
    for (int i = 0; i < 2 * FRAGMENTS; ++i) {
        const size_t point = selected.point(first + 8 * i);
        rows[i / 2][i % 2] = reinterpret_cast<const uint4*>(screen.points) + point * chunks;
        norms[i / 2][i % 2] = selected.norm(first + 8 * i, screen.point_norms);
    }

    Argmin argmins[FRAGMENTS][2];
#pragma unroll 1
    for (int tile = 0; tile < tiles; ++tile) {
        const uint4* centres = reinterpret_cast<const uint4*>(screen.centres) + size_t(tile * TILE + lane / 4) * chunks;
        float scores[FRAGMENTS][TILE / 2] = {};
#pragma unroll 1
        for (int step = 0; step < ceil_div(screen.pitch, STEP); ++step) {
            const int chunk = 4 * step + lane % 4;
            uint4 x[FRAGMENTS][2] = {}, c[TILE / 8] = {};
            if (chunk < chunks) {
#pragma unroll
                for (int i = 0; i < 2 * FRAGMENTS; ++i) x[i / 2][i % 2] = __ldg(rows[i / 2][i % 2] + chunk);
#pragma unroll
                for (int j = 0; j < TILE / 8; ++j) c[j] = __ldg(centres + 8 * j * chunks + chunk);
            }
            if (step == 0) {  // only now, so that the norms and the points load together
#pragma unroll
                for (int i = 0; i < FRAGMENTS; ++i) start_scores(scores[i], screen, error.share(), tile, norms[i]);
            }
#pragma unroll
            for (int i = 0; i < FRAGMENTS; ++i)
#pragma unroll
                for (int j = 0; j < TILE / 8; ++j) {
                    auto& four = reinterpret_cast<float (&)[4]>(scores[i][4 * j]);
                    mma_f16(four, {x[i][0].x, x[i][1].x, x[i][0].y, x[i][1].y}, c[j].x, c[j].y);
                    mma_f16(four, {x[i][0].z, x[i][1].z, x[i][0].w, x[i][1].w}, c[j].z, c[j].w);
                }
        }
#pragma unroll
        for (int i = 0; i < FRAGMENTS; ++i) update_argmins(argmins[i], scores[i], tile);
    }
#pragma unroll
    for (int i = 0; i < FRAGMENTS; ++i)
        decide(argmins[i], screen, error, selected, first + 16 * i, lane % 2 ? norms[i][1] : norms[i][0], labels,
               selection);
}

__global__ void __launch_bounds__(THREADS)
    screen_points(Screen screen, Selection selection, int* labels, const Progress* progress) {
    await_previous_kernel();
    if (progress->stop) return;
    Selected::of(selection).specialize([&](Selected selected) { screen_warp(screen, selection, selected, labels); });
}
