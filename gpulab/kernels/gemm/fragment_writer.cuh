// Writes a warp's 16 x 8 tensor-core outputs straight from its registers. The warp has its scheduler to itself by then,
// so the usual layouts get code without branches, in which the pieces' latencies overlap.
#pragma once
#include "mma.cuh"
#include "problem.cuh"

class FragmentWriter {
    const Output& out;
    int x;
    bool along_x, along_y;

    // 16-bit values are transposed first, or they would go out in halves of 32-byte sectors.
    __device__ void write_along_x(Element* line, int y, const float* s) const {
#if FLOAT32
        if (y < out.ys) line[0] = out.alpha * s[0], line[8] = out.alpha * s[2];
        if (y + 1 < out.ys) line[out.y_stride] = out.alpha * s[1], line[out.y_stride + 8] = out.alpha * s[3];
#else
        const bool odd = threadIdx.x % 2;
        const unsigned upper = transpose_matrix(rounded_pair(out.alpha * s[0], out.alpha * s[1]));
        const unsigned lower = transpose_matrix(rounded_pair(out.alpha * s[2], out.alpha * s[3]));
        const unsigned traded = __shfl_xor_sync(~0u, odd ? upper : lower, 1);
        if (y < out.ys) *reinterpret_cast<uint2*>(line) = odd ? uint2{traded, lower} : uint2{upper, traded};
#endif
    }

    __device__ void write_along_y(Element* pair, int y, const float* s) const {
        using Two = Pair<Element>;
        if (y >= out.ys) return;
        *reinterpret_cast<Two*>(pair) = {Element(out.alpha * s[0]), Element(out.alpha * s[1])};
        *reinterpret_cast<Two*>(pair + 8 * out.x_stride) = {Element(out.alpha * s[2]), Element(out.alpha * s[3])};
    }

  public:
    // For the 16 rows from `x`.
    __device__ FragmentWriter(const Output& out, int x) : out(out), x(x) {
        const auto aligned = [&](long long pitch, int bytes) {
            return (size_t(out.data) | pitch * sizeof(Element)) % bytes == 0;
        };
        const bool plain = !out.partials && out.beta == 0 && (out.xs % 16 == 0 || x + 16 <= out.xs);
        along_x = plain && out.x_stride == 1 && (FLOAT32 || aligned(out.y_stride, 8));
        along_y = plain && out.y_stride == 1 && out.ys % 2 == 0 && aligned(out.x_stride, 2 * sizeof(Element));
    }

    // Whether it can be used. Anything else is for `Output::store_fragment`.
    __device__ bool suits() const { return along_x || along_y; }

    __device__ bool fills_sectors() const { return along_x || (FLOAT32 && along_y); }

    // The first `count` of N / 4 pieces, which start at y0 and every `apart` columns after it.
    template <int N>
    __device__ void operator()(const float (&sums)[N], int y0, int apart = 8, int count = N / 4) const {
        const int lane = threadIdx.x % 32;
        if (x >= out.xs) return;
        if (__builtin_expect(along_x, true)) {
            const int y = y0 + (FLOAT32 ? lane % 4 * 2 : lane / 4);
            Element* line = out.data + y * out.y_stride + x + (FLOAT32 ? lane / 4 : lane % 2 * 8 + 2 * (lane & 2));
#pragma unroll
            for (int i = 0; i < N / 4; ++i, line += apart * out.y_stride)
                write_along_x(line, i < count ? y + i * apart : out.ys, sums + 4 * i);
        } else {
            const int y = y0 + lane % 4 * 2;
            Element* pair = out.data + (x + lane / 4) * out.x_stride + y;
#pragma unroll
            for (int i = 0; i < N / 4; ++i)
                write_along_y(pair + i * apart, i < count ? y + i * apart : out.ys, sums + 4 * i);
        }
    }
};
