// A finished tile's way out: first into shared memory, laid out as the output is, then to global memory in the widest
// stores that the output's alignment allows. Other warps can do the second half while the next tile is multiplied.
#pragma once
#include "sm90_multiply.cuh"

// The padding keeps the fragments' stores off each other's banks.
template <bool ALONG_Y>
struct Staging {
    static constexpr int LINES = ALONG_Y ? TILE_X : TILE_Y, LENGTH = ALONG_Y ? TILE_Y : TILE_X;
    static constexpr int PITCH = FLOAT32 && ALONG_Y ? LENGTH * sizeof(Element) + 32 : LENGTH * sizeof(Element) | 16;

    __device__ static unsigned at(unsigned base, int x, int y) {
        return base + (ALONG_Y ? x : y) * PITCH + (ALONG_Y ? y : x) * sizeof(Element);
    }

    __device__ static void fill(unsigned base, const WgmmaTile& values, int warp) {
        const int lane = threadIdx.x % 32;
#pragma unroll
        for (int y = 0; y < TILE_Y; y += 8) {
            const float* v = values + y / 2;
#if FLOAT32
#pragma unroll
            for (int half = 0; half < 2; ++half) {
                const unsigned address = at(base, 16 * warp + 8 * half + lane / 4, y + lane % 4 * 2);
                if constexpr (ALONG_Y) shared_at<float2>(address) = {v[2 * half], v[2 * half + 1]};
                else shared_at<float>(address) = v[2 * half], shared_at<float>(address + PITCH) = v[2 * half + 1];
            }
#else
            const unsigned upper = rounded_pair(v[0], v[1]), lower = rounded_pair(v[2], v[3]);
            const unsigned address =
                ALONG_Y ? at(base, 16 * warp + lane % 16, y) : at(base, 16 * warp + (lane & 8), y + lane % 8);
            store_matrices<!ALONG_Y>(address, upper, lower);
#endif
        }
    }

    template <class Vector>
    __device__ static void copy_out(unsigned base, Element* corner, long long pitch, long long step, int lines,
                                    int length, int worker, int workers) {
        constexpr int WIDTH = sizeof(Vector) / sizeof(Element), ACROSS = LENGTH / WIDTH, BATCH = 4;
        const int total = lines * ACROSS;
#pragma unroll 1
        for (unsigned first = worker; first < total; first += BATCH * workers) {
            Vector values[BATCH];
#pragma unroll
            for (int i = 0; i < BATCH; ++i) {
                const unsigned index = min(first + i * workers, total - 1);
                values[i] = shared_at<Vector>(base + index / ACROSS * PITCH + index % ACROSS * sizeof(Vector));
            }
#pragma unroll
            for (int i = 0; i < BATCH; ++i) {
                const unsigned index = first + i * workers, position = index % ACROSS * WIDTH;
                if (index < total && position + WIDTH <= length)
                    *reinterpret_cast<Vector*>(corner + index / ACROSS * pitch + position * (WIDTH > 1 ? 1 : step)) =
                        values[i];
            }
        }
        // What is left of each line, at the output's edge, is narrower than a vector.
#pragma unroll 1
        for (int position = length / WIDTH * WIDTH; position < length; ++position)
#pragma unroll 1
            for (int line = worker; line < lines; line += workers)
                corner[line * pitch + position] = shared_at<Element>(base + line * PITCH + position * sizeof(Element));
    }

    __device__ static void drain(unsigned base, const Output& out, int x0, int y0, int worker, int workers) {
        const long long pitch = ALONG_Y ? out.x_stride : out.y_stride, step = ALONG_Y ? out.y_stride : out.x_stride;
        const int xs = min(out.xs - x0, TILE_X), ys = min(out.ys - y0, TILE_Y);
        if (xs <= 0 || ys <= 0) return;
        const int lines = ALONG_Y ? xs : ys, length = ALONG_Y ? ys : xs;
        Element* corner = out.at(x0, y0);
        const size_t misalignment = step == 1 ? size_t(corner) | pitch * sizeof(Element) : 1;
        if (out.knobs & 3 && (misalignment | length * sizeof(Element)) % 16 == 0) {
            const int first = __shfl_sync(~0u, worker / 32, 0);
            if (elected()) {
#pragma unroll 1
            for (int line = first; line < lines; line += workers / 32)
                if (out.knobs & 1) tma_store_bytes(corner + line * pitch, base + line * PITCH, length * sizeof(Element));
                else tma_store_bytes_once(corner + line * pitch, base + line * PITCH, length * sizeof(Element));
            tma_await_stores(); }
            __syncwarp();
        } else if (misalignment % 16 == 0) copy_out<uint4>(base, corner, pitch, step, lines, length, worker, workers);
        else if (misalignment % 8 == 0) copy_out<uint2>(base, corner, pitch, step, lines, length, worker, workers);
        else if (!FLOAT32 && misalignment % 4 == 0)
            copy_out<unsigned>(base, corner, pitch, step, lines, length, worker, workers);
        else copy_out<Element>(base, corner, pitch, step, lines, length, worker, workers);
    }
};

// Applies alpha and beta in float32, so that the result is rounded once, and stages it. Call with all math warps.
__device__ inline void stage_tile(unsigned base, WgmmaTile& sums, const Output& out, int x0, int y0, int warp) {
    if (out.beta != 0) {
        const int lane = threadIdx.x % 32, x = x0 + 16 * warp + lane / 4, y = y0 + lane % 4 * 2;
        const Element* old = out.at(x, y);
        const int ys_left[2] = {x < out.xs ? out.ys - y : 0, x + 8 < out.xs ? out.ys - y : 0};
#pragma unroll
        for (int column = 0; column < TILE_Y; column += 8) {
            asm volatile("" : "+l"(old));  // or every address is worked out in advance, and the sums spill
            __builtin_assume(__isGlobal(old));
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                const Element* address = old + i / 2 * 8 * out.x_stride + i % 2 * out.y_stride;
                const Element value = column + i % 2 < ys_left[i / 2] ? *address : Element(0.f);
                sums[column / 2 + i] = fmaf(out.alpha, sums[column / 2 + i], out.beta * float(value));
            }
            old += 8 * out.y_stride;
        }
    } else if (out.alpha != 1) {
#pragma unroll
        for (int i = 0; i < TILE_Y / 2; ++i) sums[i] *= out.alpha;
    }
    if (out.along_y) Staging<true>::fill(base, sums, warp);
    else Staging<false>::fill(base, sums, warp);
    if (out.knobs & 3) fence_for_async_reads();
}

// Call with `workers` threads, numbered from 0.
__device__ inline void drain_tile(unsigned base, const Output& out, int x0, int y0, int worker, int workers) {
    if (out.along_y) Staging<true>::drain(base, out, x0, y0, worker, workers);
    else Staging<false>::drain(base, out, x0, y0, worker, workers);
}
