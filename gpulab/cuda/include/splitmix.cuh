// Random numbers without a state: a thread needs only a key and a counter of its own.
#pragma once

using Key = unsigned long long;

// Output number `counter` of the SplitMix64 generator that starts at `key`.
__device__ inline unsigned long long random_bits(Key key, unsigned long long counter) {
    unsigned long long x = key + counter * 0x9e3779b97f4a7c15;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}
