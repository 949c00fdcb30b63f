// Stands in for libcuda.so.1: three GPUs, their primary contexts, and a count of the waits on each.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int owner, active[3];
static __thread long current;  // A GPU's index plus one.
int waits[3];

int cuInit(unsigned flags) {
    if (!owner) owner = getpid();
    return owner == getpid() ? 0 : 3;
}
int cuDriverGetVersion(int* version) { return *version = atoi(getenv("DRIVER_VERSION")), 0; }
int cuGetErrorString(int status, const char** text) { return *text = "an error", 0; }
int cuDeviceGetCount(int* count) { return *count = 3, 0; }
int cuDeviceGetName(char* name, int size, int gpu) { return strcpy(name, "Card"), 0; }
int cuDeviceGetUuid_v2(char* uuid, int gpu) { return memset(uuid, gpu, 16), 0; }
int cuDeviceTotalMem_v2(size_t* bytes, int gpu) { return *bytes = 1 << 30, 0; }
int cuDeviceGetAttribute(int* value, int which, int gpu) {
    return *value = which == 75 ? atoi(getenv("CAPABILITY")) : 0, 0;
}
int cuDevicePrimaryCtxRetain(long* context, int gpu) { return active[gpu] = 1, *context = gpu + 1, 0; }
int cuDevicePrimaryCtxGetState(int gpu, int* flags, int* is) { return *is = active[gpu], 0; }
int cuCtxGetCurrent(long* context) { return *context = current, 0; }
int cuCtxSetCurrent(long context) { return current = context, 0; }
int cuCtxGetDevice(int* gpu) { return *gpu = current - 1, current ? 0 : 201; }
int cuCtxSynchronize(void) { return current ? (waits[current - 1]++, 0) : 201; }
