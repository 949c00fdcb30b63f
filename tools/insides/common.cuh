// Every kernel reads x, which holds random numbers below 1, and writes y. Each launch covers its array exactly.

#pragma once

#define KERNEL(name) __global__ void name(const float* __restrict__ x, float* __restrict__ y, int n)

__device__ int place() { return blockIdx.x * blockDim.x + threadIdx.x; }
