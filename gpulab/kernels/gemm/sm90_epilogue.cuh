// A finished tile's way out: first into shared memory, laid out as the output is, then to global memory in the widest
// stores that the output's alignment allows. Other warps can do the second half while the next tile is multiplied.
#pragma once
#include "fragment_writer.cuh"
#include "sm90_multiply.cuh"

// A lane's share of a tile in the output's type: four floats, or two pairs of 16 bits, for each 8 columns.
constexpr int WORDS = FLOAT32 ? 4 : 2;
using Rounded = unsigned[TILE_Y / 8 * WORDS];

// In one instruction. Left to itself, the compiler splits these vectors into words.
template <class Vector>
__device__ inline void store_whole(Element* address, Vector v) {
    if constexpr (sizeof(Vector) == 16)
        asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w));
    else if constexpr (sizeof(Vector) == 8)
        asm volatile("st.global.v2.b32 [%0], {%1, %2};" ::"l"(address), "r"(v.x), "r"(v.y));
    else *reinterpret_cast<Vector*>(address) = v;
}

// For COLUMNS of the tile at a time. The padding keeps the fragments' stores off each other's banks.
template <bool ALONG_Y, int COLUMNS>
struct Staging {
    static constexpr int LENGTH = ALONG_Y ? COLUMNS : TILE_X, LENGTH_BYTES = LENGTH * sizeof(Element);
    static constexpr int PITCH = FLOAT32 && ALONG_Y ? LENGTH_BYTES + 32 : LENGTH_BYTES | 16;

    __device__ static unsigned at(unsigned base, int x, int y) {
        return base + (ALONG_Y ? x : y) * PITCH + (ALONG_Y ? y : x) * sizeof(Element);
    }

    __device__ static void fill(unsigned base, const Rounded& values, int first, int warp) {
        const int lane = threadIdx.x % 32;
#pragma unroll
        for (int y = 0; y < COLUMNS; y += 8) {
            if (first + y >= TILE_Y) break;
            const unsigned* v = values + (first + y) / 8 * WORDS;
#if FLOAT32
#pragma unroll
            for (int half = 0; half < 2; ++half, v += 2) {
                const unsigned address = at(base, 16 * warp + 8 * half + lane / 4, y + lane % 4 * 2);
                if constexpr (ALONG_Y) shared_at<uint2>(address) = {v[0], v[1]};
                else shared_at<unsigned>(address) = v[0], shared_at<unsigned>(address + PITCH) = v[1];
            }
#else
            const unsigned address =
                ALONG_Y ? at(base, 16 * warp + lane % 16, y) : at(base, 16 * warp + (lane & 8), y + lane % 8);
            store_matrices<!ALONG_Y>(address, v[0], v[1]);
#endif
        }
    }

    __device__ static void copy_by_tma(unsigned base, Element* corner, long long pitch, int lines, int bytes,
                                       int worker, int workers) {
        const int warp = __shfl_sync(~0u, worker / 32, 0);
        if (elected()) {
#pragma unroll 1
            for (int line = warp; line < lines; line += workers / 32)
                tma_store_bytes(corner + line * pitch, base + line * PITCH, bytes);
            tma_await_stores();
        }
        __syncwarp();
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
                    store_whole(corner + index / ACROSS * pitch + position * (WIDTH > 1 ? 1 : step), values[i]);
            }
        }
        // What is left of each line, at the output's edge, is narrower than a vector.
#pragma unroll 1
        for (int position = length / WIDTH * WIDTH; position < length; ++position)
#pragma unroll 1
            for (int line = worker; line < lines; line += workers)
                corner[line * pitch + position] = shared_at<Element>(base + line * PITCH + position * sizeof(Element));
    }

    __device__ static void drain(unsigned base, const Output& out, int x0, int y0, int first, int worker, int workers,
                                 bool by_tma) {
        const long long pitch = ALONG_Y ? out.x_stride : out.y_stride, step = ALONG_Y ? out.y_stride : out.x_stride;
        const int xs = min(out.xs - x0, TILE_X), ys = min(min(out.ys - y0, TILE_Y) - first, COLUMNS);
        if (xs <= 0 || ys <= 0) return;
        const int lines = ALONG_Y ? xs : ys, length = ALONG_Y ? ys : xs;
        Element* corner = out.at(x0, y0 + first);
        const size_t misalignment = step == 1 ? size_t(corner) | pitch * sizeof(Element) : 1;
        if (by_tma && (misalignment | length * sizeof(Element)) % 16 == 0)
            copy_by_tma(base, corner, pitch, lines, length * sizeof(Element), worker, workers);
        else if (misalignment % 16 == 0) copy_out<uint4>(base, corner, pitch, step, lines, length, worker, workers);
        else if (misalignment % 8 == 0) copy_out<uint2>(base, corner, pitch, step, lines, length, worker, workers);
        else if (!FLOAT32 && misalignment % 4 == 0)
            copy_out<unsigned>(base, corner, pitch, step, lines, length, worker, workers);
        else copy_out<Element>(base, corner, pitch, step, lines, length, worker, workers);
    }
};

// Applies alpha and beta in float32, so that the result is rounded once.
__device__ inline void round_tile(Rounded& values, WgmmaTile& sums, const Output& out, int x0, int y0, int warp) {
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
#pragma unroll
    for (int i = 0; i < TILE_Y / 8 * WORDS; ++i)
        values[i] = FLOAT32 ? __float_as_uint(sums[i]) : rounded_pair(sums[2 * i], sums[2 * i + 1]);
}

// Stages COLUMNS columns from `first`. Call with all math warps.
template <int COLUMNS>
__device__ inline void stage_columns(unsigned base, const Rounded& values, int first, bool along_y, int warp) {
    if (along_y) Staging<true, COLUMNS>::fill(base, values, first, warp);
    else Staging<false, COLUMNS>::fill(base, values, first, warp);
}

// Writes them out. Call with `workers` threads, numbered from 0. TMA takes longer over it, and disturbs the SM less.
template <int COLUMNS>
__device__ inline void drain_columns(unsigned base, const Output& out, int x0, int y0, int first, int worker,
                                     int workers, bool by_tma = false) {
    if (out.along_y) Staging<true, COLUMNS>::drain(base, out, x0, y0, first, worker, workers, by_tma);
    else Staging<false, COLUMNS>::drain(base, out, x0, y0, first, worker, workers, by_tma);
}

// A block's last tile, which is staged where the operands were, if at all. Call with all math warps.
__device__ inline void write_last_tile(WgmmaTile& sums, const Ring& ring, const Output& out, int x0, int y0, int warp) {
    constexpr int MATH_ONLY = 1;  // a named barrier
    const FragmentWriter write(out, x0 + 16 * warp);
    constexpr bool NARROW = TILE_Y <= 64;  // too few stores to be worth staging
    // Warps that stage must all do so, and the last has the hardest rows.
    if (NARROW ? write.suits() : FragmentWriter(out, x0 + TILE_X - 16).fills_sectors()) {
        write(sums, y0);
    } else if constexpr (NARROW) {
#pragma unroll
        for (int i = 0; i < TILE_Y / 2; i += 4)
            out.store_fragment(x0 + 16 * warp, y0 + 2 * i, {sums[i], sums[i + 1], sums[i + 2], sums[i + 3]}, 0);
    } else {
        Rounded values;
        round_tile(values, sums, out, x0, y0, warp);
        named_sync(MATH_ONLY, MATH_THREADS);
        stage_columns<TILE_Y>(ring.tiles, values, 0, out.along_y, warp);
        named_sync(MATH_ONLY, MATH_THREADS);
        drain_columns<TILE_Y>(ring.tiles, out, x0, y0, 0, threadIdx.x, MATH_THREADS);
    }
}
