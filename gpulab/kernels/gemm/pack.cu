// One warp copies 32 lines x 128 bytes of an operand into scratch memory whose lines are 128-byte aligned, as
// TMA and cp.async need. It can also split each float into its two TF32 parts, once, instead of in every block that
// will read it. Loads and stores are 16 bytes wide whatever the source's alignment.
#include "packing.cuh"

constexpr int WARPS = 4;

__global__ void __launch_bounds__(32 * WARPS) pack(const __grid_constant__ Packings jobs) {
    const Packing& job = jobs.mine();
    Lines from(job.whole, job.mn_major);
    const int across = ceil_div(from.length, STEP);
    const InBatch<unsigned> group(jobs.block() * WARPS + threadIdx.x / 32, ceil_div(from.count, GROUP_LINES) * across);
    const int line0 = group.piece / across * GROUP_LINES, column = group.piece % across;
    from.data += job.whole.stack.offset(group.matrix);
    uint4* high = job.target(group.matrix);
    const long long low_offset = job.low_offset / CHUNK;
    admit_next_kernel(), await_previous_kernel();
    if (line0 >= from.count || group.matrix >= job.matrices) return;
    read_group(from, line0, column * STEP, GROUP_LINES, [&](int line, int chunk, uint4 value) {
        if (line0 + line >= from.count) return;
        const long long index = ((long long)(line0 + line) * across + column) * 8 + chunk;
        if (FLOAT32 && low_offset) {
            uint4 rest;
            split(value, value, rest);
            high[low_offset + index] = rest;
        }
        high[index] = value;
    });
}
