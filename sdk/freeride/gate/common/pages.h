/* The shared pages, as freeride/pages.py defines them. */
#pragma once
#include <stdint.h>

enum { PAGE_BYTES = 4096 };
enum { GRANT_SEQUENCE, GRANT_DEADLINE_NS, GRANT_IN_FLIGHT_NS, GRANT_LONGEST_NS };
enum { REPORT_BUSY, REPORT_WORKED_NS, REPORT_NEED_NS, REPORT_RESUMED_NS, REPORT_ENDED_NS = 11 };
enum { REPORT_UNSPLIT = 24, REPORT_QUEUED_NS };

enum { SIGNAL_BYTES = 16 * PAGE_BYTES, RING_OFFSET = 4 * PAGE_BYTES, RING_SLOTS = 1024 };
enum { EVENT_OPEN = 1, EVENT_CLOSE };

struct signal_page {
  uint64_t reached;
  int64_t side_bytes;
  char for_deferrals[RING_OFFSET - 2 * sizeof(uint64_t)];
  struct marker {
    uint32_t sequence;
    uint8_t event, deferrable;
    uint16_t size;
    uint32_t key, deferred_us;
    uint64_t iteration, at_ns;
    char kind[16];
  } ring[RING_SLOTS];
};
_Static_assert(sizeof(struct signal_page) == SIGNAL_BYTES, "the signal page's layout");

enum { ORDERS_SEQUENCE, ORDERS_MOVE, ORDERS_QUOTA, ORDERS_CEILING, ORDERS_HOST, ORDERS_UNCOUNTED, ORDERS_MEASUREMENTS };
enum { PLACE_DEVICE = 1, PLACE_HOST, PLACE_MOVING, PLACE_MASK = 3 };
enum { OBSTACLE_FAILED = 1, OBSTACLE_HOST, OBSTACLE_UNBACKED, OBSTACLE_MANAGED, OBSTACLE_EXPORTED };
enum { ACCOUNTS = 32 };

struct account {
  int64_t token, taken, resident, pinned, changes, done, place, obstacle, ceiling, spare[7];
};
_Static_assert(ACCOUNTS * sizeof(struct account) == PAGE_BYTES, "the accounts page's layout");
