// One block per SM screens 64 points a warpgroup against all centres, TILE at a time, and writes only their labels.
// Two warps ask the copy engine for points and for centres. Either stays in shared memory for as long as it is needed,
// if it fits. While one warpgroup compares its scores, the others keep the tensor cores busy.
#define WGMMA_N TILE
#include "barriers.cuh"
#include "shared_memory.cuh"
#include "standings.cuh"
#include "tma.cuh"
#include "wgmma.cuh"

constexpr int POINTS = 64 * WARPGROUPS, MATH_WARPS = 4 * WARPGROUPS, THREADS = 128 * (WARPGROUPS + 1);
constexpr int LINE_BYTES = 128, STEP = 64, MAX_STAGES = 32;
constexpr int MATH_REGISTERS = WARPGROUPS == 2 ? 232 : WARPGROUPS == 3 ? 160 : 112;
static_assert(WARPGROUPS >= 2 && WARPGROUPS <= 4 && LAST_SUBSTEPS >= 1 && LAST_SUBSTEPS <= 4);

struct Maps {
    TensorMap points, centres;
};

// Stages of STEP features of ROWS rows, each with a barrier for "full" and one for "empty".
template <int ROWS>
struct Ring {
    static constexpr int BYTES = ROWS * LINE_BYTES;
    unsigned barriers, tiles;
    int stages, stage = 0, parity = 0;

    __device__ unsigned full() const { return barriers + 16 * stage; }
    __device__ unsigned empty() const { return full() + 8; }
    __device__ unsigned tile() const { return tiles + stage * BYTES; }

    __device__ void advance() {
        if (++stage == stages) stage = 0, parity ^= 1;
    }

    // Call with all of one warp, as for `fill`.
    __device__ void init() const {
        const int lane = threadIdx.x % 32;
        if (lane < stages) mbarrier_init(barriers + 16 * lane, 1), mbarrier_init(barriers + 16 * lane + 8, MATH_WARPS);
    }

    __device__ void fill(const TensorMap& map, int row, int steps, bool once) {
#pragma unroll 1
        for (int step = 0; step < steps; ++step, advance()) {
            mbarrier_wait(empty(), parity ^ 1);
            if (elected()) {
                mbarrier_expect(full(), BYTES);
                if (once)
                    tma_load_once(tile(), map, step * STEP, row, full());
                else
                    tma_load(tile(), map, step * STEP, row, full());
            }
            __syncwarp();
        }
    }
};

// One tile's products. A step's stages are released, if `free_*` allows, once the next step is under way.
__device__ inline void multiply(WgmmaTile& products, Ring<POINTS>& points, Ring<TILE>& centres, int steps, int warp,
                                bool free_points, bool free_centres) {
    unsigned used_points = 0, used_centres = 0;
    const auto release = [&] {
        if (threadIdx.x % 32 == 0 && free_points) mbarrier_arrive(used_points);
        if (threadIdx.x % 32 == 0 && free_centres) mbarrier_arrive(used_centres);
    };
    const auto take_step = [&](auto substeps, bool first) {
        const auto x = wgmma_descriptor(points.tile() + warp / 4 * 64 * LINE_BYTES), c = wgmma_descriptor(centres.tile());
        mbarrier_wait(points.full(), points.parity);
        mbarrier_wait(centres.full(), centres.parity);
        wgmma_begin();
#pragma unroll
        for (int i = 0; i < substeps.value; ++i) wgmma_f16<false, false>(products, x + 2 * i, c + 2 * i, !first || i > 0);
        wgmma_commit();
        wgmma_wait<1>();
        if (!first) release();
        used_points = points.empty(), used_centres = centres.empty();
        points.advance(), centres.advance();
    };
    wgmma_pin(products);
#pragma unroll 1
    for (int step = 0; step < steps - 1; ++step) take_step(std::integral_constant<int, 4>(), step == 0);
    take_step(std::integral_constant<int, LAST_SUBSTEPS>(), steps == 1);
    wgmma_wait<0>();
    wgmma_pin(products);
    release();
}

__global__ void __launch_bounds__(THREADS, 1)
screen_points(const __grid_constant__ Maps maps, Screen screen, int count, int* labels, const Progress* progress,
              int point_stages, int centre_stages) {
    extern __shared__ __align__(1024) unsigned char memory[];
    if (progress->stop) return;
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    const int steps = ceil_div(screen.pitch, STEP), tiles = ONE_TILE ? 1 : screen.padded / TILE;
    const bool points_stay = steps <= point_stages, centres_stay = tiles * steps == centre_stages;
    const int start = blockIdx.x * POINTS, stride = gridDim.x * POINTS;
    const unsigned base = shared_address(memory);
    static_assert(2 * 16 * MAX_STAGES <= 1024);
    Ring<POINTS> points{base, base + 1024, point_stages};
    Ring<TILE> centres{base + 16 * MAX_STAGES, points.tiles + point_stages * points.BYTES, centre_stages};
    if (warp == 0) points.init(), centres.init(), mbarrier_publish();
    __syncthreads();

    if (warp < MATH_WARPS) {
        claim_registers<MATH_REGISTERS>();
        const ErrorBound error(screen);
        WgmmaTile products;
        for (int first = start; first < count; first += stride) {
            const int point = first + 16 * warp + threadIdx.x % 32 / 4;
            const float norms[2] = {screen.point_norms[min(point, count - 1)], screen.point_norms[min(point + 8, count - 1)]};
            const Ring<POINTS> rewound = points;
            if (centres_stay) centres.parity = 0;
            Standings two[2];
#pragma unroll 1
            for (int tile = 0; tile < tiles; ++tile) {
                if (points_stay) points = rewound;
                multiply(products, points, centres, steps, warp, !points_stay || tile == tiles - 1, !centres_stay);
                enter_tile(two, products, screen, error, tile);
            }
#pragma unroll
            for (int i = 0; i < 2; ++i) two[i].decide(screen, error, point + 8 * i, point + 8 * i < count, norms[i], labels);
        }
    } else {
        release_registers<32>();
        if (warp == MATH_WARPS) {
            const int passes = points_stay ? 1 : tiles;
            for (int first = start; first < count; first += stride)
                for (int pass = 0; pass < passes; ++pass) points.fill(maps.points, first, steps, passes == 1);
        } else if (warp == MATH_WARPS + 1) {
            for (int first = start; first < (centres_stay ? start + 1 : count); first += stride)
                for (int tile = 0; tile < tiles; ++tile) centres.fill(maps.centres, tile * TILE, steps, false);
        }
    }
}
