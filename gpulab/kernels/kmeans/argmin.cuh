// Finds a point's best centre, and all that come close, at about one instruction a score on Hopper.
//
// Four lanes share a point. Each sees its scores as a table with COLUMNS columns and one row per group of centres, and
// keeps only each column's minimum and the three least row minima. The best centre lies where the best row and column
// cross, and any other candidate shows in another row or another column. So no score has to carry its index.
#pragma once
#include "screen.cuh"
#include "selection.cuh"

constexpr int GROUP = 4 * COLUMNS, GROUPS_PER_TILE = TILE / GROUP;
constexpr bool ONE_GROUP = ONE_TILE && GROUPS_PER_TILE == 1;
static_assert(COLUMNS % 4 == 0 && COLUMNS <= 16 && TILE % GROUP == 0);

// Scores are positive, so they compare as integers, of which Hopper takes the least of three at once.
__device__ inline float least_of(float a, float b, float c) {
    return __int_as_float(__vimin3_s32(__float_as_int(a), __float_as_int(b), __float_as_int(c)));
}

struct Argmin {
    static constexpr float UNSEEN = 1e38f, UNBOUNDED = NO_CENTRE / 10;
    float columns[COLUMNS], best = UNSEEN, second = UNSEEN, third = UNSEEN;
    int best_group = 0, second_group = 0;

    __device__ Argmin() {
#pragma unroll
        for (float& column : columns) column = UNSEEN;
    }

    __device__ void add_row(float least, int group) {
        if constexpr (ONE_GROUP) {
            best = least;
        } else {
            const int loser = least < best ? best_group : group;
            second_group = least < second ? loser : second_group;
            best_group = least < best ? group : best_group;
            third = fminf(third, fmaxf(second, least));
            second = fminf(second, fmaxf(best, least));
            best = fminf(best, least);
        }
    }

    // A bit for each column that holds a score of at most `limit`. Subtracting spares the busier comparison unit.
    __device__ unsigned within(float limit) const {
        unsigned beyond = 0;
#pragma unroll
        for (int i = COLUMNS - 1; i >= 0; --i) beyond = __funnelshift_l(__float_as_uint(limit - columns[i]), beyond, 1);
        return beyond ^ (1u << COLUMNS) - 1;
    }

    __device__ int centre() const { return best_group * GROUP + threadIdx.x % 4 * COLUMNS + __ffs(within(best)) - 1; }

    // Where two rows tie, `centre` may be at the wrong crossing, and its norm bounds nothing.
    __device__ float trusted_best() const { return !ONE_GROUP && second == best ? UNBOUNDED : best; }

    // The centres that may score at most `limit`.
    __device__ Shortlist shortlist(float limit, int& candidates) const {
        const unsigned close = within(limit);
        const int groups = ONE_GROUP ? 1 : 1 + (second <= limit) + (third <= limit);
        candidates = groups * __popc(close);
        return Shortlist::of(close, best_group, second_group, groups);
    }

    // This lane's least score above `limit`, if at most one is not. That one wraps round to a large number.
    __device__ float least_beyond(float limit) const {
        const unsigned shift = ~__float_as_uint(limit);
        unsigned least = __float_as_uint(second) + shift;
#pragma unroll
        for (const float column : columns) least = __viaddmin_u32(__float_as_uint(column), shift, least);
        return __uint_as_float(least - shift);
    }
};

// Gives a lane's two points, that at `place` and the eighth after it, their labels or else NEAR_TIE and shortlists.
// Even lanes look after the first and odd lanes after the second, and `norm` is that point's. Call with the whole warp.
__device__ inline void decide(const Argmin (&two)[2], const Screen& screen, ErrorBound error, Selected selected,
                              int place, float norm, int* labels, const Selection& selection) {
    const bool odd = threadIdx.x % 2;
    const int point = selected.point(place + 8 * odd), centres[2] = {two[0].centre(), two[1].centre()};
    const float bests[2] = {two[0].trusted_best(), two[1].trusted_best()};
    float best = odd ? bests[1] : bests[0];
    int centre = odd ? centres[1] : centres[0];
    const auto trade = [&](float score, int its_centre, int distance) {
        score = shuffled(score, distance), its_centre = shuffled(its_centre, distance);
        if (score < best) best = score, centre = its_centre;
    };
    trade(odd ? bests[0] : bests[1], odd ? centres[0] : centres[1], 1);
    trade(best, centre, 2);
    const ErrorBound::Limit own = error.limit(best, __ldg(screen.centre_norms + centre), norm);
    const float limits[2] = {__shfl_sync(~0u, own.score, 0, 4), __shfl_sync(~0u, own.score, 1, 4)};
    int found[2];
    const Shortlist lists[2] = {two[0].shortlist(limits[0], found[0]), two[1].shortlist(limits[1], found[1])};
    int both = found[0] | found[1] << 16;
    both += shuffled(both, 1);
    both += shuffled(both, 2);
    const bool settled[2] = {(both & 0xffff) == 1, both >> 16 == 1};
#pragma unroll
    for (int i = 0; i < 2; ++i)
        if (!settled[i] && place + 8 * i < selected.count)
            screen.shortlists[4ll * (place + 8 * i) + threadIdx.x % 4] = lists[i].bits;
    const bool writes = threadIdx.x % 4 < 2 && place + 8 * odd < selected.count, sure = odd ? settled[1] : settled[0];
    if (writes) labels[point] = sure ? centre : NEAR_TIE;
    if (!selected.bounded) return;

    const float next[2] = {two[0].least_beyond(limits[0]), two[1].least_beyond(limits[1])};
    float second = fminf(odd ? next[1] : next[0], shuffled(odd ? next[0] : next[1], 1));
    second = fminf(second, shuffled(second, 2));
    if (selected.listed || selection.leads) {
        const float lead = fmaxf(error.least_distance(second, norm) - own.reach, 0);
        if (writes) selection.leads[point] = sure ? lead : 0.f;
    } else {
        const float unit = __fdividef(1, screen.scale());
        const float low = fmaxf(error.least_distance(best, norm), 0) * unit, high = 1.0001f * own.reach * unit;
        if (writes) selection.ranges[point] = sure ? Range::of(low * low, high * high) : Range();
    }
}

// Where a tensor core keeps the score of one of a lane's two points, for one of its centres.
__device__ constexpr int place_of(int point, int group, int column) {
    return group * GROUP / 2 + column / 2 * 4 + point * 2 + column % 2;
}

// All of one tile's scores but for the products -x.c. `share` is the error bound's, and `own` has the points' norms.
__device__ inline void start_scores(float (&scores)[TILE / 2], const Screen& screen, float share, int tile,
                                    const float (&own)[2]) {
    const float4* norms =
        reinterpret_cast<const float4*>(screen.centre_norms + tile * TILE + threadIdx.x % 4 * COLUMNS);
#pragma unroll
    for (int group = 0; group < GROUPS_PER_TILE; ++group)
#pragma unroll
        for (int first = 0; first < COLUMNS; first += 4) {
            const float4 four = __ldg(norms + (group * GROUP + first) / 4);
            const float norm[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
            for (int i = 0; i < 8; ++i)
                scores[place_of(i / 4, group, first + i % 4)] = fmaf(norm[i % 4], share, ErrorBound::lift(own[i / 4]));
        }
}

__device__ inline void update_argmins(Argmin (&two)[2], const float (&scores)[TILE / 2], int tile) {
#pragma unroll
    for (int point = 0; point < 2; ++point) {
        const auto score = [&](int group, int column) { return scores[place_of(point, group, column)]; };
        float (&columns)[COLUMNS] = two[point].columns;
#pragma unroll
        for (int group = 0; group < GROUPS_PER_TILE; ++group) {
            float least = fminf(score(group, 0), score(group, 1));
#pragma unroll
            for (int i = 2; i < COLUMNS; i += 2) least = least_of(least, score(group, i), score(group, i + 1));
            two[point].add_row(least, tile * GROUPS_PER_TILE + group);
#pragma unroll
            for (int i = 0; i < COLUMNS; ++i) {
                if (group % 2) columns[i] = least_of(columns[i], score(group - 1, i), score(group, i));
                else if (group == GROUPS_PER_TILE - 1)
                    columns[i] = ONE_GROUP ? score(group, i) : fminf(columns[i], score(group, i));
            }
        }
    }
}
