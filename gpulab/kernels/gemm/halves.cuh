// A float32 operand as float16 parts. It is cut into patches of one tile's rows by two steps of K. A patch is scaled by
// the power of two that brings its largest value to [2^14, 2^15), and each 128-byte line then holds 32 high parts and
// their 32 low ones. A patch whose range is too wide for that keeps its floats, and has a scale of 0.
// After each matrix's rows comes one more for each tile, with its patches' scales 16 bytes apart.
#pragma once

constexpr int PATCH_STEPS = 2;
constexpr int RUN = 8;                  // parts in 16 bytes
constexpr float LOW_LIFT = 0x1p11f;     // gives the low parts the same range as the high ones
constexpr float LEAST_HALF = 0x1p-14f;  // that keeps all its bits
