/* The stand-in driver's memory, with NVML's view of it. Part of stand_in_driver.c.
 *
 * Device addresses are host addresses, so touching unmapped memory crashes, as it would fault a GPU. Processes
 * share one device through the file $GPU_MEMORY, which tests/gate/shared_gpu.py reads too. As with the real driver,
 * a copy to or from pinned memory is done only by the time that it is waited for, unmapping waits for nothing, new
 * memory holds nothing of the old, a handle's number is used again, and a dead process's memory comes back. */
#include <sys/file.h>
#include <sys/mman.h>

enum { OUT_OF_MEMORY = 2, GRANULE = 2 << 20, USERS = 64, MOST = 4096, IMPORTED = -1 };
/* With $GPU_SPARSE only the start of each stride exists, which makes thousands of moves quick. */
enum { STRIDE = 512 << 10, SPARSE_BYTES = 64 };

static struct device {
  int64_t total, context_bytes, stalled; /* while the last is set, no copy ends */
  struct user {
    int64_t pid, bytes;
  } users[USERS];
} *device;
static int device_fd;
static struct user *self;
static int64_t mps_limit = INT64_MAX;

static struct physical {
  int descriptor, references, properties[8];
  size_t size;
} physicals[MOST];

static struct region {
  char *start;
  size_t size;
  enum { UNUSED, MAPPED, ALLOCATED, PINNED } kind;
  struct physical *physical;
  int64_t busy_until;
} regions[MOST];
static int regions_used;

static struct pending {
  char *to;
  const char *from;
  size_t size;
  int64_t at;
} pending[MOST];
static int pending_count;
static pthread_mutex_t memory_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

static void unlock_memory(int *unused) { pthread_mutex_unlock(&memory_lock); }
#define LOCKED __attribute__((cleanup(unlock_memory))) int locked = pthread_mutex_lock(&memory_lock)

static bool has_ended(int64_t pid) {
  char text[512] = "";
  snprintf(text, sizeof text, "/proc/%ld/stat", pid);
  int file = open(text, O_RDONLY);
  bool ended = read(file, text, sizeof text - 1) <= 0 || strrchr(text, ')')[2] == 'Z';
  return close(file), ended;
}

static int64_t free_bytes(void) {
  int64_t left = device->total;
  for (struct user *user = device->users; user < device->users + USERS; user++)
    if (user->pid && (user == self || !has_ended(user->pid))) left -= user->bytes;
  return left;
}

static void open_device(void) {
  static struct device alone = {1LL << 33};
  if (device) return;
  device_fd = getenv("GPU_MEMORY") ? open(getenv("GPU_MEMORY"), O_RDWR | O_CLOEXEC) : -1;
  device = device_fd < 0 ? &alone : mmap(NULL, sizeof *device, PROT_READ | PROT_WRITE, MAP_SHARED, device_fd, 0);
}

/* No lock between processes, since one may be frozen at any point. The first call makes the context. */
static int take(int64_t bytes) {
  open_device();
  for (struct user *user = device->users; !self; user++) {
    require(user < device->users + USERS, "too many processes");
    if (__sync_bool_compare_and_swap(&user->pid, 0, getpid())) self = user;
  }
  bytes += self->bytes ? 0 : device->context_bytes;
  if (bytes > 0 && (self->bytes + bytes > mps_limit || bytes > free_bytes())) return OUT_OF_MEMORY;
  __sync_fetch_and_add(&self->bytes, bytes);
  return bytes > 0 && free_bytes() < 0 ? __sync_fetch_and_sub(&self->bytes, bytes), OUT_OF_MEMORY : 0;
}

static void stand_in_init(void) {
  const char *limit = getenv("CUDA_MPS_PINNED_DEVICE_MEM_LIMIT");
  if (limit) mps_limit = atoll(limit + 2) << 20;
}

static struct region *region_at(const void *address) {
  for (struct region *region = regions; region < regions + regions_used; region++)
    if (region->kind && region->start <= (char *)address && (char *)address < region->start + region->size) return region;
  return NULL;
}

static void add_region(struct region made) {
  struct region *region = regions;
  while (region->kind) require(++region < regions + MOST, "too many regions");
  *region = made;
  if (region == regions + regions_used) regions_used++;
}

static struct physical *physical_of(uint64_t handle) {
  require(handle - 1 < MOST && physicals[handle - 1].references, "a handle that the driver has not given");
  return &physicals[handle - 1];
}

static int add_physical(uint64_t *handle, struct physical made) {
  for (*handle = 1; physicals[*handle - 1].references;) require(++*handle <= MOST, "too many handles");
  return physicals[*handle - 1] = made, 0;
}

static void drop(struct physical *physical) {
  if (--physical->references) return;
  close(physical->descriptor);
  if (physical->properties[0] != IMPORTED) take(-(int64_t)physical->size);
}

int cuMemCreate(uint64_t *handle, size_t size, const int *properties, uint64_t flags) {
  LOCKED;
  if (getenv("GPU_WITHOUT_VMM")) return NOT_SUPPORTED;
  if (!size || size % GRANULE) return INVALID_VALUE;
  if (take(size)) return OUT_OF_MEMORY;
  struct physical made = {memfd_create("gpu", MFD_CLOEXEC), 1, .size = size};
  memcpy(made.properties, properties, sizeof made.properties);
  require(!ftruncate(made.descriptor, size), "no memory to stand for the GPU's");
  return add_physical(handle, made);
}
int cuMemRelease(uint64_t handle) {
  LOCKED;
  return drop(physical_of(handle)), 0;
}
int cuMemGetAllocationPropertiesFromHandle(int *properties, uint64_t handle) {
  return memcpy(properties, physical_of(handle)->properties, 32), 0;
}
int cuMemExportToShareableHandle(int *descriptor, uint64_t handle, int type, uint64_t flags) {
  return physical_of(handle)->properties[1] & type ? *descriptor = dup(physical_of(handle)->descriptor), 0 : INVALID_VALUE;
}
int cuMemImportFromShareableHandle(uint64_t *handle, intptr_t descriptor, int type) {
  LOCKED;
  return take(0) ?: add_physical(handle, (struct physical){dup(descriptor), 1, {IMPORTED}, lseek(descriptor, 0, SEEK_END)});
}

static char *reserve(char *at, size_t size) {
  return mmap(at, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0), -1, 0);
}
int cuMemAddressReserve(char **start, size_t size, size_t alignment, char *hint, uint64_t flags) {
  char *wide = reserve(NULL, size + GRANULE);
  size_t skipped = -(uintptr_t)wide % GRANULE;
  munmap(wide, skipped), munmap(wide + skipped + size, GRANULE - skipped);
  return *start = wide + skipped, 0;
}
int cuMemAddressFree(char *start, size_t size) {
  LOCKED;
  return region_at(start) ? INVALID_VALUE : munmap(start, size);
}
int cuMemMap(char *start, size_t size, size_t offset, uint64_t handle, uint64_t flags) {
  LOCKED;
  struct physical *physical = physical_of(handle);
  if (offset || size != physical->size || region_at(start)) return INVALID_VALUE;
  mmap(start, size, PROT_NONE, MAP_SHARED | MAP_FIXED, physical->descriptor, 0);
  physical->references++;
  return add_region((struct region){start, size, MAPPED, physical}), 0;
}
int cuMemSetAccess(char *start, size_t size, const int *access, size_t count) {
  LOCKED;
  return region_at(start) && region_at(start + size - 1) ? mprotect(start, size, access[2]) : INVALID_VALUE;
}
int cuMemUnmap(char *start, size_t size) {
  LOCKED;
  for (char *at = start; at < start + size;) {
    struct region *region = region_at(at);
    if (!region || region->kind != MAPPED || region->start != at) return INVALID_VALUE;
    require(region->busy_until <= now(), "memory was unmapped under a kernel");
    reserve(at, region->size);
    drop(region->physical);
    region->kind = UNUSED, at += region->size;
  }
  return 0;
}

static int64_t granules(size_t size) { return (size + GRANULE - 1) / GRANULE * GRANULE; }

int cuMemAlloc_v2(char **start, size_t size) {
  LOCKED;
  if (!size) return INVALID_VALUE;
  if (size > 1ULL << 50 || take(granules(size))) return OUT_OF_MEMORY;
  mprotect(*start = reserve(NULL, size), size, PROT_READ | PROT_WRITE);
  return add_region((struct region){*start, size, ALLOCATED}), 0;
}
int cuMemFree_v2(char *start) {
  cuCtxSynchronize();
  LOCKED;
  struct region *region = region_at(start);
  if (!region || region->kind != ALLOCATED || region->start != start) return start ? INVALID_VALUE : 0;
  region->kind = UNUSED;
  return munmap(start, region->size), take(-granules(region->size));
}
int cuMemAllocPitch_v2(char **start, size_t *pitch, size_t width, size_t height, unsigned element) {
  return cuMemAlloc_v2(start, (*pitch = (width + 511) / 512 * 512) * height);
}
int cuMemAllocManaged(char **start, size_t size, unsigned flags) { return cuMemAlloc_v2(start, size); }
int cuMemAllocAsync(char **start, size_t size, void *stream) { return cuMemAlloc_v2(start, size); }
int cuMemAllocFromPoolAsync(char **start, size_t size, void *pool, void *stream) { return cuMemAlloc_v2(start, size); }
int cuMemFreeAsync(char *start, void *stream) { return cuMemFree_v2(start); }
int cuDeviceGetDefaultMemPool(intptr_t *pool, int ordinal) { return *pool = 1, 0; }
int cuDeviceGetMemPool(intptr_t *pool, int ordinal) { return *pool = 1, 0; }
int cuMemPoolCreate(intptr_t *pool, const int *properties) {
  static intptr_t pools = 1;
  return *pool = ++pools, 0;
}
int cuMemPoolTrimTo(void *pool, size_t kept) { return 0; }
int cuMemPoolGetAttribute(void *pool, int attribute, uint64_t *value) { return *value = 0, 0; }
int cuStreamGetId(void *handle, uint64_t *id) { return *id = stream_of(handle) - streams, 0; }

/* The driver's own handles are for cuMemAlloc alone, and this one opens none. */
struct ipc_handle {
  char bytes[64];
};
int cuIpcGetMemHandle(struct ipc_handle *handle, char *address) {
  LOCKED;
  return region_at(address) && region_at(address)->kind == ALLOCATED ? 0 : INVALID_VALUE;
}
int cuIpcOpenMemHandle_v2(char **address, struct ipc_handle handle, unsigned flags) { return INVALID_HANDLE; }
int cuIpcCloseMemHandle(char *address) { return INVALID_VALUE; }

int cuMemGetAddressRange_v2(char **start, size_t *size, char *address) {
  LOCKED;
  struct region *region = region_at(address);
  return region ? *start = region->start, *size = region->size, 0 : INVALID_VALUE;
}
int cuPointerGetAttribute(char **value, int attribute, char *address) {
  LOCKED;
  return region_at(address) ? *value = address, 0 : INVALID_VALUE;
}
int cuTensorMapEncodeTiled(long *map, int a, int b, char *address, int c, int d, int e, int f, int g, int h, int i, int last) {
  return cuPointerGetAttribute(&address, 0, address) ?: (*map = last, 0);
}
/* Its code takes so many bytes of the device. */
int cuModuleLoadData(void **module, intptr_t bytes) {
  LOCKED;
  return take(bytes);
}

int cuMemGetInfo_v2(int64_t *left, int64_t *total) {
  LOCKED;
  return take(0) ?: (*left = free_bytes(), *total = device->total, 0);
}
int cuDeviceTotalMem_v2(int64_t *total, int ordinal) { return open_device(), *total = device->total, 0; }
int cuDeviceGetAttribute(int *value, int attribute, int ordinal) { return *value = 1, 0; }
int cuDevicePrimaryCtxGetState(int ordinal, unsigned *flags, int *active) {
  return *active = contexts[ordinal].retained > 0, 0;
}
int nvmlDeviceGetMemoryInfo(void *handle, int64_t *words) {
  return open_device(), words[0] = device->total, words[1] = free_bytes(), words[2] = words[0] - words[1], 0;
}
int nvmlDeviceGetMemoryInfo_v2(void *handle, int64_t *words) {
  return nvmlDeviceGetMemoryInfo(handle, words + 2), words[1] = words[2], words[2] = 0, 0;
}
int nvmlDeviceGetUUID(void *handle, char *name, unsigned size) {
  return strcpy(name, "GPU-00010203-0405-0607-0809-0a0b0c0d0e0f"), 0;
}

int cuMemHostRegister_v2(char *start, size_t size, unsigned flags) {
  LOCKED;
  if (getenv("GPU_PINS_NOTHING")) return OUT_OF_MEMORY;
  return region_at(start) ? 0 : (add_region((struct region){start, size, PINNED}), 0);
}

static void move_bytes(char *to, const char *from, size_t size) {
  bool sparse = getenv("GPU_SPARSE");
  if (!sparse) memcpy(to, from, size);
  for (size_t at = 0; sparse && at < size; at += STRIDE) memcpy(to + at, from + at, SPARSE_BYTES);
}

static void finish_copies(int64_t until) {
  while (pending_count && __atomic_load_n(&device->stalled, __ATOMIC_SEQ_CST)) usleep(1000);
  LOCKED;
  int done = 0;
  for (; done < pending_count && pending[done].at <= until; done++)
    move_bytes(pending[done].to, pending[done].from, pending[done].size);
  memmove(pending, pending + done, (pending_count -= done) * sizeof *pending);
}

/* Whether the copy is between memory that this file knows. */
static bool stand_in_copy(void *to, const void *from, size_t size) {
  LOCKED;
  struct region *target = region_at(to), *source = region_at(from);
  if (!target && !source) return false;
  struct region *host = target && target->kind == PINNED ? target : source && source->kind == PINNED ? source : NULL;
  if (!host) return move_bytes(to, from, size), true;
  require((char *)(host == target ? to : from) + size <= host->start + host->size, "a copy across two pinned regions");
  require(pending_count < MOST, "too many copies");
  return pending[pending_count++] = (struct pending){to, from, size, now()}, true;
}
int cuMemcpyDtoHAsync_v2(void *to, void *from, size_t size, void *stream) {
  return stand_in_copy(to, from, size) ? 0 : run("copy", size / 1000, stream);
}
int cuEventSynchronize(struct event *event) {
  while (now() < event->at) usleep(50);
  return finish_copies(event->at), fault_of(event->context);
}

/* A kernel that changes each word of its memory in a way that depends on all earlier changes. Its parameters are the
 * address, the size and a salt, and it takes as many microseconds as its grid is wide. */
int cuLaunchCooperativeKernel(void *f, unsigned us, unsigned y, unsigned z, unsigned a, unsigned b, unsigned c, unsigned bytes,
                              void *handle, const uint64_t *parameters) {
  uint64_t *words = (uint64_t *)parameters[0], step = getenv("GPU_SPARSE") ? STRIDE / 8 : 61;
  for (size_t i = 0; i < parameters[1] / 8; i += step) words[i] = words[i] * 6364136223846793005ULL + parameters[2] + i;
  int result = run("stir", us, handle);
  LOCKED;
  region_at(words)->busy_until = stream_of(handle)->free_at;
  return result;
}
