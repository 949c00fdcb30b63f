// Finds each cluster's cheapest partner by float32 differences, on any GPU.
#include "clusters.cuh"

constexpr int SIDE = 16, EACH = 4, TILE = SIDE * EACH, DEPTH = 32;
constexpr int PITCH = DEPTH + 4;  // an odd number of 16-byte words, so no banks collide
static_assert(SIDE * SIDE == THREADS && THREADS % DEPTH == 0);

// Places past the last feature are zero.
__device__ inline void stage(float (&tile)[TILE][PITCH], Clusters clusters, int first, int start) {
    constexpr int ROWS = THREADS / DEPTH;
    const int column = threadIdx.x % DEPTH, top = threadIdx.x / DEPTH;
    const float* means = clusters.means + min(start + column, clusters.features - 1);
#pragma unroll
    for (int i = 0; i < TILE / ROWS; ++i) {
        const float value = __ldg(means + size_t(clusters.row(first + i * ROWS + top)) * clusters.features);
        tile[i * ROWS + top][column] = start + column < clusters.features ? value : 0.f;
    }
}

// From differences, for EACH x EACH of the pairs between the tiles that start at `first_a` and `first_b`.
__device__ inline void squared_distances(float (&sums)[EACH][EACH], Clusters clusters, int first_a, int first_b) {
    __shared__ __align__(16) float of_a[TILE][PITCH], of_b[TILE][PITCH];
    for (int start = 0; start < clusters.features; start += DEPTH) {
        __syncthreads();
        stage(of_a, clusters, first_a, start), stage(of_b, clusters, first_b, start);
        __syncthreads();
        const int words = ceil_div(min(clusters.features - start, DEPTH), 4);
#pragma unroll 2
        for (int word = 0; word < words; ++word) {
            float4 a[EACH];
#pragma unroll
            for (int i = 0; i < EACH; ++i)
                a[i] = reinterpret_cast<const float4*>(of_a[i * SIDE + threadIdx.x / SIDE])[word];
#pragma unroll
            for (int j = 0; j < EACH; ++j) {
                const float4 b = reinterpret_cast<const float4*>(of_b[j * SIDE + threadIdx.x % SIDE])[word];
#pragma unroll
                for (int i = 0; i < EACH; ++i) {
                    const float4 d = {a[i].x - b.x, a[i].y - b.y, a[i].z - b.z, a[i].w - b.w};
                    sums[i][j] = fmaf(d.x, d.x, fmaf(d.y, d.y, fmaf(d.z, d.z, fmaf(d.w, d.w, sums[i][j]))));
                }
            }
        }
    }
}

// A block measures one tile of clusters against some tiles from there on, so that each pair is met once.
__global__ void __launch_bounds__(THREADS, 3) find_partners(Clusters clusters) {
    await_previous_kernel();
    const int first_a = blockIdx.x * TILE, own_a = first_a + threadIdx.x / SIDE;
    for (int first_b = first_a + blockIdx.y * TILE; first_b < clusters.count(); first_b += gridDim.y * TILE) {
        const int own_b = first_b + threadIdx.x % SIDE, count = clusters.count();
        float sums[EACH][EACH] = {}, light_a[EACH], light_b[EACH];
        squared_distances(sums, clusters, first_a, first_b);
#pragma unroll
        for (int i = 0; i < EACH; ++i)
            light_a[i] = clusters.lightness(own_a + i * SIDE), light_b[i] = clusters.lightness(own_b + i * SIDE);
        unsigned long long for_a[EACH];
#pragma unroll
        for (auto& partner : for_a) partner = NO_PARTNER;
#pragma unroll
        for (int j = 0; j < EACH; ++j) {
            const int b = own_b + j * SIDE;
            unsigned long long for_b = NO_PARTNER;
#pragma unroll
            for (int i = 0; i < EACH; ++i) {
                const int a = own_a + i * SIDE;
                const unsigned long long cost = __float_as_uint(__fdividef(sums[i][j], light_a[i] + light_b[j]));
                if (a < b && b < count) for_a[i] = min(for_a[i], cost << 32 | b), for_b = min(for_b, cost << 32 | a);
            }
            for_b = min(for_b, shuffled(for_b, SIDE));
            if (threadIdx.x % 32 < SIDE) clusters.offer(b, for_b);
        }
#pragma unroll
        for (int i = 0; i < EACH; ++i) {
#pragma unroll
            for (int distance = SIDE / 2; distance > 0; distance /= 2)
                for_a[i] = min(for_a[i], shuffled(for_a[i], distance));
            if (threadIdx.x % SIDE == 0) clusters.offer(own_a + i * SIDE, for_a[i]);
        }
    }
}
