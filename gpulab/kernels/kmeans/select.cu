// One block takes the centres' move off the leads of THREADS x EACH points, and lists those that have none left. It
// reads 2 bytes of each, where the screen would read a row. The list's order varies, and changes no result.
#include "dependent_launch.cuh"
#include "selection.cuh"

constexpr int THREADS = 256, EACH = 8;

__global__ void __launch_bounds__(THREADS)
    select_points(Selection selection, const float* norms, const Progress* progress) {
    __shared__ int of_warp[THREADS / 32], base, chosen[THREADS * EACH];
    await_previous_kernel();
    const Drift drift = *selection.drift;
    if (__syncthreads_or(progress->stop || drift.listed > selection.room)) return;
    const int first = (blockIdx.x * THREADS + threadIdx.x) * EACH, lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    unsigned spent = 0;
    if (first < selection.points) {
        uint4& stored = *reinterpret_cast<uint4*>(selection.leads + first);
        uint4 word = stored;
        BFloat16 leads[EACH];
        memcpy(leads, &word, sizeof word);
#pragma unroll
        for (int i = 0; i < EACH; ++i) {
            leads[i] = fmaxf(__fsub_rd(leads[i], drift.loss), 0);
            spent |= (leads[i] == 0 && first + i < selection.points) << i;
        }
        memcpy(&word, leads, sizeof word);
        stored = word;
    }

    const int end = sum_to_lane(__popc(spent));
    if (lane == 31) of_warp[warp] = end;
    __syncthreads();
    const int all = warp_sum(lane < THREADS / 32 ? of_warp[lane] : 0);
    if (threadIdx.x == 0) base = all ? atomicAdd(&selection.drift->listed, all) : 0;
    int place = warp_sum(lane < warp ? of_warp[lane] : 0) + end - __popc(spent);
#pragma unroll
    for (int i = 0; i < EACH; ++i)
        if (spent >> i & 1) chosen[place++] = first + i;
    __syncthreads();
    if (base + all > selection.room) return;
#pragma unroll 4
    for (int i = threadIdx.x; i < all; i += THREADS) selection.list[base + i] = {chosen[i], __ldg(norms + chosen[i])};
}
