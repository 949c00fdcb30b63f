// Two ways to reach the input rows of the words around a run's centre. Each step of the run lies between `begin` and
// `end`. A thread touches only its own floats, so neither way needs a barrier.
#pragma once
#include "rows.cuh"
#include "shared_memory.cuh"

// Every use of a row goes to global memory. This works for any window and any vector size.
class Direct {
  public:
    using Place = const Span*;

    __device__ Direct(float* rows, const Span* spans, int, int) : inputs(rows), centre(spans) {}

    __device__ void begin() {}
    __device__ Place before_centre(int words) const { return centre - words; }
    __device__ Place after(Place place) const { return place + 1; }
    __device__ float4 read(Place place) const { return inputs.load(place->word); }
    __device__ void replace(Place place, float4 old, float4 row) { add(place, row - old); }
    __device__ void add(Place place, float4 change) { inputs.add(place->word, change); }
    __device__ void end() { ++centre; }
    __device__ void finish() {}

  private:
    Matrix inputs;
    Place centre;
};

// A row is loaded as the widest window reaches it, trained in shared memory, and written when that window has
// passed. The ring has 2 * window + 1 places, each with the row as it is now and as it was loaded.
class Ring {
  public:
    using Place = unsigned;  // the address of this thread's floats

    __device__ Ring(float* rows, const Span* spans, int length, int window)
        : inputs(rows), spans(spans), length(length), window(window), bytes((2 * window + 1) * PLACE_BYTES) {
        extern __shared__ float4 ring[];
        centre_place = first = shared_address(ring + threadIdx.x);
#pragma unroll 2
        for (int index = 0; index <= window; ++index) put(first + index * PLACE_BYTES, inputs.load(word_at(index)));
        next_word = word_at(window + 1);
    }

    // Nothing that is loaded here is needed before `end`, so the window's arithmetic hides the wait.
    __device__ void begin() {
        arriving = inputs.load(next_word);
        next_word = word_at(centre + window + 2);
        leaving_word = word_at(centre - window);
    }

    __device__ Place before_centre(int words) const {
        const unsigned back = words * PLACE_BYTES;
        return centre_place - back + (centre_place - first < back ? bytes : 0);
    }

    __device__ Place after(Place place) const {
        return place + PLACE_BYTES == first + bytes ? first : place + PLACE_BYTES;
    }

    __device__ float4 read(Place place) const { return is_owner() ? shared_at<float4>(place) : float4{}; }

    __device__ void replace(Place place, float4, float4 row) {
        if (is_owner()) shared_at<float4>(place) = row;
    }

    __device__ void add(Place place, float4 change) { replace(place, {}, plus_scaled(read(place), 1, change)); }

    __device__ void end() {
        const Place oldest = before_centre(window);
        write_back(oldest, leaving_word);
        put(oldest, arriving);
        centre_place = after(centre_place);
        ++centre;
    }

    __device__ void finish() {
#pragma unroll 1
        for (int back = window; back > 0; --back) write_back(before_centre(back), word_at(centre - back));
    }

  private:
    static constexpr unsigned ROW_BYTES = OWNERS * sizeof(float4), PLACE_BYTES = 2 * ROW_BYTES;
    Matrix inputs;
    const Span* spans;
    int length, window, centre = 0;
    unsigned bytes, next_word, leaving_word;
    Place first, centre_place;
    float4 arriving;

    __device__ unsigned word_at(unsigned index) const { return index < length ? spans[index].word : NO_WORD; }

    __device__ void put(Place place, float4 row) {
        if (is_owner()) shared_at<float4>(place) = shared_at<float4>(place + ROW_BYTES) = row;
    }

    __device__ void write_back(Place place, unsigned word) {
        if (is_owner() && !(word & READ_ONLY))
            inputs.add(word, shared_at<float4>(place) - shared_at<float4>(place + ROW_BYTES));
    }
};

// Calls visit(place) for each word of a window but its centre, from the left. There has to be one.
template <typename Contexts, typename Visit>
__device__ inline void for_each_word(const Contexts& contexts, int left, int right, Visit visit) {
    auto place = contexts.before_centre(left);
    int offset = -left;
#pragma unroll 1
    do {
        if (offset == 0) place = contexts.after(place);
        visit(place);
        place = contexts.after(place);
    } while (++offset < right);
}
