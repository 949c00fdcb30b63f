#pragma once

// Of one feature. `small` is the lowest decile of a sample's magnitudes, zeros aside. `mass` is the sum of weight x
// |value|, and the rest are of the value less the origin. `reach` is the radius of the centres that were given.
struct Summary {
    double origin, small, mass, sum, squares, radius, reach;
};
