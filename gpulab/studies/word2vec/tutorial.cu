// One minibatch step in the stages that a framework would run: gather rows, differentiate, scatter the steps. Each
// stage is a launch, and everything between two of them goes through global memory.
#include "shuffles.cuh"

// A thread copies one float.
__global__ void gather(const float* matrix, const int* words, float* rows, int count, int size) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count * size) rows[i] = matrix[size_t(words[i / size]) * size + i % size];
}

// A warp replaces one pair's rows by their steps. It has `each` targets, up to 32, and the first is the true one.
__global__ void differentiate(float* given, float* targets, float* losses, int pairs, int each, int size, float rate) {
    const int pair = (blockIdx.x * blockDim.x + threadIdx.x) / 32, lane = threadIdx.x % 32;
    if (pair >= pairs) return;
    given += pair * size;
    targets += pair * each * size;

    float loss = 0, own_error = 0;  // lane k keeps target k's
    for (int k = 0; k < each; ++k) {
        float product = 0;
        for (int d = lane; d < size; d += 32) product += given[d] * targets[k * size + d];
        const float predicted = 1 / (1 + expf(-warp_sum(product)));
        loss -= logf(k == 0 ? predicted : 1 - predicted);
        if (lane == k) own_error = rate * ((k == 0) - predicted);
    }
    if (lane == 0) losses[pair] = loss;

    for (int d = lane; d - lane < size; d += 32) {
        float step = 0;
        for (int k = 0; k < each; ++k) {
            const float error = __shfl_sync(~0u, own_error, k);
            if (d < size) {
                step += error * targets[k * size + d];
                targets[k * size + d] = error * given[d];
            }
        }
        if (d < size) given[d] = step;
    }
}

// A thread adds one float.
__global__ void scatter(float* matrix, const int* words, const float* rows, int count, int size) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count * size) atomicAdd(matrix + size_t(words[i / size]) * size + i % size, rows[i]);
}
