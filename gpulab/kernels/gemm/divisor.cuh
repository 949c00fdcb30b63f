// Divides a number below 2^31 by multiplying (Granlund and Montgomery, 1994). grids.py makes these.
// A block's first request waits for its place in the grid, and each plain division is a long chain of instructions.
#pragma once

struct Divisor {
    unsigned value, multiplier, shift;

    __device__ friend unsigned operator/(unsigned n, Divisor by) { return __umulhi(n, by.multiplier) + n >> by.shift; }
    __device__ friend unsigned operator%(unsigned n, Divisor by) { return n - n / by * by.value; }
};
