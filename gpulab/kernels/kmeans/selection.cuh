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
};

struct Selection {
    BFloat16* leads;  // rounded down; null where none are kept
    Listed* list;     // null where the labelling must take all the points
    Drift* drift;
    Range* ranges;     // unless null, it gets each point's squared distance from its centre, in place of the lead
    int points, room;  // the list has room for fewer than all
};

// The points of one labelling, by their place in it. Shortlists go by that place too.
struct Selected {
    const Listed* list;
    int all, count;

    __device__ explicit Selected(const Selection& selection) : list(selection.list), all(selection.points) {
        const int listed = list ? selection.drift->listed : all;
        count = listed <= selection.room ? listed : all;
    }

    __device__ bool listed() const { return count < all; }

    // Places past the last repeat it.
    __device__ int point(int place) const {
        return listed() ? list[min(place, count - 1)].point : min(place, count - 1);
    }

    __device__ float norm(int place, const float* norms) const {
        return *(listed() ? &list[min(place, count - 1)].norm : norms + min(place, count - 1));
    }
};
