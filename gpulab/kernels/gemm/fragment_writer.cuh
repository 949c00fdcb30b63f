// Writes a warp's 16 x 8 tensor-core outputs straight from its registers.
#pragma once
#include "mma.cuh"
#include "problem.cuh"

class FragmentWriter {
    const Output& out;
    int x;
    bool transposes;  // 16-bit output whose x runs along memory would otherwise go out in halves of 32-byte sectors

  public:
    // For the 16 rows from `x`.
    __device__ FragmentWriter(const Output& out, int x) : out(out), x(x) {
        const bool aligned = out.x_stride == 1 && (size_t(out.data) | out.y_stride * sizeof(Element)) % 8 == 0;
        transposes = !FLOAT32 && aligned && !out.partials && out.beta == 0 && x + 16 <= out.xs;
    }

    __device__ void operator()(int y, float4 sums) const {
        if (!transposes) return out.store_fragment(x, y, sums, blockIdx.y);
        const int lane = threadIdx.x % 32, odd = lane % 2;
        const unsigned upper = transpose_matrix(rounded_pair(out.alpha * sums.x, out.alpha * sums.y));
        const unsigned lower = transpose_matrix(rounded_pair(out.alpha * sums.z, out.alpha * sums.w));
        const unsigned traded = __shfl_xor_sync(~0u, odd ? upper : lower, 1);
        Element* four = out.data + (y + lane / 4) * out.y_stride + x + 8 * odd + 2 * (lane & 2);
        if (y + lane / 4 < out.ys) *reinterpret_cast<uint2*>(four) = odd ? uint2{traded, lower} : uint2{upper, traded};
    }
};
