// One block moves those of its `span` points whose label changed from their old cluster's sum to their new one's.
// It sorts the moves by cluster in shared memory, so that a run of them is added in registers and costs one atomic add.
// PLAIN says that there are no weights, and that the sums have one digit.
#include "dependent_launch.cuh"
#include "common.cuh"

constexpr int BUCKETS = 2048, EACH = 8;  // a thread has the labels of EACH points in flight
// LANES lanes share a point, and each has WIDE features of AT_ONCE points in flight.
constexpr int WIDE = 4, AT_ONCE = PLAIN ? 4 : 2;
constexpr int LEAVES = 0x8000;  // a move is a point's place in the span, and this bit
static_assert(MOST_POINTS <= LEAVES && BUCKETS % THREADS == 0);

// Where a span's points go, and where they were. `before` is -1 for a point in no cluster. If it is null, no point was
// in one, and the sums are only those of `clusters` labels from `lowest` on.
struct Labels {
    const Label* now;
    Label* before;
    int lowest, clusters;

    __device__ int to(int point) const { return unsigned(now[point] - lowest) < clusters ? now[point] - lowest : -1; }
    __device__ int from(int point) const { return before ? before[point] : -1; }
    __device__ int of(int move) const { return (move & LEAVES ? before : now)[move & LEAVES - 1] - lowest; }
};

// Lists the moves, those of one bucket together, and counts them.
__device__ inline void sort_moves(unsigned short* moves, int& total, Labels labels, int count) {
    __shared__ int places[BUCKETS];
    for (int bucket = threadIdx.x; bucket < BUCKETS; bucket += THREADS) places[bucket] = 0;
    if (threadIdx.x == 0) total = 0;
    const auto for_each_move = [&](auto visit) {
        __syncthreads();
#pragma unroll 1
        for (int first = threadIdx.x; first < count; first += EACH * THREADS) {
            int to[EACH], from[EACH];
#pragma unroll
            for (int i = 0, point = first; i < EACH; ++i, point += THREADS)
                to[i] = labels.to(min(point, count - 1)), from[i] = labels.from(min(point, count - 1));
#pragma unroll
            for (int i = 0, point = first; i < EACH; ++i, point += THREADS) {
                if (to[i] == from[i] || point >= count) continue;
                visit(places + (to[i] & BUCKETS - 1), point);
                if (from[i] >= 0) visit(places + (from[i] & BUCKETS - 1), point | LEAVES);
            }
        }
        __syncthreads();
    };

    for_each_move([](int* place, int) { atomicAdd(place, 1); });
    // The buckets may lie in any order, so each warp claims room for its own.
    const int lane = threadIdx.x % 32;
    for (int bucket = threadIdx.x; bucket < BUCKETS; bucket += THREADS) {
        const int size = places[bucket], end = sum_to_lane(size);
        const int base = lane == 31 && end ? atomicAdd(&total, end) : 0;
        places[bucket] = __shfl_sync(~0u, base, 31) + end - size;
    }
    for_each_move([&](int* place, int move) { moves[atomicAdd(place, 1)] = move; });
}

// Turns values into one digit of the sums. Rounding to nearest is symmetric, so leaving undoes joining.
struct Digit {
    int index = 0;
    double above = 1 / DIGIT_BASE;  // the scale of the digit before, over that of the first

    __device__ void next() { ++index, above *= DIGIT_BASE; }

    // `weight` is negative for a point that leaves.
    __device__ long long of(float value, float scale, float weight) const {
        if constexpr (PLAIN) return __float2ll_rn(value * scale * weight);
        const double exact = double(scale) * weight * value, earlier = exact * above;
        return __double2ll_rn(index ? (earlier - rint(earlier)) * DIGIT_BASE : exact);
    }
};

__device__ inline void add_to(long long* total, long long value) {
    atomicAdd(reinterpret_cast<unsigned long long*>(total), static_cast<unsigned long long>(value));
}

// Adds one digit of `count` sorted moves, of the span that starts at point `first`.
__device__ inline void add_moves(Points points, int first, Labels labels, const unsigned short* moves, int count,
                                 const Sums& sums, Digit digit) {
    const int features = points.features, share = ceil_div(ceil_div(count, THREADS / LANES), AT_ONCE) * AT_ONCE;
    const int start = threadIdx.x / LANES * share, end = min(start + share, count);
    const size_t copy = digit.index * sums.copies + blockIdx.x % sums.copies;
    long long* totals = sums.totals + copy * sums.clusters * (features + 1);
    for (int lowest = threadIdx.x % LANES; lowest < features && start < end; lowest += WIDE * LANES) {
        float scales[WIDE];
#pragma unroll
        for (int j = 0; j < WIDE; ++j) scales[j] = sums.scales[min(lowest + j * LANES, features)];
        long long run[WIDE] = {};
        std::conditional_t<PLAIN, float, long long> run_weight = 0;  // without weights, a small whole number
        int cluster = -1;
        const auto flush = [&] {
            if (cluster < 0) return;
            long long* row = totals + size_t(cluster) * (features + 1);
#pragma unroll
            for (int j = 0; j < WIDE; ++j) {
                if (lowest + j * LANES < features) add_to(row + lowest + j * LANES, run[j]);
                run[j] = 0;
            }
            if (lowest == 0 && !PLAIN) add_to(row + features, run_weight);
            if (lowest == 0 && PLAIN) add_to(row + features, digit.of(run_weight, sums.scales[features], 1));
            run_weight = 0;
        };
        for (int next = start; next < end; next += AT_ONCE) {
            float values[AT_ONCE][WIDE], weights[AT_ONCE], stretches[AT_ONCE];
            int clusters[AT_ONCE];
#pragma unroll
            for (int i = 0; i < AT_ONCE; ++i) {
                const int move = moves[min(next + i, end - 1)], point = move & LEAVES - 1;
                const Element* row = points.row(first + point) + lowest;
                asm("" : "+l"(row));  // or the compiler works out the address anew for each load
                clusters[i] = labels.of(move);
                weights[i] = next + i >= end ? 0.f : move & LEAVES ? -1.f : 1.f;
                stretches[i] = COSINE ? points.stretches[first + point] : 1.f;
                if constexpr (!PLAIN) weights[i] *= points.weight(first + point);
#pragma unroll
                for (int j = 0; j < WIDE; ++j)
                    values[i][j] = lowest + j * LANES < features ? value_at(row + j * LANES) : 0.f;
            }
#pragma unroll
            for (int i = 0; i < AT_ONCE; ++i) {
                if (clusters[i] != cluster) flush(), cluster = clusters[i];
#pragma unroll
                for (int j = 0; j < WIDE; ++j) run[j] += digit.of(values[i][j] * stretches[i], scales[j], weights[i]);
                if constexpr (!PLAIN) run_weight += digit.of(1, sums.scales[features], weights[i]);
                else run_weight += weights[i];
            }
        }
        flush();
    }
}

__global__ void __launch_bounds__(THREADS, 1024 / THREADS)
    accumulate(Points points, const Label* now, Label* before, int lowest, Sums sums, const Progress* progress,
               int span) {
    __shared__ unsigned short moves[2 * MOST_POINTS];
    __shared__ int count;
    await_previous_kernel();
    if (progress->stop) return;
    const int first = blockIdx.x * span;
    const Labels labels = {now + first, before ? before + first : nullptr, lowest, sums.clusters};
    sort_moves(moves, count, labels, min(span, points.count - first));
#pragma unroll 1
    for (Digit digit; digit.index < (PLAIN ? 1 : sums.digits); digit.next())
        add_moves(points, first, labels, moves, count, sums, digit);

    if (!before) return;
    __syncthreads();
    for (int next = threadIdx.x; next < count; next += THREADS)
        if (moves[next] < LEAVES) labels.before[moves[next]] = labels.now[moves[next]];
}
