/* The thread that parks a process's memory on the host and returns it, when the sidecar says so. From the start of
 * the one to the end of the other it holds every call that could touch that memory. */
#include "backing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#include "gate.h"

#define MPS_LIMIT "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"
/* So much is being copied while the piece before it is unmapped, or the next one mapped. */
#define BATCH (128 * MIB)
enum { NON_BLOCKING = 1, RECALLED = -3, IDLE_LOOKS = 2 };
static const int64_t LOOK_EVERY_NS = 50 * MS;

static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
static enum { UNTRIED, OPEN, REFUSED } state;
static bool has_driver, holding, exiting;
static void *context, *stream, *events[2];
static int turn;

#define PHYSICAL(index) ((struct physical *)physicals.all[index])

void mover_forget_context(void *ended) {
  if (ended == context) context = stream = NULL;
}

static bool enter_context(void) {
  if (!(context = some_context()) || TRY(push_context, context)) return false;
  if (stream || !(TRY(create_event, &events[0], UNTIMED_EVENT) || TRY(create_event, &events[1], UNTIMED_EVENT) ||
                  TRY(create_stream, &stream, NON_BLOCKING)))
    return true;
  vmm.pop_context(&(void *){NULL});
  return false;
}

/* Marks the end of a batch of copies, and waits for the batch before it. */
static int next_batch(void) {
  int result = TRY(record, events[turn], stream);
  return result ? result : TRY(await_event, events[turn ^= 1]);
}

static bool is_ordered_to(int place) { return (order_word(ORDERS_MOVE) & PLACE_MASK) == place; }

static int queue_copies(const struct physical *physical, uint64_t address, bool out) {
  static size_t queued;
  int result = 0;
  for (size_t done = 0, size; !result && done < physical->size; done += size) {
    size_t offset = physical->host_offset + done;
    size = least(physical->size - done, HOST_PIECE - offset % HOST_PIECE);
    if (out) {
      result = TRY(copy_out, host_at(offset), address + done, size, stream);
    } else if (!(result = TRY(copy_in, address + done, host_at(offset), size, stream)) && (queued += size) >= BATCH) {
      queued = 0;
      result = is_ordered_to(PLACE_HOST) ? RECALLED : next_batch();
    }
  }
  return result;
}

/* What the program has yet to map, or maps only for reading, is reached through addresses of our own. */
static int copy(const struct physical *physical, bool out) {
  for (const struct mapping *each = physical->mappings; each; each = each->next)
    if (each->access == READ_WRITE && each->span.size == physical->size) return queue_copies(physical, each->span.address, out);
  uint64_t address;
  int result = map_writable(&address, physical->size, physical->handle);
  if (result) return result;
  result = queue_copies(physical, address, out);
  int ended = TRY(await_stream, stream);
  unmap_writable(address, physical->size);
  return result ? result : ended;
}

static int move_out(void) {
  int result = 0;
  for (size_t copied = 0, detached = 0, offset = 0; !result && detached < physicals.count;) {
    size_t arrived = copied;
    for (size_t start = offset; !result && copied < physicals.count && offset - start < BATCH; copied++) {
      PHYSICAL(copied)->host_offset = offset;
      offset += PHYSICAL(copied)->size;
      if (!PHYSICAL(copied)->saved) result = copy(PHYSICAL(copied), true);
    }
    if (!result) result = next_batch();
    for (; !result && detached < arrived; detached++) {
      PHYSICAL(detached)->saved = true;
      if (PHYSICAL(detached)->handle) result = physical_detach(PHYSICAL(detached));
    }
  }
  return TRY(await_stream, stream) | result;
}

/* What has been saved stays so until the program runs again. So a return that is cut short costs no copy to undo. */
static int move_in(void) {
  int result = 0;
  for (size_t i = 0; !result && i < physicals.count; i++) {
    if (!PHYSICAL(i)->saved) continue;
    if (!PHYSICAL(i)->handle) result = physical_attach(PHYSICAL(i));
    if (!result) result = copy(PHYSICAL(i), false);
  }
  int ended = TRY(await_stream, stream);
  if (!result) result = ended;
  for (size_t i = 0; i < physicals.count; i++) {
    if (result && PHYSICAL(i)->saved && PHYSICAL(i)->handle) physical_detach(PHYSICAL(i));
    if (!result) PHYSICAL(i)->saved = false;
  }
  return result;
}

static int in_context(int (*move)(void)) {
  if (!physicals.count) return 0;
  if (!enter_context()) return INVALID_ARGUMENT;
  int result = move();
  vmm.pop_context(&(void *){NULL});
  return result;
}

static void set_place(int place) {
  tally.account.place = place;
  accounts_publish();
}

static bool can_park(void) {
  blocks_free_taken(blocks_take_kept());
  accounts_publish();
  if (tally.account.obstacle > OBSTACLE_HOST) return false;
  while (!host_is_ready() && host_grow(true)) accounts_publish();
  return !(tally.obstacles[OBSTACLE_HOST] = !host_is_ready());
}

static void end_hold(void) {
  holding = false;
  set_place(PLACE_DEVICE);
}

/* Returns with the lock. */
static void park(void) {
  bool begins = !holding;
  if (begins) {
    pacer_hold();
    holding = true;
    await_contexts();
  }
  lock_memory();
  if (begins && (exiting || !can_park())) return end_hold();
  set_place(PLACE_MOVING);
  int result = in_context(move_out);
  if (result) tell_failure("parking failed");
  if (some_context() && vmm.trim_graphs && !pacer_captures()) vmm.trim_graphs(0);
  tally.obstacles[OBSTACLE_FAILED] |= result != 0;
  set_place(PLACE_HOST);
}

static void come_back(void) {
  if (!holding) return;
  set_place(PLACE_MOVING);
  int result = in_context(move_in);
  if (result) tell_failure("the return from parking failed");
  tally.obstacles[OBSTACLE_FAILED] |= result && result != NO_MEMORY && result != RECALLED;
  result ? set_place(PLACE_HOST) : end_hold();
}

static void obey(int64_t move) {
  bool held = holding;
  if ((move & PLACE_MASK) == PLACE_HOST) {
    park();
    held = true;
  } else {
    lock_memory();
    come_back();
  }
  tally.account.done = move;
  unlock_memory();
  if (held && !holding) pacer_release();
}

/* Says whether there is more to do. */
static bool prepare_host(void) {
  lock_memory();
  bool wanted = !exiting && !holding && !host_is_ready() && !tally.obstacles[OBSTACLE_UNBACKED] && some_context();
  if (!wanted) tally.obstacles[OBSTACLE_HOST] = 0;
  unlock_memory();
  if (!wanted) return false;
  bool grown = host_grow(false);
  lock_memory();
  tally.obstacles[OBSTACLE_HOST] = !grown && tally.account.pinned < tally.account.taken - blocks_kept_bytes();
  unlock_memory();
  return grown;
}

/* The driver's pool would have given them back at a synchronisation, and a sibling may need that part of the quota. */
static void free_idle_blocks(void) {
  static uint64_t seen;
  static int looks;
  lock_memory();
  bool idle = !exiting && !holding && blocks_kept_bytes() && blocks_ever_kept() == seen && cuda_siblings();
  seen = blocks_ever_kept();
  unlock_memory();
  looks = idle ? looks + 1 : 0;
  if (looks < IDLE_LOOKS) return;
  pacer_hold();
  if (!__atomic_load_n(&exiting, __ATOMIC_SEQ_CST)) await_contexts();
  lock_memory();
  if (!exiting) blocks_free_taken(blocks_take_kept());
  unlock_memory();
  pacer_release();
}

static void *serve(void *unused) {
  prctl(PR_SET_NAME, "freeride-memory");
  for (bool relaxed = false; !__atomic_load_n(&exiting, __ATOMIC_SEQ_CST);) {
    accounts_connect();
    int64_t sequence = order_word(ORDERS_SEQUENCE), move = order_word(ORDERS_MOVE);
    /* Or our calls would break a capture that the program has under way. */
    if (!relaxed && __atomic_load_n(&has_driver, __ATOMIC_ACQUIRE)) relaxed = !vmm.exchange_capture_mode(&(int){RELAXED_CAPTURE});
    if (move && move != tally.account.done) {
      obey(move);
    } else if (!relaxed || !prepare_host()) {
      if (relaxed) free_idle_blocks();
      await_order(sequence, LOOK_EVERY_NS);
    }
  }
  return unused;
}

/* Keeps the thread out of a dying driver. What runs after this may still use the memory, so that must be back. */
static void at_exit(void) {
  if (state != OPEN) return;
  pacer_enter();
  lock_memory();
  __atomic_store_n(&exiting, true, __ATOMIC_SEQ_CST);
  unlock_memory();
  pacer_leave();
}

/* A parent that had only asked NVML leaves a child that can use CUDA. */
static void in_child(void) {
  opening = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  state = has_driver ? REFUSED : UNTRIED;
  holding = false;
  contexts_in_child();
  accounts_in_child();
  exports_in_child();
}

/* Without a sidecar at its start, a process keeps the driver's allocator and the limit that MPS was given. */
bool mover_open(void) {
  if (__atomic_load_n(&state, __ATOMIC_ACQUIRE) != UNTRIED) return state == OPEN;
  pthread_mutex_lock(&opening);
  if (state == UNTRIED) {
    tally.account.place = PLACE_DEVICE;
    bool open = accounts_connect() && start_thread(serve);
    if (!open) accounts_in_child();
    on_fork_in_child(in_child);
    __atomic_store_n(&state, open ? OPEN : REFUSED, __ATOMIC_RELEASE);
  }
  pthread_mutex_unlock(&opening);
  return state == OPEN;
}

bool memory_is_managed(void) { return __atomic_load_n(&has_driver, __ATOMIC_ACQUIRE) && state == OPEN; }

/* The gate now enforces the quota, so MPS can leave room for that to be raised. */
void memory_before_init(void) {
  if (has_driver || !mover_open() || !vmm_find()) return;
  while (is_ordered_to(PLACE_HOST)) await_order(order_word(ORDERS_SEQUENCE), LOOK_EVERY_NS); /* a context takes memory */
  char limit[32];
  lock_memory();
  if (!tally.account.ceiling) {
    tally.account.ceiling = order_word(ORDERS_CEILING);
    sprintf(limit, "0=%lldM", (long long)(tally.account.ceiling / MIB));
    if (getenv(MPS_LIMIT)) setenv(MPS_LIMIT, limit, true);
  }
  unlock_memory();
}

void memory_start(void) {
  if (state == OPEN && tally.account.ceiling && !__atomic_exchange_n(&has_driver, true, __ATOMIC_ACQ_REL)) atexit(at_exit);
}
