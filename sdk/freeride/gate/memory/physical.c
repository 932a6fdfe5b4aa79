/* The device's memory behind the task's addresses, whether the program mapped it or blocks.c did. */
#include "backing.h"

#include <stdlib.h>

/* No handle of the driver's is this large. */
#define FIRST_NAME (0x4652ULL << 48)

struct spans physicals;
static struct spans mappings;

#define EACH_MAPPING(each, start, length)                                                                 \
  (struct mapping *each = spans_from(&mappings, start), *following = NULL;                                \
   each && each->span.address < (start) + (length) &&                                                     \
   (following = spans_from(&mappings, each->span.address + each->span.size), true); each = following)

static int create_handle(struct physical *physical, uint64_t flags) {
  uint64_t handle = 0;
  begin_change();
  int result = TRY(create, &handle, physical->size, &physical->properties, flags);
  end_change(result ? 0 : physical->size);
  physical->handle = result ? 0 : handle;
  return result;
}

static int release_handle(struct physical *physical) {
  begin_change();
  int result = TRY(release, physical->handle);
  end_change(-(int64_t)physical->size);
  physical->handle = 0;
  return result;
}

int physical_create(struct physical **made, size_t size, const struct properties *properties, uint64_t flags) {
  static uint64_t names;
  if (!quota_take(size)) return OVER_QUOTA;
  struct physical *physical = malloc(sizeof *physical);
  int result = NO_MEMORY;
  if (physical) {
    *physical = (struct physical){{FIRST_NAME + ++names, 1}, .size = size, .properties = *properties, .references = 1};
    result = create_handle(physical, flags);
  }
  if (!result && spans_add(&physicals, &physical->name)) return *made = physical, 0;
  if (!result) release_handle(physical);
  tally.account.taken -= size;
  free(physical);
  return result ? result : NO_MEMORY;
}

static void end_if_unused(struct physical *physical) {
  if (physical->references || physical->mappings) return;
  if (physical->exported) withdraw_export(physical);
  tally.obstacles[OBSTACLE_EXPORTED] -= physical->exported;
  tally.account.taken -= physical->size;
  release_handle(physical);
  spans_remove(&physicals, &physical->name);
  free(physical);
}

void physical_release(struct physical *physical) {
  physical->references--;
  end_if_unused(physical);
}

int physical_map(struct physical *physical, uint64_t address, size_t size, size_t offset, uint64_t flags) {
  struct mapping *mapping = malloc(sizeof *mapping);
  int result = mapping ? TRY(map, address, size, offset, physical->handle, flags) : NO_MEMORY;
  if (!result) {
    *mapping = (struct mapping){{address, size}, physical, offset, .next = physical->mappings};
    if (spans_add(&mappings, &mapping->span)) return physical->mappings = mapping, 0;
    vmm.unmap(address, size);
  }
  free(mapping);
  return result ? result : NO_MEMORY;
}

int physical_unmap(uint64_t address, size_t size) {
  int result = vmm.unmap(address, size);
  if (result) return result;
  for EACH_MAPPING(mapping, address, size) {
    struct physical *physical = mapping->physical;
    struct mapping **link = &physical->mappings;
    while (*link != mapping) link = &(*link)->next;
    *link = mapping->next;
    spans_remove(&mappings, &mapping->span);
    free(mapping);
    end_if_unused(physical);
  }
  return 0;
}

int physical_set_access(uint64_t address, size_t size, const struct access *access, size_t count) {
  int result = TRY(set_access, address, size, access, count);
  for (size_t i = 0; !result && i < count; i++)
    for EACH_MAPPING(mapping, address, size) {
      if (access[i].location_type == ON_DEVICE && !access[i].location) {
        mapping->access = access[i].flags;
      } else if (access[i].flags) { /* another GPU may use it at any time */
        physical_export(mapping->physical);
      }
    }
  return result;
}

struct physical *physical_at(uint64_t address) {
  const struct mapping *mapping = spans_at(&mappings, address);
  return mapping ? mapping->physical : NULL;
}

void physical_export(struct physical *physical) {
  tally.obstacles[OBSTACLE_EXPORTED] += !physical->exported;
  physical->exported = true;
}

void physical_export_range(uint64_t address, size_t size) {
  for EACH_MAPPING(mapping, address, size) physical_export(mapping->physical);
}

/* Gives its memory back to the device, and leaves its addresses reserved. */
int physical_detach(struct physical *physical) {
  int result = 0;
  for (const struct mapping *each = physical->mappings; each; each = each->next)
    result |= TRY(unmap, each->span.address, each->span.size);
  return release_handle(physical) | result;
}

static int open_to_device(uint64_t address, size_t size, int flags) {
  return flags ? TRY(set_access, address, size, &(struct access){ON_DEVICE, 0, flags}, 1) : 0;
}

/* Puts new memory behind its addresses. After a failure it is detached, as before. */
int physical_attach(struct physical *physical) {
  int result = create_handle(physical, 0);
  if (result) return result;
  for (const struct mapping *each = physical->mappings; each && !result; each = each->next) {
    result = TRY(map, each->span.address, each->span.size, each->offset, physical->handle, 0);
    if (!result) result = open_to_device(each->span.address, each->span.size, each->access);
  }
  if (result) physical_detach(physical);
  return result;
}

int map_writable(uint64_t *address, size_t size, uint64_t handle) {
  int result = TRY(reserve, address, size, 0, 0, 0);
  if (result) return result;
  result = TRY(map, *address, size, 0, handle, 0);
  if (!result) result = open_to_device(*address, size, READ_WRITE);
  if (result) unmap_writable(*address, size);
  return result;
}

void unmap_writable(uint64_t address, size_t size) {
  vmm.unmap(address, size);
  vmm.unreserve(address, size);
}
