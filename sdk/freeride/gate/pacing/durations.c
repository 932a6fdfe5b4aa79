/* How long each piece of work takes on the GPU, learned from timing a sample of it. */
#include "pacer.h"

enum { SLOTS = 1 << 15, FAMILY_SLOTS = 1 << 12, FIRST_SAMPLES = 3, RETIME_ONE_IN = 48 };
enum { FAMILY_SAMPLES = 8, SPARINGLY_ONE_IN = 8 };
/* Long enough that only a few unknown kernels are ever in flight together. */
static const int64_t UNKNOWN_NS = 3 * MS;
/* Timing costs a few microseconds, which long work can afford every time, and brief work cannot. */
static const int64_t LONG_NS = 2 * MS, LONG_IF_UPDATED_NS = 500 * US, BRIEF_NS = 100 * US;

static struct slot {
  uint64_t key;
  int64_t ns;
  uint32_t samples;
  bool loaded;
} slots[SLOTS];

/* A first guess for shapes not seen before, which programs with varying inputs keep producing. */
static struct family {
  uint64_t family, size, samples;
  int64_t ns, longest_ns; /* the second fades */
} families[FAMILY_SLOTS];

static uint64_t dice = 1;

static struct slot *slot_for(uint64_t key) {
  struct slot *first = &slots[key % SLOTS], *second = &slots[(key >> 32) % SLOTS];
  if (first->key == key) return first;
  if (second->key == key) return second;
  return first->samples <= second->samples ? first : second;
}

int64_t durations_measured_ns(uint64_t key) {
  const struct slot *slot = slot_for(key);
  return slot->key == key && slot->samples ? slot->ns : 0;
}

static int64_t guess(const struct work *work, const struct family *family) {
  if (work->guess_ns) return work->guess_ns;
  if (!family || !family->size) return UNKNOWN_NS;
  double scaled = (double)family->ns * (double)work->size / (double)family->size;
  return most(family->ns, scaled < UNKNOWN_NS ? (int64_t)scaled : UNKNOWN_NS);
}

struct estimate durations_estimate(const struct work *work, bool sparingly) {
  const struct slot *slot = slot_for(work->key);
  uint32_t samples = slot->key == work->key ? slot->samples : 0;
  dice = mix(dice, 1);
  if (samples >= FIRST_SAMPLES) {
    bool is_long = slot->ns > (work->is_updated ? LONG_IF_UPDATED_NS : LONG_NS);
    bool is_drawn = dice % (work->is_updated ? SPARINGLY_ONE_IN : RETIME_ONE_IN) == 0;
    return (struct estimate){slot->ns, true, true, is_long || is_drawn};
  }

  const struct family *family = &families[work->family % FAMILY_SLOTS];
  if (family->family != work->family) family = NULL;
  struct estimate estimate = {samples ? slot->ns : guess(work, family), samples || family, samples >= 2, true};
  bool always_brief = family && family->samples >= FAMILY_SAMPLES && most(family->longest_ns, estimate.ns) < BRIEF_NS;
  estimate.confirmed |= always_brief;
  if (always_brief || (sparingly && estimate.seen && estimate.ns < BRIEF_NS))
    estimate.wants_timing = dice % SPARINGLY_ONE_IN == 0;
  return estimate;
}

void durations_learn(const struct work *work, int64_t ns, bool host_was_slow) {
  struct slot *slot = slot_for(work->key);
  if (slot->key != work->key) *slot = (struct slot){.key = work->key};
  bool first_use = !slot->loaded;
  slot->loaded = true;
  if (first_use && host_was_slow) return; /* the driver was loading the kernel, not running it */

  /* Whatever disturbs a sample lengthens it, so start from the least, and then rise only gradually. */
  if (slot->samples < FIRST_SAMPLES) {
    slot->ns = slot->samples++ ? least(slot->ns, ns) : ns;
  } else {
    slot->ns += (least(ns, (work->is_updated ? 8 : 2) * slot->ns + 20 * US) - slot->ns) / 4;
  }
  struct family *family = &families[work->family % FAMILY_SLOTS];
  if (family->family != work->family) *family = (struct family){.family = work->family};
  family->size = work->size;
  family->samples++;
  family->ns = slot->ns;
  family->longest_ns = most(slot->ns, family->longest_ns - family->longest_ns / 64);
}
