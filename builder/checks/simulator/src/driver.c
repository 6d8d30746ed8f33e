/* libcuda.so.1, for GPUs that have memory and accept kernels but run none. */
#include "device.h"

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NO_DEVICE = 100, NOT_FOUND = 500 };
SIMULATED(NOT_SUPPORTED);

/* Start-up */

int cuInit(void) {
  const char *visible = getenv("CUDA_VISIBLE_DEVICES");
  return visible && visible[0] != '0' ? NO_DEVICE : 0;
}
int cuDriverGetVersion(int *version) { *version = DRIVER_VERSION; return 0; }
int cuGetErrorName(int error, const char **name) {
  *name = error == NO_DEVICE ? "CUDA_ERROR_NO_DEVICE" : error == NOT_FOUND ? "CUDA_ERROR_NOT_FOUND" : "CUDA_ERROR_NOT_SUPPORTED";
  return 0;
}
int cuGetErrorString(int error, const char **text) { *text = "from the simulated GPU"; return 0; }

/* The device */

int cuDeviceGetCount(int *count) { *count = gpus(); return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return ordinal < gpus() && ordinal < MOST_GPUS ? 0 : INVALID_VALUE; }
int cuDeviceGetName(char *name, int size) { snprintf(name, size, GPU_NAME); return 0; }
int cuDeviceGetPCIBusId(char *id, int size, int device) { snprintf(id, size, "0000:%02x:00.0", device); return 0; }
int cuDeviceCanAccessPeer(int *can) { *can = 0; return 0; }
int cuDeviceComputeCapability(int *major, int *minor) {
  *major = capability() / 10;
  *minor = capability() % 10;
  return 0;
}
int cuDeviceGetAttribute(int *value, int which) { return attribute(value, which, "cuDeviceGetAttribute"); }

/* A context for each */

static char contexts[MOST_GPUS];
static __thread char *current;

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) { *flags = *active = 0; return 0; }
int cuDevicePrimaryCtxRetain(void **retained, int device) { *retained = contexts + device; return 0; }
int cuCtxGetCurrent(void **found) { *found = current; return 0; }
int cuCtxSetCurrent(void *chosen) { current = chosen; return 0; }
int cuCtxGetDevice(int *device) { *device = current ? current - contexts : 0; return 0; }
ACCEPT(cuDevicePrimaryCtxSetFlags)
ACCEPT(cuDevicePrimaryCtxSetFlags_v2)
ACCEPT(cuDevicePrimaryCtxRelease)
ACCEPT(cuDevicePrimaryCtxRelease_v2)
ACCEPT(cuCtxSynchronize)
int cuCtxGetStreamPriorityRange(int *least, int *greatest) { *least = *greatest = 0; return 0; }

/* Memory is the host's. Pages that nothing touches cost nothing, and are given back when the process ends. */

void *mmap(void *, size_t, int, int, int, long);
enum { READ_WRITE = 3, PRIVATE_ANONYMOUS_UNRESERVED = 0x4022 };

static int allocate(void **address, size_t bytes, size_t near) {
  *address = mmap((void *)near, bytes ? bytes : 1, READ_WRITE, PRIVATE_ANONYMOUS_UNRESERVED, -1, 0);
  return *address == (void *)-1 ? OUT_OF_MEMORY : 0;
}
static size_t next = GPU_ADDRESSES;
#define ALLOCATE(name) \
  int name(void **address, size_t bytes) { \
    return allocate(address, bytes, __atomic_fetch_add(&next, (bytes | ((2 << 20) - 1)) + 1, __ATOMIC_RELAXED)); \
  }

int cuDeviceTotalMem_v2(size_t *bytes) { *bytes = GPU_MEMORY; return 0; }
int cuMemGetInfo_v2(size_t *unused, size_t *total) { *unused = *total = GPU_MEMORY; return 0; }
ALLOCATE(cuMemAlloc_v2)
int cuMemHostAlloc(void **address, size_t bytes) { return allocate(address, bytes, 0); }
ALLOCATE(cuMemAddressReserve)
CREATE(cuMemCreate)
ACCEPT(cuMemMap)
ACCEPT(cuMemSetAccess)
ACCEPT(cuMemUnmap)
ACCEPT(cuMemRelease)
ACCEPT(cuMemAddressFree)
int cuMemGetAllocationGranularity(size_t *bytes) { *bytes = 2 << 20; return 0; }
ACCEPT(cuMemFree_v2)
ACCEPT(cuMemFreeHost)
COPY(cuMemcpyHtoD_v2)
COPY(cuMemcpyDtoD_v2)
COPY(cuMemcpyHtoDAsync_v2)
COPY(cuMemcpyDtoDAsync_v2)
/* A single byte is a truth value. One that no kernel wrote holds anything, and TensorFlow aborts on all but 0 and 1. */
int cuMemcpyDtoH_v2(char *to, const char *from, size_t bytes) {
  memmove(to, from, bytes);
  if (bytes == 1) *to = *to == 1;
  return 0;
}
int cuMemcpyDtoHAsync_v2(char *to, const char *from, size_t bytes) { return cuMemcpyDtoH_v2(to, from, bytes); }
FILL(cuMemsetD8_v2, unsigned char)
FILL(cuMemsetD8Async, unsigned char)
FILL(cuMemsetD32_v2, unsigned)
FILL(cuMemsetD32Async, unsigned)

/* Streams and events. All work is over as soon as it is queued. */

CREATE(cuStreamCreate)
CREATE(cuStreamCreateWithPriority)
CREATE(cuEventCreate)
ACCEPT(cuStreamQuery)
int cuStreamIsCapturing(void *stream, int *status) { *status = 0; return 0; }
ACCEPT(cuStreamSynchronize)
ACCEPT(cuStreamWaitEvent)
ACCEPT(cuStreamDestroy_v2)
ACCEPT(cuEventRecord)
ACCEPT(cuEventQuery)
ACCEPT(cuEventSynchronize)
ACCEPT(cuEventDestroy_v2)
int cuEventElapsedTime(float *milliseconds) { *milliseconds = 1; return 0; }
int cuLaunchHostFunc(void *stream, void (*function)(void *), void *data) { function(data); return 0; }
int cuStreamAddCallback(void *stream, void (*function)(void *, int, void *), void *data) {
  function(stream, 0, data);
  return 0;
}

/* Code. What is loaded is reported, since that shows how far XLA's compiler came. */

static int load(void **module, const unsigned char *image) {
  enum { ABI_VERSION = 8, FLAGS = 48 };
  if (!memcmp(image, "\177ELF", 4))
    SAY("loaded machine code for sm_%d", image[ABI_VERSION] < 8 ? image[FLAGS] : image[FLAGS + 1]);
  else if (memcmp(image, "\x50\xed\x55\xba", 4)) /* not a fat binary from the wheel */
    SAY("loaded PTX");
  *module = calloc(1, 8);
  return 0;
}
#define LOAD(name) int name(void **module, const void *image) { return load(module, image); }

LOAD(cuModuleLoadData)
LOAD(cuModuleLoadDataEx)
LOAD(cuModuleLoadFatBinary)
CREATE(cuModuleGetFunction)
ACCEPT(cuModuleUnload)
ACCEPT(cuLaunchKernel)
ACCEPT(cuLaunchKernelEx)
ACCEPT(cuFuncSetAttribute)
ACCEPT(cuFuncSetCacheConfig)
/* Attribute 0 is the most threads in a block. The others count what a kernel uses, such as registers. */
int cuFuncGetAttribute(int *value, int attribute) { *value = attribute ? 0 : 1024; return 0; }
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks) { *blocks = 1; return 0; }
int cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks) { *blocks = 1; return 0; }
int cuOccupancyMaxPotentialBlockSize(int *blocks, int *threads) { *blocks = 40; *threads = 1024; return 0; }
int cuModuleGetGlobal_v2(void) { return NOT_FOUND; }
