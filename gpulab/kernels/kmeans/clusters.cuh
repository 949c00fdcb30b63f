// Ward's method on weighted means. Merging two clusters adds |a - b|^2 / (1 / weight of a + 1 / weight of b) to the
// inertia. A partner is such a cost's bits above an index, so the cheapest is the same in any order.
#pragma once
#include "dependent_launch.cuh"
#include "common.cuh"

constexpr int THREADS = 256, MOST_PASSES = 63;
constexpr unsigned long long NO_PARTNER = ~0ull;

struct Clusters {
    float *means, *weights;
    int* rows;    // where each cluster is in those two
    int* counts;  // now, and after each pass to come
    unsigned long long* partners;
    int features;

    __device__ int count() const { return __ldg(counts); }

    // Places past the last cluster repeat it.
    __device__ int row(int cluster) const { return __ldg(rows + min(cluster, count() - 1)); }
    __device__ float* mean(int cluster) const { return means + size_t(row(cluster)) * features; }

    __device__ float lightness(int cluster) const {
        return __fdividef(1, fmaxf(__ldg(weights + row(cluster)), 1e-30f));
    }

    __device__ void offer(int cluster, unsigned long long partner) const {
        if (partner != NO_PARTNER) atomicMin(partners + cluster, partner);
    }
};

// Each pair of tiles once, those of a tile with itself included. They go round a circle, BAND distances at a time, so
// that the blocks which run together find their tiles in L2.
struct TilePairs {
    static constexpr unsigned BAND = 16;
    unsigned tiles;

    __device__ unsigned count() const { return tiles * (tiles + 1ull) / 2; }

    __device__ int2 operator[](unsigned index) const {
        const unsigned whole = (tiles + 1) / 2;  // the distances at which every tile starts a pair
        if (index >= whole * tiles) return {int(index - whole * tiles), int(index - whole * tiles + whole)};
        const unsigned least = index / (BAND * tiles) * BAND, width = min(BAND, whole - least);
        const unsigned inside = index - least * tiles, a = inside / width, b = a + least + inside % width;
        return b < tiles ? int2{int(a), int(b)} : int2{int(b - tiles), int(a)};
    }
};
