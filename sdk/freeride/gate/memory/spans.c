/* A sorted array of spans. */
#include "backing.h"

#include <stdlib.h>
#include <string.h>

static size_t index_from(const struct spans *spans, uint64_t address) {
  size_t low = 0, high = spans->count;
  while (low < high) {
    size_t middle = (low + high) / 2;
    if (spans->all[middle]->address + spans->all[middle]->size > address) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

bool spans_add(struct spans *spans, struct span *span) {
  if (spans->count == spans->room) {
    size_t room = 2 * spans->room + 64;
    struct span **all = realloc(spans->all, room * sizeof *all);
    if (!all) return false;
    spans->all = all, spans->room = room;
  }
  size_t at = index_from(spans, span->address);
  memmove(&spans->all[at + 1], &spans->all[at], (spans->count++ - at) * sizeof span);
  spans->all[at] = span;
  return true;
}

void spans_remove(struct spans *spans, const struct span *span) {
  size_t at = index_from(spans, span->address);
  memmove(&spans->all[at], &spans->all[at + 1], (--spans->count - at) * sizeof span);
}

void *spans_from(const struct spans *spans, uint64_t address) {
  size_t at = index_from(spans, address);
  return at < spans->count ? spans->all[at] : NULL;
}

void *spans_at(const struct spans *spans, uint64_t address) {
  struct span *span = spans_from(spans, address);
  return span && span->address <= address ? span : NULL;
}
