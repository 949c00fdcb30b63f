struct Pair {
    int first;
    long long second;
};

__global__ void scale(float* values, long long count, float factor) {
    const long long index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < count) values[index] *= factor;
}

__global__ void add_pair(unsigned char small, Pair pair, long long* sum) { *sum = small + pair.first + pair.second; }
