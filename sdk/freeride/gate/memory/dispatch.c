/* What each of the driver's memory calls does under the gate. */
#include "backing.h"

#include "gate.h"

enum { MOST_POOLS = 64, ROOM_TRIES = 40, SIBLING_TRIES = 6, PITCH_ALIGNMENT = 512 };
enum { RESERVED_NOW = 5, RESERVED_MOST, USED_NOW, USED_MOST };                         /* of a pool */
enum { CONTEXT_OF = 1, CAN_BE_EXPORTED = 10, START_OF_RANGE = 11, SIZE_OF_RANGE = 12 }; /* of a pointer */
#define LARGEST_CONTEXT (1024 * MIB)

struct array_map { /* CUarrayMapInfo */
  uint64_t resource[7];
  int operation, handle_type;
  uint64_t handle, rest[3];
};

static void *plain_pools[MOST_POOLS]; /* that the program has made on its GPU, and cannot export */

static int invoke_all(driver_call *real, const uint64_t *x) {
  typedef uint64_t w;
  int (*wide)(w, w, w, w, w, w, w, w, w, w, w, w, w, w, w, w) = (void *)real;
  return wide(x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7], x[8], x[9], x[10], x[11], x[12], x[13], x[14], x[15]);
}

static void await_gpu(void) {
  pacer_hold();
  await_contexts();
  pacer_release();
}

static bool free_kept_blocks(void) {
  pacer_enter();
  lock_memory();
  struct block *taken = blocks_take_kept();
  unlock_memory();
  pacer_leave();
  if (!taken) return false;
  await_gpu();
  pacer_enter();
  lock_memory();
  blocks_free_taken(taken);
  unlock_memory();
  pacer_leave();
  return true;
}

static bool replace_pool(void *old, void *new) {
  for (int i = 0; i < MOST_POOLS; i++)
    if (plain_pools[i] == old) return plain_pools[i] = new, true;
  return false;
}

static bool is_default_pool(void *pool) {
  void *found = NULL;
  return vmm.default_pool && !vmm.default_pool(&found, 0) && pool == found;
}

/* Where the task is never parked, the driver allocates as it would without us. */
static bool backs(void) { return order_word(ORDERS_HOST) > 0; }

static bool is_settled(int result) { return !result || result == NO_MEMORY || result == OVER_QUOTA; }

static int allocate(size_t size, driver_call *real, const uint64_t *x) {
  uint64_t *address = (uint64_t *)x[0];
  void *context = own_context();
  if (!context || !address || !size) return invoke(real, x);
  int result = backs() ? block_allocate(address, size, context) : INVALID_ARGUMENT;
  if (is_settled(result)) return result;
  if (!tally.obstacles[OBSTACLE_UNBACKED]) tell_failure("this process cannot be parked");
  if (!quota_take(block_charge(size))) return OVER_QUOTA;
  result = invoke(real, x);
  tally.account.taken -= block_charge(size);
  if (!result) block_note(*address, size, UNBACKED, context);
  return result;
}

static int allocate_rows(driver_call *real, const uint64_t *x) {
  size_t pitch = (x[2] + PITCH_ALIGNMENT - 1) / PITCH_ALIGNMENT * PITCH_ALIGNMENT, size;
  unsigned element = x[4];
  if (!x[1] || (element != 4 && element != 8 && element != 16) || __builtin_mul_overflow(pitch, x[3], &size))
    return invoke(real, x);
  *(size_t *)x[1] = pitch;
  return allocate(size, real, x);
}

/* Memory that a graph allocates is the driver's, as is that of a pool that can be exported. */
static int allocate_ordered(const struct call *call, driver_call *real, const uint64_t *x) {
  void *stream = stream_of(call, x), *pool = call->what == MEM_ALLOC_FROM_POOL ? (void *)x[2] : NULL;
  uint64_t id, reserved = 0, used = 0;
  if (!x[0] || !x[1] || pacer_is_captured(stream) || !own_context()) return invoke(real, x);
  if (call->what == MEM_ALLOC_ASYNC && vmm.current_pool) vmm.current_pool(&pool, 0);
  if (!pool || !(is_default_pool(pool) || replace_pool(pool, pool))) return invoke(real, x);
  if (backs() && vmm.stream_id && !vmm.stream_id(stream, &id)) {
    int result = block_allocate_ordered((uint64_t *)x[0], x[1], id);
    if (is_settled(result)) return result;
  }
  vmm.pool_attribute(pool, RESERVED_NOW, &reserved);
  vmm.pool_attribute(pool, USED_NOW, &used);
  return x[1] > most(quota_left(), 0) + reserved - used ? OVER_QUOTA : invoke(real, x);
}

static int create(driver_call *real, const uint64_t *x) {
  const struct properties *properties = (const void *)x[2];
  if (!x[0] || !properties || properties->location_type != ON_DEVICE || properties->location) return invoke(real, x);
  own_context();
  struct physical *physical;
  int result = physical_create(&physical, x[1], properties, x[3]);
  if (!result) *(uint64_t *)x[0] = physical->name.address;
  return result;
}

static int try_to_allocate(const struct call *call, driver_call *real, const uint64_t *x) {
  if (call->what == MEM_ALLOC) return allocate(x[1], real, x);
  if (call->what == MEM_ALLOC_PITCH) return allocate_rows(real, x);
  return call->what == MEM_CREATE ? create(real, x) : allocate_ordered(call, real, x);
}

/* A device that is full within the quota has lost its memory to the trainer. The task is then about to be parked,
 * and would not have failed alone. Nor would it for what a sibling has freed, which takes a moment to show. */
static int allocate_patiently(const struct call *call, driver_call *real, const uint64_t *x) {
  static bool has_room_for_a_context;
  if (!has_room_for_a_context) {
    int64_t size = call->what == MEM_ALLOC_PITCH ? x[2] * x[3] : x[1];
    if (quota_left() - LARGEST_CONTEXT < size) await_measurement(), has_room_for_a_context = true;
  }
  for (int tries = 0;; tries++) {
    pacer_enter();
    lock_memory();
    int result = try_to_allocate(call, real, x);
    unlock_memory();
    pacer_leave();
    if (result != NO_MEMORY && result != OVER_QUOTA) return result;
    if (tries == ROOM_TRIES) return NO_MEMORY;
    if (free_kept_blocks()) continue;
    if (result == OVER_QUOTA && await_measurement()) continue;
    if (result == OVER_QUOTA && (tries >= SIBLING_TRIES || !cuda_siblings())) return NO_MEMORY;
    sleep_ns(50 * MS);
  }
}

static bool is_ours(const struct block *block) { return block && (block->origin == BACKED || block->origin == IMPORTED); }

static bool can_free(const struct block *block, uint64_t address) {
  return !block->kept && (block->span.address == address || block->origin == IMPORTED);
}

static int free_foreign(struct block *block, driver_call *real, const uint64_t *x) {
  int result = invoke(real, x);
  if (!result && block) block_free(block);
  return result;
}

static int free_now(driver_call *real, const uint64_t *x) {
  lock_memory();
  bool ours = is_ours(block_at(x[0]));
  unlock_memory();
  if (ours) await_gpu(); /* as the driver's free does, and its unmapping does not */
  pacer_enter();
  lock_memory();
  struct block *block = block_at(x[0]);
  int result = !is_ours(block) ? free_foreign(block, real, x) : can_free(block, x[0]) ? (block_free(block), 0) : INVALID_ARGUMENT;
  unlock_memory();
  pacer_leave();
  return result;
}

static int free_ordered(const struct call *call, driver_call *real, const uint64_t *x) {
  struct block *block = block_at(x[0]);
  if (!is_ours(block)) return free_foreign(block, real, x);
  if (block->origin != BACKED || !can_free(block, x[0]) || pacer_is_captured(stream_of(call, x))) return INVALID_ARGUMENT;
  uint64_t id = 0; /* of no stream */
  int result = vmm.stream_id ? vmm.stream_id(stream_of(call, x), &id) : 0;
  if (!result) block_keep(block, id);
  return result;
}

static int64_t *pool_total(void *pool, int attribute) {
  int64_t *totals[] = {&pool_totals.reserved, &pool_totals.most_reserved, &pool_totals.used, &pool_totals.most_used};
  return attribute >= RESERVED_NOW && attribute <= USED_MOST && is_default_pool(pool) ? totals[attribute - RESERVED_NOW] : NULL;
}

static void follow_pool(const struct call *call, const uint64_t *x) {
  const struct properties *properties = (const void *)x[1];
  int64_t *total = call->what >= MEM_POOL_GET ? pool_total((void *)x[0], x[1]) : NULL;
  if (call->what == MEM_POOL_CREATE && properties->type == PINNED_TYPE && !properties->handle_types &&
      properties->location_type == ON_DEVICE && !properties->location)
    replace_pool(NULL, *(void **)x[0]);
  if (call->what == MEM_POOL_DESTROY) replace_pool((void *)x[0], NULL);
  if (total && call->what == MEM_POOL_GET) *(int64_t *)x[2] += *total;
  if (total && call->what == MEM_POOL_SET) *total = (int)x[1] == USED_MOST ? pool_totals.used : pool_totals.reserved;
}

/* Calls the driver with its own handle in the place of our name for it. */
static int with_handle(int index, bool exports, driver_call *real, const uint64_t *x) {
  uint64_t copy[11];
  __builtin_memcpy(copy, x, sizeof copy);
  struct physical *physical = spans_at(&physicals, x[index]);
  if (physical) copy[index] = physical->handle;
  int result = invoke(real, copy);
  if (!result && physical && exports) physical_export(physical);
  return result;
}

static int map_arrays(driver_call *real, const uint64_t *x) {
  int result = 0;
  for (unsigned i = 0; x[0] && !result && i < (unsigned)x[1]; i++) {
    struct array_map map = ((const struct array_map *)x[0])[i];
    struct physical *physical = spans_at(&physicals, map.handle);
    if (physical) map.handle = physical->handle, physical_export(physical);
    result = invoke(real, (uint64_t[11]){(uint64_t)&map, 1, x[2]});
  }
  return x[0] ? result : invoke(real, x);
}

/* The driver would describe the whole range, as virtual memory of no context. */
static void correct_attribute(const struct block *block, int attribute, void *value) {
  if (!block || block->origin != BACKED || !value) return;
  if (attribute == CONTEXT_OF) *(void **)value = block->context;
  if (attribute == CAN_BE_EXPORTED && !block->ordered) *(bool *)value = true;
  if (attribute == START_OF_RANGE) *(uint64_t *)value = block->span.address;
  if (attribute == SIZE_OF_RANGE) *(size_t *)value = block->span.size;
}

static int answer(const struct call *call, driver_call *real, const uint64_t *x) {
  struct physical *physical;
  struct block *block;
  switch (call->what) {
    case MEM_FREE_ASYNC:
      return free_ordered(call, real, x);
    case MEM_RELEASE:
      if (!(physical = spans_at(&physicals, x[0]))) break;
      return physical->references ? (physical_release(physical), 0) : INVALID_ARGUMENT;
    case MEM_MAP:
      if (!(physical = spans_at(&physicals, x[3]))) break;
      return physical_map(physical, x[0], x[1], x[2], x[4]);
    case MEM_UNMAP:
      return physical_unmap(x[0], x[1]);
    case MEM_SET_ACCESS:
      return physical_set_access(x[0], x[1], (const void *)x[2], x[3]);
    case MEM_RETAIN:
      if (block_at(x[1])) return INVALID_ARGUMENT; /* by which libraries tell that it is from cuMemAlloc */
      if (!x[0] || !(physical = physical_at(x[1]))) break;
      return physical->references++, *(uint64_t *)x[0] = physical->name.address, 0;
    case MEM_PROPERTIES:
    case MEM_EXPORT:
      return with_handle(1, call->what == MEM_EXPORT, real, x);
    case MEM_BIND_HANDLE:
      return with_handle(2, true, real, x);
    case MEM_MAP_ARRAYS:
      return map_arrays(real, x);
    case MEM_IPC_GET:
      if (!x[0] || !(block = block_at(x[1])) || block->origin != BACKED) break;
      return export_block((void *)x[0], block);
    case MEM_RANGE:
      if (!(block = block_at(x[2])) || block->origin != BACKED) break;
      correct_attribute(block, START_OF_RANGE, (void *)x[0]);
      return correct_attribute(block, SIZE_OF_RANGE, (void *)x[1]), 0;
  }
  int result = invoke_all(real, x);
  if (result) return result;
  if (call->what >= MEM_POOL_CREATE && call->what <= MEM_POOL_SET) follow_pool(call, x);
  if (call->what == MEM_ALLOC_MANAGED && x[1]) block_note(*(uint64_t *)x[0], x[1], MANAGED, own_context());
  if (call->what == MEM_EXPORT_RANGE) physical_export_range(x[1], x[2]);
  if (call->what == MEM_BIND_ADDRESS) physical_export_range(x[2], x[3]);
  if (call->what == MEM_ATTRIBUTE) correct_attribute(block_at(x[2]), x[1], (void *)x[0]);
  for (unsigned i = 0; call->what == MEM_ATTRIBUTES && i < (unsigned)x[0]; i++)
    correct_attribute(block_at(x[3]), ((const int *)x[1])[i], ((void **)x[2])[i]);
  return 0;
}

/* The quota is the GPU that the task sees. */
static int describe_device(const struct call *call, driver_call *real, const uint64_t *x) {
  int result = invoke(real, x);
  if (result) return result;
  if (call->what == MEM_INFO || (is_nvml(call->symbol) && has_been_measured())) await_measurement();
  lock_memory();
  int64_t total = order_word(ORDERS_QUOTA), left = least(most(quota_left() + blocks_kept_bytes(), 0), total);
  unlock_memory();
  int64_t *first = (int64_t *)x[0], *second = (int64_t *)x[1];
  if (call->what == MEM_TOTAL) *first = total;
  if (call->what == MEM_INFO && first) *first = left;
  if (call->what == MEM_INFO && second) *second = total;
  if (call->what == MEM_NVML_INFO) second[0] = total, second[1] = left, second[2] = total - left;
  if (call->what == MEM_NVML_INFO_V2) second[1] = total, second[2] = 0, second[3] = left, second[4] = total - left;
  return 0;
}

static int open_export(driver_call *real, const uint64_t *x) {
#if defined(__x86_64__)
  const void *handle = &x[6]; /* it is passed on the stack */
#else
  const void *handle = (const void *)x[1];
#endif
  return x[0] && is_own_export(handle) ? import_block((uint64_t *)x[0], handle) : invoke_all(real, x);
}

static int dispatch(const struct call *call, driver_call *real, const uint64_t *x) {
  if (call->what <= MEM_CREATE) return allocate_patiently(call, real, x);
  if (call->what == MEM_FREE) return free_now(real, x);
  if (call->what == MEM_POOL_TRIM) return free_kept_blocks(), invoke(real, x);
  if (call->what <= MEM_NVML_INFO_V2) return describe_device(call, real, x);
  if (call->what == MEM_IPC_OPEN) return open_export(real, x);
  pacer_enter();
  lock_memory();
  int result = answer(call, real, x);
  unlock_memory();
  pacer_leave();
  return result;
}

int memory_intercept(const struct call *call, driver_call *real, const uint64_t *x) {
  static THREAD_LOCAL bool inside; /* another library between this one and the driver may pass a call back here */
  if (inside || !(is_nvml(call->symbol) ? mover_open() : memory_is_managed())) return invoke_all(real, x);
  inside = true;
  int result = dispatch(call, real, x);
  inside = false;
  return result;
}
