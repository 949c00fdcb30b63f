// One thread waits for a known time on the GPU's own nanosecond clock.
#include <cuda/std/chrono>

__global__ void spin(long long nanoseconds) {
    using clock = cuda::std::chrono::system_clock;
    const auto end = clock::now() + cuda::std::chrono::nanoseconds(nanoseconds);
    while (clock::now() < end) {
    }
}
