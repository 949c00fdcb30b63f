// Hopper's copy engine (TMA): one thread asks for a tile, and an mbarrier counts its bytes as they land.
#pragma once

struct alignas(64) TensorMap {
    unsigned long long opaque[16];
};

__device__ inline void tma_prefetch_map(const TensorMap& map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

__device__ inline void tma_load(unsigned destination, const TensorMap& map, int position, int line, unsigned barrier) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
                 ::"r"(destination), "l"(&map), "r"(position), "r"(line), "r"(barrier) : "memory");
}

__device__ inline void tma_load_once(unsigned destination, const TensorMap& map, int position, int line, unsigned barrier) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1, {%2, %3}], [%4], %5;"
                 ::"r"(destination), "l"(&map), "r"(position), "r"(line), "r"(barrier), "l"(0x12F0000000000000ull) : "memory");
}

// One read, delivered to the same place and barrier in both blocks of a two-block cluster.
__device__ inline void tma_load_to_pair(unsigned destination, const TensorMap& map, int position, int line,
                                        unsigned barrier) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
                 "[%0], [%1, {%2, %3}], [%4], %5;"
                 ::"r"(destination), "l"(&map), "r"(position), "r"(line), "r"(barrier), "h"(short(3)) : "memory");
}

// Makes this thread's ordinary shared-memory stores visible to wgmma and the copy engine.
__device__ inline void fence_for_async_reads() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
