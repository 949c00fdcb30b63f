// A row of either matrix is spread over a block, four floats to a thread. OWNERS threads hold it, and the rest of the
// last warp holds zeros. Rows lie STRIDE floats apart.
#pragma once
#include "plan.cuh"

constexpr int WARPS = (OWNERS + 31) / 32, THREADS = 32 * WARPS;
static_assert(4 * OWNERS <= STRIDE && STRIDE % 4 == 0);

__device__ inline bool is_owner() { return OWNERS == THREADS || threadIdx.x < OWNERS; }

__device__ inline float4 operator-(float4 a, float4 b) { return {a.x - b.x, a.y - b.y, a.z - b.z, a.w - b.w}; }

__device__ inline float dot(float4 a, float4 b) { return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; }

// y + a x
__device__ inline float4 plus_scaled(float4 y, float a, float4 x) {
    return {fmaf(a, x.x, y.x), fmaf(a, x.y, y.y), fmaf(a, x.z, y.z), fmaf(a, x.w, y.w)};
}

// Other blocks change the rows all the time, so loads go past the L1 cache and changes are added atomically. Hopper
// adds 16 bytes at once. Before it, a thread's floats lie OWNERS apart, so that each 4-byte addition is coalesced.
class Matrix {
  public:
    __device__ explicit Matrix(float* rows)
        : mine(__cvta_generic_to_global(rows + (SIDE_BY_SIDE ? 4 : 1) * threadIdx.x)) {}

    __device__ float4 load(unsigned word) const {
        if (!is_owner() || word == NO_WORD) return {};
        const float* at = row(word & ~READ_ONLY);
        if constexpr (SIDE_BY_SIDE) return __ldcg(reinterpret_cast<const float4*>(at));
        else return {__ldcg(at), __ldcg(at + OWNERS), __ldcg(at + 2 * OWNERS), __ldcg(at + 3 * OWNERS)};
    }

    __device__ void add(unsigned word, float4 change) const {
        if (!is_owner() || word & READ_ONLY) return;
        float* at = row(word);
#if __CUDA_ARCH__ >= 900
        asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(at)), "f"(change.x),
                     "f"(change.y), "f"(change.z), "f"(change.w)
                     : "memory");
#else
        atomicAdd(at, change.x);
        atomicAdd(at + OWNERS, change.y);
        atomicAdd(at + 2 * OWNERS, change.z);
        atomicAdd(at + 3 * OWNERS, change.w);
#endif
    }

  private:
#if __CUDA_ARCH__ >= 900
    static constexpr bool SIDE_BY_SIDE = true;
#else
    static constexpr bool SIDE_BY_SIDE = false;
#endif
    size_t mine;

    __device__ float* row(unsigned word) const {
        return static_cast<float*>(__cvta_global_to_generic(mine + size_t{word} * (STRIDE * sizeof(float))));
    }
};
