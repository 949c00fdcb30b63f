// Hopper's TMA: one thread asks for a tile, and an mbarrier counts its bytes as they land.
// Define TMA_STACKED as 1 before including this for maps of three dimensions. Otherwise `plane` is not used.
#pragma once

#if TMA_STACKED
#define TMA_COPY "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
#define TMA_OPERANDS " [%0], [%1, {%2, %3, %4}], [%5]"
#define TMA_PREFETCH "cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];"
#else
#define TMA_COPY "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
#define TMA_OPERANDS " [%0], [%1, {%2, %3}], [%5]"
#define TMA_PREFETCH "cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];"
#endif

struct alignas(64) TensorMap {
    unsigned long long opaque[16];
};

__device__ inline void tma_prefetch_map(const TensorMap& map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// True in one lane of the warp. Under this test the compiler issues a copy directly; under `lane == 0` it wraps each in
// a loop over the lanes, and a stage then takes longer to ask for than to arrive.
__device__ inline bool elected() {
    int chosen;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }" : "=r"(chosen));
    return chosen;
}

__device__ inline void tma_load(unsigned destination, const TensorMap& map, int position, int line, unsigned barrier,
                                int plane = 0) {
    asm volatile(TMA_COPY TMA_OPERANDS ";"
                 :
                 : "r"(destination), "l"(&map), "r"(position), "r"(line), "r"(plane), "r"(barrier)
                 : "memory");
}

// How L2 treats what a copy reads. With `once`, nothing will read it later, so it is the first to leave.
// `evict_unchanged` is as fast as no policy. `evict_normal` costs up to a fifth where many SMs read the same lines.
__device__ inline unsigned long long l2_policy(bool once) {
    unsigned long long first, unchanged;
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(first));
    asm("createpolicy.fractional.L2::evict_unchanged.b64 %0;" : "=l"(unchanged));
    return once ? first : unchanged;
}

__device__ inline void tma_load_with(unsigned long long policy, unsigned destination, const TensorMap& map,
                                     int position, int line, unsigned barrier, int plane = 0) {
    asm volatile(TMA_COPY ".L2::cache_hint" TMA_OPERANDS ", %6;"
                 :
                 : "r"(destination), "l"(&map), "r"(position), "r"(line), "r"(plane), "r"(barrier), "l"(policy)
                 : "memory");
}

__device__ inline void tma_load_once(unsigned destination, const TensorMap& map, int position, int line,
                                     unsigned barrier, int plane = 0) {
    tma_load_with(l2_policy(true), destination, map, position, line, barrier, plane);
}

// One read, delivered to the same place and barrier in each block of the cluster that `mask` names.
__device__ inline void tma_multicast(unsigned long long policy, unsigned destination, const TensorMap& map,
                                     int position, int line, unsigned barrier, unsigned short mask, int plane = 0) {
    asm volatile(TMA_COPY ".multicast::cluster.L2::cache_hint" TMA_OPERANDS ", %6, %7;"
                 :
                 : "r"(destination), "l"(&map), "r"(position), "r"(line), "r"(plane), "r"(barrier), "h"(mask),
                   "l"(policy)
                 : "memory");
}

// Brings a tile as far as the L2 cache. That is coherent, so the tile may still be being written.
__device__ inline void tma_prefetch(const TensorMap& map, int position, int line, int plane = 0) {
    asm volatile(TMA_PREFETCH ::"l"(&map), "r"(position), "r"(line), "r"(plane) : "memory");
}

// Copies a multiple of 16 bytes as they lie.
__device__ inline void tma_load_bytes(unsigned destination, const void* source, int bytes, unsigned barrier) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 :
                 : "r"(destination), "l"(source), "r"(bytes), "r"(barrier)
                 : "memory");
}

// The same the other way. The source may be changed, or the block end, once `tma_await_stores` has returned.
__device__ inline void tma_store_bytes(void* destination, unsigned source, int bytes) {
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;"
                 :
                 : "l"(destination), "r"(source), "r"(bytes)
                 : "memory");
}

__device__ inline void tma_await_stores() {
    asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::: "memory");
}

// Makes this thread's ordinary shared-memory stores visible to wgmma and TMA.
__device__ inline void fence_for_async_reads() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
