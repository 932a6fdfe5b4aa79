/* Serves cuMemAlloc and cuMemAllocAsync from virtual memory. A large block has a range of addresses to itself, and
 * small ones share a range with others of their size. A block that is freed on a stream is kept for that stream,
 * whose order makes it safe to use again at once. */
#include "backing.h"

#include <stdlib.h>

enum { SMALLEST = 512, SIZES = 12, MOST_SLOTS = GRANULE / SMALLEST, HAS_POSIX_HANDLES = 103 };

struct range {
  struct span span;
  size_t slot_size;
  int free_slots;
  struct range *next, **list; /* while a shared one has a free slot, it is in the list of its size */
  uint64_t taken[];           /* a bit for each slot of a shared one */
};

struct pool_totals pool_totals;

static struct spans blocks;
static struct range *shared[SIZES];
static struct block *kept;
static int64_t kept_bytes;
static uint64_t ever_kept;

struct block *block_at(uint64_t address) { return spans_at(&blocks, address); }

struct span block_extent(const struct block *block) { return block->range->span; }

static int map_range(struct span *span) {
  static int handle_types = NONE; /* any block may be exported later */
  if (handle_types == NONE && vmm.get_attribute(&handle_types, HAS_POSIX_HANDLES, 0)) handle_types = 0;
  struct properties properties = {.type = PINNED_TYPE, .handle_types = handle_types, .location_type = ON_DEVICE};
  struct physical *physical;
  int result = physical_create(&physical, span->size, &properties, 0);
  if (result) return result;
  if (!(result = TRY(reserve, &span->address, span->size, 0, 0, 0))) {
    if (!(result = physical_map(physical, span->address, span->size, 0, 0)) &&
        (result = physical_set_access(span->address, span->size, &(struct access){ON_DEVICE, 0, READ_WRITE}, 1)))
      physical_unmap(span->address, span->size);
    if (result) vmm.unreserve(span->address, span->size);
  }
  physical_release(physical);
  return result;
}

static int new_range(struct range **made, size_t size, size_t slot_size) {
  struct range *range = calloc(1, sizeof *range + (slot_size < size ? MOST_SLOTS / 8 : 0));
  if (!range) return NO_MEMORY;
  range->span.size = size, range->slot_size = slot_size, range->free_slots = size / slot_size;
  int result = map_range(&range->span);
  if (result) free(range);
  return result ? result : (*made = range, 0);
}

static void end_range(struct range *range) {
  physical_unmap(range->span.address, range->span.size);
  vmm.unreserve(range->span.address, range->span.size);
  free(range);
}

static size_t rounded(size_t size) {
  if (size > GRANULE / 2) return (size + GRANULE - 1) / GRANULE * GRANULE;
  return size <= SMALLEST ? SMALLEST : 1ULL << (64 - __builtin_clzll(size - 1));
}

/* The driver too gives a large block whole granules. */
size_t block_charge(size_t size) { return size > GRANULE / 2 && size <= INT64_MAX / 2 ? rounded(size) : size; }

static int find_place(struct block *block, size_t size) {
  if (size >= GRANULE) {
    int result = new_range(&block->range, size, size);
    return result ? result : (block->span.address = block->range->span.address, 0);
  }
  struct range **list = &shared[__builtin_ctzll(size / SMALLEST)];
  int result = *list ? 0 : new_range(list, GRANULE, size), word = 0;
  if (result) return result;
  struct range *range = block->range = *list;
  while (!~range->taken[word]) word++;
  int bit = __builtin_ctzll(~range->taken[word]);
  range->taken[word] |= 1ULL << bit;
  range->list = list;
  if (!--range->free_slots) *list = range->next;
  block->span.address = range->span.address + (64 * word + bit) * size;
  return 0;
}

static void give_place_up(struct range *range, uint64_t address) {
  if (range->list) {
    size_t slot = (address - range->span.address) / range->slot_size;
    range->taken[slot / 64] &= ~(1ULL << slot % 64);
    if (!range->free_slots++) range->next = *range->list, *range->list = range;
    if (range->free_slots * range->slot_size < GRANULE) return;
    /* The last of its size stays, or a loop that allocates and frees would map it each time. */
    if (*range->list == range && !range->next && !physical_at(address)->exported) return;
    struct range **link = range->list;
    while (*link != range) link = &(*link)->next;
    *link = range->next;
  }
  end_range(range);
}

int block_allocate(uint64_t *address, size_t size, void *context) {
  if (size > INT64_MAX / 2) return OVER_QUOTA;
  struct block *block = malloc(sizeof *block);
  if (!block) return NO_MEMORY;
  *block = (struct block){.span.size = size, .origin = BACKED, .context = context};
  int result = find_place(block, rounded(size));
  if (!result && spans_add(&blocks, &block->span)) return *address = block->span.address, 0;
  if (!result) give_place_up(block->range, block->span.address);
  free(block);
  return result ? result : NO_MEMORY;
}

static void count_pooled(int64_t reserved, int64_t used) {
  pool_totals.most_reserved = most(pool_totals.most_reserved, pool_totals.reserved += reserved);
  pool_totals.most_used = most(pool_totals.most_used, pool_totals.used += used);
}

/* The smallest that is large enough, and at most a quarter too large. */
static struct block *take_fitting(size_t size, uint64_t stream) {
  struct block **best = NULL;
  for (struct block **link = &kept; *link; link = &(*link)->next_kept) {
    size_t has = (*link)->range->slot_size;
    if ((*link)->stream != stream || has < size || has - size > size / 4) continue;
    if (!best || has < (*best)->range->slot_size) best = link;
    if (has == size) break;
  }
  struct block *block = best ? *best : NULL;
  if (block) *best = block->next_kept, block->kept = false, kept_bytes -= block->range->slot_size;
  return block;
}

int block_allocate_ordered(uint64_t *address, size_t size, uint64_t stream) {
  struct block *block = take_fitting(rounded(size), stream);
  if (!block) {
    int result = block_allocate(address, size, NULL);
    if (result) return result;
    block = block_at(*address);
  }
  count_pooled(block->ordered ? 0 : block->range->slot_size, block->range->slot_size);
  block->ordered = true;
  block->span.size = size;
  return *address = block->span.address, 0;
}

void block_keep(struct block *block, uint64_t stream) {
  if (block->ordered) count_pooled(0, -(int64_t)block->range->slot_size);
  block->kept = true, block->stream = stream, block->context = NULL;
  block->next_kept = kept, kept = block;
  kept_bytes += block->range->slot_size;
  ever_kept++;
}

uint64_t blocks_ever_kept(void) { return ever_kept; }

int64_t blocks_kept_bytes(void) { return kept_bytes; }

struct block *blocks_take_kept(void) {
  struct block *taken = kept;
  kept = NULL, kept_bytes = 0;
  return taken;
}

void blocks_free_taken(struct block *taken) {
  for (struct block *next; taken; taken = next) {
    next = taken->next_kept;
    block_free(taken);
  }
}

static void count_foreign(const struct block *block, int sign) {
  if (block->origin == MANAGED) tally.obstacles[OBSTACLE_MANAGED] += sign;
  if (block->origin != UNBACKED) return;
  tally.obstacles[OBSTACLE_UNBACKED] += sign;
  int64_t bytes = sign * (int64_t)block_charge(block->span.size);
  tally.account.taken += bytes;
  begin_change();
  end_change(bytes);
}

bool block_note(uint64_t address, size_t size, enum origin origin, void *context) {
  struct block *block = malloc(sizeof *block);
  if (block) *block = (struct block){.span = {address, size}, .origin = origin, .context = context};
  if (!block || !spans_add(&blocks, &block->span)) return free(block), false;
  count_foreign(block, 1);
  return true;
}

/* One of the driver's is only forgotten. */
void block_free(struct block *block) {
  spans_remove(&blocks, &block->span);
  count_foreign(block, -1);
  if (block->ordered) {
    int64_t size = block->range->slot_size;
    count_pooled(-size, block->kept ? 0 : -size);
  }
  if (block->origin == BACKED) give_place_up(block->range, block->span.address);
  if (block->origin == IMPORTED) unmap_writable(block->span.address, block->span.size);
  free(block);
}

void blocks_free_context(void *context) {
  for (size_t i = blocks.count; i--;)
    if (((struct block *)blocks.all[i])->context == context) block_free((struct block *)blocks.all[i]);
}
