// One block per SM screens 64 points a warpgroup against all centres, TILE at a time, and writes only their labels.
// Two warps load points and centres by TMA, and two more gather the points if they are listed. Either stays in shared
// memory for as long as it is needed, if it fits. While one warpgroup compares its scores, the others keep the tensor
// cores busy.
//
// Rows too long to stay come from L2 again for each tile. With ZIGZAG their features come in alternate directions, so
// that a tile starts with what is freshest there.
#include "dependent_launch.cuh"
#include "sm90_pipeline.cuh"
#include "argmin.cuh"

constexpr int THREADS = 128 * (WARPGROUPS + 1);
constexpr int MATH_REGISTERS = WARPGROUPS == 2 ? 232 : WARPGROUPS == 3 ? 160 : 112;
static_assert(WARPGROUPS >= 2 && WARPGROUPS <= 4 && (!ZIGZAG || SUBSTEPS == 4));

struct Maps {
    TensorMap points, centres;
};

__global__ void __launch_bounds__(THREADS, 1)
    screen_points(const __grid_constant__ Maps maps, Screen screen, Selection selection, int* labels,
                  const Progress* progress, int point_stages, int centre_stages) {
    extern __shared__ __align__(1024) unsigned char memory[];
    await_previous_kernel();
    if (progress->stop) return;
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    const int steps = ceil_div(screen.pitch, STEP), tiles = ONE_TILE ? 1 : screen.padded / TILE;
    const bool points_stay = steps <= point_stages, centres_stay = tiles * steps == centre_stages;
    const int start = blockIdx.x * POINTS, stride = gridDim.x * POINTS;
    const Selected selected = Selected::of(selection);
    const int count = selected.count;
    if (start >= count) return;
    const unsigned base = shared_address(memory);
    static_assert(2 * 16 * MAX_STAGES <= 1024);
    Ring<POINTS> points{base, base + 1024, point_stages};
    Ring<TILE> centres{base + 16 * MAX_STAGES, points.tiles + point_stages * points.BYTES, centre_stages};
    if (warp == 0) points.init(selected.listed ? GATHERERS : 1), centres.init(1), mbarrier_publish();
    __syncthreads();

    if (warp < MATH_WARPS) {
        claim_registers<MATH_REGISTERS>();
        const float share = ErrorBound(screen).share();
        // Neighbouring lanes keep one of their two points' norms each, since registers are short.
        const int place = 16 * warp + threadIdx.x % 32 / 4;
        if (warp / 4 == WARPGROUPS - 1) pass_turn();
        selected.specialize([&](Selected selected) {
            const auto norm_from = [&](int first) {
                return selected.norm(first + place + 8 * int(threadIdx.x % 2), screen.point_norms);
            };
            float next_norm = norm_from(start);
            for (int first = start; first < count; first += stride) {
                const float norm = next_norm;
                next_norm = norm_from(first + stride);
                Multiplier multiplier(points, steps, warp, selected.listed);
                if (centres_stay) centres.parity = 0;
                Argmin two[2];
                WgmmaTile scores;
#pragma unroll 1
                for (int tile = 0; tile < tiles; ++tile) {
                    start_scores(scores, screen, share, tile,
                                 {__shfl_sync(~0u, norm, 0, 2), __shfl_sync(~0u, norm, 1, 2)});
                    multiplier.multiply(scores, centres, !centres_stay, tile == 0, tile == tiles - 1);
                    update_argmins(two, scores, tile);
                }
                decide(two, screen, ErrorBound(screen), selected, first + place, norm, labels, selection);
            }
        });
    } else {
        release_registers<32>();
        const int passes = points_stay ? 1 : tiles;
        if (warp >= MATH_WARPS + 2 && selected.listed) {
            for (int first = start; first < count; first += stride) {
                int rows[POINTS / GATHERERS];
#pragma unroll
                for (int i = 0; i < POINTS / GATHERERS; ++i)
                    rows[i] = selected.point(first + i * GATHERERS + threadIdx.x % GATHERERS);
                for (int pass = 0; pass < passes; ++pass)
                    points.gather(screen.points, screen.pitch, rows, steps, ZIGZAG && pass % 2);
            }
            copy_async_commit(), copy_async_wait<0>();
        } else if (warp == MATH_WARPS && !selected.listed) {
            for (int first = start; first < count; first += stride)
                for (int pass = 0; pass < passes; ++pass)
                    points.fill(maps.points, first, steps, passes == 1, ZIGZAG && pass % 2);
        } else if (warp == MATH_WARPS + 1) {
            for (int first = start; first < (centres_stay ? start + 1 : count); first += stride)
                for (int tile = 0; tile < tiles; ++tile)
                    centres.fill(maps.centres, tile * TILE, steps, false, ZIGZAG && !points_stay && tile % 2);
        }
    }
}
