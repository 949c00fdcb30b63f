// Hopper's warpgroup matrix instructions (sm_90a). Define WGMMA_N, the tile's width, before including this.
// Four warps compute a 64 x WGMMA_N tile. Of each 8 columns, lane l of warp w holds rows 16w + l/4 and 16w + l/4 + 8,
// columns 2(l%4) and 2(l%4) + 1.
#pragma once
#include "wgmma_operands.cuh"

// clang-format off
#define WGMMA_JOIN_(a, b) a##b
#define WGMMA_JOIN(a, b) WGMMA_JOIN_(a, b)
#define WGMMA_TEXT_(x) #x
#define WGMMA_TEXT(x) WGMMA_TEXT_(x)
#define WGMMA_LIST WGMMA_JOIN(WGMMA_, WGMMA_N)
#define WGMMA_NAME(i) ", %" #i
#define WGMMA_BIND(i) , "+f"(d[i])
#define WGMMA_OUTPUTS "+f"(d[0]) WGMMA_LIST(WGMMA_BIND, WGMMA_SKIP)
#define WGMMA_CALL(keep, kind)                                                              \
    "{ .reg .pred keep; setp.ne.b32 keep, %" #keep ", 0; wgmma.mma_async.sync.aligned.m64n" \
    WGMMA_TEXT(WGMMA_N) kind " {%0"
#define WGMMA_F16_HEAD(keep, ...) WGMMA_CALL(keep, "k16.f32.f16.f16")
#define WGMMA_F16_TAIL(keep, a, b, a_mn, b_mn, unused) "}, %" #a ", %" #b ", keep, 1, 1, %" #a_mn ", %" #b_mn "; }"
#define WGMMA_BF16_HEAD(keep, ...) WGMMA_CALL(keep, "k16.f32.bf16.bf16")
#define WGMMA_BF16_TAIL WGMMA_F16_TAIL
#define WGMMA_TF32_HEAD(keep, ...) WGMMA_CALL(keep, "k8.f32.tf32.tf32")
#define WGMMA_TF32_TAIL(keep, a0, a1, a2, a3, b) "}, {%" #a0 ", %" #a1 ", %" #a2 ", %" #a3 "}, %" #b ", keep, 1, 1; }"
#define WGMMA_PTX(type)                                                            \
    WGMMA_LIST(WGMMA_SKIP, WGMMA_##type##_HEAD) WGMMA_LIST(WGMMA_NAME, WGMMA_SKIP) \
    WGMMA_LIST(WGMMA_SKIP, WGMMA_##type##_TAIL)
// clang-format on

using WgmmaTile = float[WGMMA_N / 2];

// Describes a 1024-byte aligned tile of 128-byte swizzled lines, or a place inside one. An MN-major tile is a row of
// panels, each of 64 lines; a K-major tile ignores that distance.
__device__ inline unsigned long long wgmma_descriptor(unsigned shared_address) {
    constexpr unsigned long long SWIZZLE_128B = 1, EIGHT_LINES = 1024, PANEL = 64 * 128;
    return SWIZZLE_128B << 62 | (EIGHT_LINES >> 4) << 32 | (PANEL >> 4) << 16 | (shared_address & 0x3ffff) >> 4;
}

// d = a b, plus d if `keep`, over 16 values of k. Both operands are in shared memory.
template <bool A_MN_MAJOR, bool B_MN_MAJOR, bool IS_BFLOAT16 = false>
__device__ inline void wgmma_f16(WgmmaTile& d, unsigned long long a, unsigned long long b, bool keep) {
    if constexpr (IS_BFLOAT16)
        asm volatile(WGMMA_PTX(BF16)
                     : WGMMA_OUTPUTS
                     : "r"(int(keep)), "l"(a), "l"(b), "n"(int(A_MN_MAJOR)), "n"(int(B_MN_MAJOR)));
    else
        asm volatile(WGMMA_PTX(F16)
                     : WGMMA_OUTPUTS
                     : "r"(int(keep)), "l"(a), "l"(b), "n"(int(A_MN_MAJOR)), "n"(int(B_MN_MAJOR)));
}

// The same over 8 values of k, with `a` in registers and `b` K-major.
__device__ inline void wgmma_tf32(WgmmaTile& d, const unsigned (&a)[4], unsigned long long b, bool keep) {
    asm volatile(WGMMA_PTX(TF32) : WGMMA_OUTPUTS : "r"(int(keep)), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
}

// Orders earlier register writes before the wgmmas that follow.
__device__ inline void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int STILL_RUNNING>
__device__ inline void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(STILL_RUNNING) : "memory");
}

// Keeps the compiler from moving a use of `d` across the wait, or a write to it across the fence.
__device__ inline void wgmma_pin(WgmmaTile& d) {
#pragma unroll
    for (int i = 0; i < WGMMA_N / 2; ++i) asm volatile("" : "+f"(d[i])::"memory");
}

// Moves registers between the warpgroups of a block. Every warp of a warpgroup must call it.
template <int REGISTERS>
__device__ inline void release_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <int REGISTERS>
__device__ inline void claim_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}
