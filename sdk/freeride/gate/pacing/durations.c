/* How long each piece of work takes on the GPU, learned from timing a sample of it. */
#include "gate.h"

enum { SLOTS = 1 << 15, FAMILY_SLOTS = 1 << 12, FIRST_SAMPLES = 3, RETIME_ONE_IN = 48 };
/* Long enough that only a few unknown kernels are ever in flight together. */
static const int64_t UNKNOWN_NS = 3 * MS;

static struct slot {
  uint64_t key;
  int64_t ns;
  uint32_t samples;
  bool loaded;
} slots[SLOTS];

/* A first guess for shapes not seen before, which programs with varying inputs keep producing. */
static struct family {
  uint64_t family, size;
  int64_t ns;
} families[FAMILY_SLOTS];

static uint64_t dice = 1;

static struct slot *slot_for(uint64_t key) {
  struct slot *first = &slots[key % SLOTS], *second = &slots[(key >> 32) % SLOTS];
  if (first->key == key) return first;
  if (second->key == key) return second;
  return first->samples <= second->samples ? first : second;
}

static int64_t guess(const struct work *work) {
  const struct family *seen = &families[work->family % FAMILY_SLOTS];
  if (seen->family != work->family || !seen->size) return UNKNOWN_NS;
  double scaled = (double)seen->ns * (double)work->size / (double)seen->size;
  return most(seen->ns, scaled < UNKNOWN_NS ? (int64_t)scaled : UNKNOWN_NS);
}

struct estimate durations_estimate(const struct work *work) {
  const struct slot *slot = slot_for(work->key);
  if (slot->key != work->key || !slot->samples) return (struct estimate){guess(work), false, true};
  dice = mix(dice, 1);
  /* Timing costs a few microseconds, which long work can afford every time. */
  bool wants_timing = slot->samples < FIRST_SAMPLES || slot->ns > 2 * MS || dice % RETIME_ONE_IN == 0;
  return (struct estimate){slot->ns, slot->samples >= 2, wants_timing};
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
    slot->ns += (least(ns, 2 * slot->ns + 20 * US) - slot->ns) / 4;
  }
  families[work->family % FAMILY_SLOTS] = (struct family){work->family, work->size, slot->ns};
}
