// Hopper's barriers: mbarriers in shared memory, named barriers, and those of a cluster.
#pragma once

__device__ inline void mbarrier_init(unsigned barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

// Makes initialized mbarriers visible to TMA and, after a cluster barrier, to the other blocks.
__device__ inline void mbarrier_publish() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

__device__ inline void mbarrier_arrive(unsigned barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Arrives, and holds the phase open until this thread's earlier `copy_async`s have landed.
__device__ inline void mbarrier_arrive_after_copies(unsigned barrier) {
    asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
    mbarrier_arrive(barrier);
}

// Arrives, and holds the phase open until `bytes` more have landed.
__device__ inline void mbarrier_expect(unsigned barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

// Waits until the phase with this parity is over. On a new barrier, parity 1 passes at once.
// FROM_CLUSTER also acquires what other blocks wrote.
template <bool FROM_CLUSTER = false>
__device__ inline void mbarrier_wait(unsigned barrier, int parity) {
    int over;
    do {
        if constexpr (FROM_CLUSTER)
            asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [%1], %2; "
                         "selp.b32 %0, 1, 0, p; }"
                         : "=r"(over)
                         : "r"(barrier), "r"(parity)
                         : "memory");
        else
            asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; "
                         "selp.b32 %0, 1, 0, p; }"
                         : "=r"(over)
                         : "r"(barrier), "r"(parity)
                         : "memory");
    } while (!over);
}

__device__ inline int block_in_cluster() {
    int rank;
    asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
    return rank;
}

// The same shared-memory address in block `rank` of this cluster.
__device__ inline unsigned in_block(unsigned address, int rank) {
    unsigned remote;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address), "r"(rank));
    return remote;
}

__device__ inline void mbarrier_arrive_remote(unsigned remote_barrier) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(remote_barrier) : "memory");
}

// Writes 16 bytes into another block's shared memory, and counts them on that block's barrier.
__device__ inline void store_remote(unsigned remote, float4 v, unsigned remote_barrier) {
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, [%5];"
                 :
                 : "r"(remote), "f"(v.x), "f"(v.y), "f"(v.z), "f"(v.w), "r"(remote_barrier)
                 : "memory");
}

// The two halves of a cluster-wide barrier. It orders no memory but published mbarriers.
__device__ inline void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }

__device__ inline void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// Barriers among some warps of a block. `id` 0 belongs to __syncthreads.
__device__ inline void named_sync(int id, int threads) {
    asm volatile("barrier.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// Counts this warp in without waiting for the others.
__device__ inline void named_arrive(int id, int threads) {
    asm volatile("barrier.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}
