// Copies rows of a matrix of any strides and any type of number (NumPy's KIND and BYTES) into dense rows of Elements.
#include "points.cuh"

template <class One, class Two, class Four, class Eight>
using BySize = std::conditional_t<BYTES == 1, One,
               std::conditional_t<BYTES == 2, Two, std::conditional_t<BYTES == 4, Four, Eight>>>;
using Source = std::conditional_t<KIND == 'f', BySize<void, __half, float, double>,
               std::conditional_t<KIND == 'i', BySize<signed char, short, int, long long>,
                                  BySize<unsigned char, unsigned short, unsigned, unsigned long long>>>;

// Strides are bytes. A null `chosen` means every row.
__global__ void gather(const char* data, long long row_stride, long long column_stride, const int* chosen, int rows,
                       int features, Element* out) {
    const long long size = 1ll * rows * features, threads = 1ll * gridDim.x * blockDim.x;
    for (long long i = 1ll * blockIdx.x * blockDim.x + threadIdx.x; i < size; i += threads) {
        const long long row = i / features, feature = i - row * features;
        const char* source = data + (chosen ? chosen[row] : row) * row_stride + feature * column_stride;
        out[i] = float(*reinterpret_cast<const Source*>(source));
    }
}
