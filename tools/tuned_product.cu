// C = A B for square float32 matrices. A block of ACROSS x DOWN threads takes one tile of C, and a thread WIDE x TALL
// values of it. Blocks go down `group` rows of tiles before they move right.

__global__ void product(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ c, int n,
                        int group) {
    constexpr int DEPTH = 16, COLUMNS = ACROSS * WIDE, ROWS = DOWN * TALL, THREADS = ACROSS * DOWN;
    __shared__ float a_tile[DEPTH][ROWS + 4], b_tile[DEPTH][COLUMNS];
    const int block = blockIdx.y * gridDim.x + blockIdx.x, thread = threadIdx.y * ACROSS + threadIdx.x;
    const int top = (block / (group * gridDim.x) * group + block % group) * ROWS;
    const int left = block / group % gridDim.x * COLUMNS;
    float sums[TALL][WIDE] = {};
    for (int start = 0; start < n; start += DEPTH) {
        for (int i = thread; i < ROWS * DEPTH; i += THREADS) {
            a_tile[i % DEPTH][i / DEPTH] = a[(top + i / DEPTH) * n + start + i % DEPTH];
        }
        for (int i = thread; i < COLUMNS * DEPTH; i += THREADS) {
            b_tile[i / COLUMNS][i % COLUMNS] = b[(start + i / COLUMNS) * n + left + i % COLUMNS];
        }
        __syncthreads();
        for (int k = 0; k < DEPTH; ++k) {
            for (int i = 0; i < TALL; ++i) {
                for (int j = 0; j < WIDE; ++j) {
                    sums[i][j] += a_tile[k][threadIdx.y * TALL + i] * b_tile[k][j * ACROSS + threadIdx.x];
                }
            }
        }
        __syncthreads();
    }
    for (int i = 0; i < TALL; ++i) {
        for (int j = 0; j < WIDE; ++j)
            c[(top + threadIdx.y * TALL + i) * n + left + j * ACROSS + threadIdx.x] = sums[i][j];
    }
}
