// Which points a screen takes. A point's lead is the least by which its own centre is nearer than any other. When the
// centres move, it shrinks by at most twice the longest step, and while some is left the label is still the true one.
// So a labelling may take only the points whose lead has run out, as in Hamerly's algorithm.
#pragma once
#include "common.cuh"
#include "range.cuh"

struct alignas(8) Listed {
    int point;
    float norm;
};

// What the centres' last move means for the next labelling.
struct Drift {
    float loss;  // of every lead, in the screen's units
    int listed;  // the points whose lead has run out, or more than the list has room for
    int keeps;   // whether it writes leads. If not, they go stale, and serve only as a forecast.
};

struct Selection {
    BFloat16* leads;  // rounded down; null where none are kept
    Listed* list;     // null where the labelling does not follow a move, and so takes all the points
    Drift* drift;
    Range* ranges;     // unless null, it gets each point's squared distance from its centre, in place of the lead
    int points, room;  // the list has room for fewer than all
    int always;        // whether every labelling writes leads, since they cost little beside its products
};

// The points of one labelling, by their place in it. Shortlists go by that place too.
struct Selected {
    const Listed* list;
    int count;
    bool listed, bounded;  // the second says that it writes leads or ranges

    __device__ static Selected of(const Selection& selection) {
        const int listed = selection.list ? selection.drift->listed : selection.points;
        const int count = listed <= selection.room ? listed : selection.points;
        const bool bounded = selection.list ? selection.drift->keeps : selection.leads || selection.ranges;
        return {selection.list, count, count < selection.points, bounded};
    }

    // Calls work(this), compiled once for each kind of labelling. A screen with few centres is bound by its
    // instructions, and would be a quarter slower if the plain kind paid for the others.
    template <class Work>
    __device__ __forceinline__ void specialize(Work work) const {
        if (listed) work(Selected{list, count, true, true});
        else if (bounded) work(Selected{list, count, false, true});
        else work(Selected{list, count, false, false});
    }

    // Places past the last repeat it.
    __device__ int point(int place) const { return listed ? list[min(place, count - 1)].point : min(place, count - 1); }

    __device__ float norm(int place, const float* norms) const {
        return listed ? list[min(place, count - 1)].norm : norms[min(place, count - 1)];
    }
};
