/* What interpose.c asks of the launch gate. */
#pragma once
#include "../memory/memory.h"
#include "common.h"

int intercept(const struct call *call, driver_call *real, const uint64_t *x);

/* Such work goes unpaced, and is left to the freezer. */
INLINE void on_missed_call(const struct call *call) { (void)call; }
