// Copies a matrix of any strides and any type of number (NumPy's KIND and BYTES) into dense rows of Elements.
#include "common.cuh"

using Float = BySize<BYTES, std::conditional_t<KIND == 'V', BFloat16, __half>, float, double, void>;
using Signed = BySize<BYTES, short, int, long long, signed char>;
using Unsigned = BySize<BYTES, unsigned short, unsigned, unsigned long long, unsigned char>;
using Source = std::conditional_t<KIND == 'f' || KIND == 'V', Float, std::conditional_t<KIND == 'i', Signed, Unsigned>>;

__device__ inline double widened(Source value) { return std::conditional_t<BYTES <= 2, float, double>(value); }

// Strides are bytes.
template <class Visit>
__device__ inline void for_each_value(const char* data, long long row_stride, long long column_stride, int rows,
                                      int features, Visit visit) {
    const long long size = 1ll * rows * features, threads = 1ll * gridDim.x * blockDim.x;
    for (long long i = 1ll * blockIdx.x * blockDim.x + threadIdx.x; i < size; i += threads) {
        const long long row = i / features, feature = i - row * features;
        const char* source = data + row * row_stride + feature * column_stride;
        visit(i, feature, *reinterpret_cast<const Source*>(source));
    }
}

// With an `offset`, each value is centred and scaled in float64 before it is rounded.
__global__ void gather(const char* data, long long row_stride, long long column_stride, int rows, int features,
                       const double* offset, double scale, Element* out) {
    for_each_value(data, row_stride, column_stride, rows, features, [&](long long i, int feature, Source value) {
        out[i] = offset ? float((widened(value) - offset[feature]) * scale) : float(value);
    });
}

// The same for the cosine, where each row is first scaled to a length of 1 in float64. A warp takes a row. `unusable`
// gets the first row of zeros.
__global__ void gather_directions(const char* data, long long row_stride, long long column_stride, int rows,
                                  int features, Sphere sphere, Element* out, unsigned* unusable) {
    const int lane = threadIdx.x % 32, warps = blockDim.x / 32;
    for (long long row = blockIdx.x * warps + threadIdx.x / 32; row < rows; row += gridDim.x * warps) {
        const auto value = [&](int feature) {
            return widened(*reinterpret_cast<const Source*>(data + row * row_stride + feature * column_stride));
        };
        double reach = 0, squares = 0;
        bool zeros = true;
        for (int feature = lane; feature < features; feature += 32)
            reach = fmax(reach, fabs(value(feature))), zeros &= value(feature) == 0;
        reach = reduce_warp(reach, [](double a, double b) { return fmax(a, b); });
        if (__all_sync(~0u, zeros) && lane == 0) atomicMin(unusable, unsigned(row));
        for (int feature = lane; feature < features; feature += 32) {
            const double share = value(feature) / reach;
            squares += share * share;
        }
        const double length = sqrt(warp_sum(squares));
        for (int feature = lane; feature < features; feature += 32)
            out[row * features + feature] = sphere.inward(value(feature) / reach / length, feature);
    }
}

// The sample from which the host chooses that offset.
__global__ void widen(const char* data, long long row_stride, long long column_stride, int rows, int features,
                      double* out) {
    for_each_value(data, row_stride, column_stride, rows, features,
                   [&](long long i, int, Source value) { out[i] = widened(value); });
}
