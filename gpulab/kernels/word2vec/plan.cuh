// What the sampling kernels hand to the training kernel. A run is a stretch of the corpus that one block trains on.
#pragma once

// Set in a word whose row is read but not written this time.
constexpr unsigned READ_ONLY = 1u << 31;
// In place of a negative that is the centre word itself, or that only fills up a group. It has READ_ONLY set.
constexpr unsigned NO_WORD = ~0u;

// A token as a context word, and the window around it.
struct alignas(8) Span {
    unsigned word;
    unsigned reach;  // the words to the left, plus those to the right times 2^16
};

// Run r has lengths[r] tokens left after subsampling. Each has a slot, from r * capacity on.
struct Plan {
    unsigned* lengths;
    unsigned* words;
    unsigned* lines;  // equal in slots that no line end separates
    Span* spans;
    unsigned* targets;  // `columns` to a slot: the centre word, then the negatives
    unsigned capacity, columns;
};
