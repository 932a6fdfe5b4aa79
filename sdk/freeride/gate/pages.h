/* The grant page and the report page, as freeride/pages.py defines them. */
#pragma once

enum { PAGE_BYTES = 4096 };
enum { GRANT_SEQUENCE, GRANT_DEADLINE_NS, GRANT_IN_FLIGHT_NS, GRANT_LONGEST_NS };
enum { REPORT_BUSY, REPORT_WORKED_NS, REPORT_NEED_NS, REPORT_RESUMED_NS };
