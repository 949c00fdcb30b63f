// One step of heat spreading over a square grid that wraps around: each cell becomes the mean of its four neighbours.
// A block takes whole rows, and neighbouring threads read neighbouring cells, so with a block for each row the kernel
// runs at the speed of memory.

__global__ void spread(const float* __restrict__ grid, float* __restrict__ next, int side) {
    for (int row = blockIdx.x; row < side; row += gridDim.x) {
        const float* above = grid + (row ? row - 1 : side - 1) * side;
        const float* below = grid + (row + 1 < side ? row + 1 : 0) * side;
        const float* here = grid + row * side;
        for (int column = threadIdx.x; column < side; column += blockDim.x) {
            const float left = here[column ? column - 1 : side - 1];
            const float right = here[column + 1 < side ? column + 1 : 0];
            next[row * side + column] = (above[column] + below[column] + left + right) / 4;
        }
    }
}
