/* The parts behind memory.h. dispatch.c takes the driver's calls, blocks.c serves allocations, physical.c keeps what
 * lies behind their addresses, exports.c shares them with other processes, mover.c parks and returns them, host.c
 * has the memory to park them in, and accounts.c talks to the sidecar.
 *
 * Unless it says otherwise, a function here is called with the memory lock, and with the memory on the device. */
#pragma once
#include <stddef.h>

#include "memory.h"

#define MIB (1LL << 20)
/* The driver's own constants, and one result that the program sees as OUT_OF_MEMORY. */
enum { INVALID_ARGUMENT = 1, NO_MEMORY = 2, UNKNOWN_HANDLE = 400, OVER_QUOTA = -2 };
enum { PINNED_TYPE = 1, ON_DEVICE = 1, POSIX_HANDLE = 1, READ_WRITE = 3 };
#define GRANULE (2 * MIB)

struct properties { /* CUmemAllocationProp; CUmemPoolProps begins alike */
  int type, handle_types, location_type, location;
  void *windows;
  uint64_t flags;
};
struct access { /* CUmemAccessDesc */
  int location_type, location, flags;
};

/* spans.c: stretches of addresses that do not overlap, in order. */
struct span {
  uint64_t address, size;
};
struct spans {
  struct span **all;
  size_t count, room;
};
bool spans_add(struct spans *spans, struct span *span);
void spans_remove(struct spans *spans, const struct span *span);
void *spans_from(const struct spans *spans, uint64_t address); /* the first that ends after it */
void *spans_at(const struct spans *spans, uint64_t address);

/* contexts.c */
extern struct memory_driver {
  int (*reserve)(uint64_t *, size_t, size_t, uint64_t, uint64_t), (*unreserve)(uint64_t, size_t);
  int (*create)(uint64_t *, size_t, const struct properties *, uint64_t), (*release)(uint64_t);
  int (*map)(uint64_t, size_t, size_t, uint64_t, uint64_t), (*unmap)(uint64_t, size_t);
  int (*set_access)(uint64_t, size_t, const struct access *, size_t);
  int (*export)(void *, uint64_t, int, uint64_t), (*import)(uint64_t *, void *, int);
  int (*copy_out)(void *, uint64_t, size_t, void *), (*copy_in)(uint64_t, const void *, size_t, void *);
  int (*pin)(void *, size_t, unsigned);
  int (*create_stream)(void **, unsigned), (*await_stream)(void *), (*exchange_capture_mode)(int *);
  int (*create_event)(void **, unsigned), (*record)(void *, void *), (*await_event)(void *);
  int (*get_context)(void **), (*push_context)(void *), (*pop_context)(void **), (*await_context)(void);
  int (*get_device)(int *), (*get_attribute)(int *, int, int);
  int (*primary_state)(int, unsigned *, int *), (*retain_primary)(void **, int), (*release_primary)(int);
  /* An older driver may lack these. */
  int (*stream_id)(void *, uint64_t *), (*trim_graphs)(int);
  int (*current_pool)(void **, int), (*default_pool)(void **, int), (*pool_attribute)(void *, int, void *);
} vmm;
/* Calls one of those, and keeps its name and result for `tell_failure` if it fails. */
#define TRY(function, ...) note_result(#function, vmm.function(__VA_ARGS__))
int note_result(const char *function, int result);
void tell_failure(const char *consequence); /* on stderr, which is the task's log */
bool vmm_find(void);
void lock_memory(void);
void unlock_memory(void);
void *own_context(void);  /* the current one, if that is on the task's GPU; otherwise NULL */
void *some_context(void); /* the oldest that lives */
void await_contexts(void); /* without the lock, under a hold */
void contexts_in_child(void);

/* physical.c */
struct physical {
  struct span name; /* the handle that the program knows, which outlasts the driver's */
  uint64_t handle;  /* the driver's, or 0 while it is parked */
  size_t size;
  struct properties properties;
  struct mapping *mappings;
  int references;
  bool exported, saved; /* the second: the host has its contents */
  size_t host_offset;
};
struct mapping {
  struct span span;
  struct physical *physical;
  size_t offset;
  int access;
  struct mapping *next; /* of the same physical */
};
extern struct spans physicals;
int physical_create(struct physical **made, size_t size, const struct properties *properties, uint64_t flags);
void physical_release(struct physical *physical);
int physical_map(struct physical *physical, uint64_t address, size_t size, size_t offset, uint64_t flags);
int physical_unmap(uint64_t address, size_t size);
int physical_set_access(uint64_t address, size_t size, const struct access *access, size_t count);
struct physical *physical_at(uint64_t address);
void physical_export(struct physical *physical);
void physical_export_range(uint64_t address, size_t size);
int physical_detach(struct physical *physical);
int physical_attach(struct physical *physical);
int map_writable(uint64_t *address, size_t size, uint64_t handle); /* at new addresses */
void unmap_writable(uint64_t address, size_t size);

/* blocks.c */
enum origin { BACKED, UNBACKED, MANAGED, IMPORTED };
struct block { /* what one allocation has given the program */
  struct span span;
  enum origin origin;
  struct range *range; /* if it is backed */
  void *context;       /* whose end frees it */
  bool ordered, kept;  /* it came from a pool; it has been freed on `stream`, and is kept for that */
  uint64_t stream;
  struct block *next_kept;
};
extern struct pool_totals {
  int64_t reserved, most_reserved, used, most_used;
} pool_totals;
struct block *block_at(uint64_t address);
int block_allocate(uint64_t *address, size_t size, void *context);
int block_allocate_ordered(uint64_t *address, size_t size, uint64_t stream);
bool block_note(uint64_t address, size_t size, enum origin origin, void *context); /* one made elsewhere */
void block_free(struct block *block);
void block_keep(struct block *block, uint64_t stream);
struct block *blocks_take_kept(void);
void blocks_free_taken(struct block *taken); /* once the GPU is done with them */
void blocks_free_context(void *context);
int64_t blocks_kept_bytes(void);
uint64_t blocks_ever_kept(void);
size_t block_charge(size_t size); /* for one of the driver's */
struct span block_extent(const struct block *block); /* all that its physical is mapped at */

/* exports.c */
int export_block(void *handle, const struct block *block);
bool is_own_export(const void *handle);
int import_block(uint64_t *address, const void *handle); /* without the lock */
void withdraw_export(const struct physical *physical);
void exports_in_child(void);

/* host.c */
#define HOST_PIECE (32 * MIB)
bool host_is_ready(void);
bool host_grow(bool locked); /* by a piece; false if the host refuses. Only the mover calls it */
char *host_at(size_t offset);
void host_forget_context(void *context);

/* mover.c */
void mover_forget_context(void *context);
/* Without the lock: whether a sidecar has taken this process in hand, and whether CUDA has been started since. */
bool mover_open(void);
bool memory_is_managed(void);

/* accounts.c */
extern struct tally {
  struct account account;
  int obstacles[OBSTACLE_EXPORTED + 1]; /* how many of each */
} tally;
bool accounts_connect(void); /* without the lock; true while the connection stands */
void accounts_in_child(void);
void accounts_publish(void);
int64_t order_word(int word);
void await_order(int64_t sequence, int64_t timeout_ns);
bool await_measurement(void); /* without the lock; false if the last one still holds */
bool has_been_measured(void);
uint64_t cuda_siblings(void); /* changes as the task's other processes start CUDA or end; 0 if there are none */
int64_t quota_left(void);
int64_t host_left(void);
bool quota_take(size_t size);
void begin_change(void);
void end_change(int64_t more_resident);
