// Finds each cluster's cheapest partner by float32 differences, on any GPU. A thread takes EACH x EACH pairs, so few
// clusters can be spread over many blocks.
#include "clusters.cuh"

constexpr int SIDE = 16, TILE = SIDE * EACH, DEPTH = 128 / EACH;
constexpr int PITCH = DEPTH + 4;  // an odd number of 16-byte words, so no banks collide
static_assert(SIDE * SIDE == THREADS && THREADS % DEPTH == 0);

// A thread's share of a tile's next DEPTH features, on their way to shared memory. Places past the last are zero.
struct Stage {
    static constexpr int ROWS = THREADS / DEPTH, VALUES = TILE / ROWS;
    int rows[VALUES];
    float values[VALUES];

    __device__ Stage(Clusters clusters, int count, int first) {
#pragma unroll
        for (int i = 0; i < VALUES; ++i)
            rows[i] = __ldg(clusters.rows + min(first + i * ROWS + int(threadIdx.x) / DEPTH, count - 1));
    }

    __device__ void load(Clusters clusters, int start) {
        const int feature = start + threadIdx.x % DEPTH;
#pragma unroll
        for (int i = 0; i < VALUES; ++i)
            values[i] =
                feature < clusters.features ? __ldg(clusters.means + size_t(rows[i]) * clusters.features + feature) : 0;
    }

    __device__ void store(float (&tile)[TILE][PITCH]) const {
#pragma unroll
        for (int i = 0; i < VALUES; ++i) tile[i * ROWS + threadIdx.x / DEPTH][threadIdx.x % DEPTH] = values[i];
    }
};

__device__ inline void squared_distances(float (&sums)[EACH][EACH], Clusters clusters, Stage next_a, Stage next_b) {
    __shared__ __align__(16) float of_a[TILE][PITCH], of_b[TILE][PITCH];
    next_a.load(clusters, 0), next_b.load(clusters, 0);
    for (int start = 0; start < clusters.features; start += DEPTH) {
        __syncthreads();
        next_a.store(of_a), next_b.store(of_b);
        __syncthreads();
        next_a.load(clusters, start + DEPTH), next_b.load(clusters, start + DEPTH);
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

__global__ void __launch_bounds__(THREADS, 2) find_partners(Clusters clusters) {
    await_previous_kernel();
    const int count = clusters.count();
    const TilePairs pairs = {unsigned(ceil_div(count, TILE))};
    for (unsigned index = blockIdx.x; index < pairs.count(); index += gridDim.x) {
        const int2 tiles = pairs[index];
        const int own_a = tiles.x * TILE + threadIdx.x / SIDE, own_b = tiles.y * TILE + threadIdx.x % SIDE;
        const Stage of_a(clusters, count, tiles.x * TILE), of_b(clusters, count, tiles.y * TILE);
        float sums[EACH][EACH] = {}, light_a[EACH], light_b[EACH];
#pragma unroll
        for (int i = 0; i < EACH; ++i)
            light_a[i] = clusters.lightness(own_a + i * SIDE), light_b[i] = clusters.lightness(own_b + i * SIDE);
        squared_distances(sums, clusters, of_a, of_b);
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
