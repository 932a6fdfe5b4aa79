/* What interpose.c asks of the launch gate. */
#pragma once
#include "../memory/memory.h"
#include "common.h"

/* Which call of the kinds EVENT and GRAPH_CHANGE a row of own_calls.h is. */
enum { EVENT_CREATE, EVENT_RECORD, EVENT_READ };
enum {
  MAKE_EXEC,
  MAKE_EXEC_WITH_FLAGS,
  MAKE_EXEC_WITH_PARAMS,
  DESTROY_EXEC,
  UPDATE_EXEC,
  ENABLE_NODE,
  SET_KERNEL_V1,
  SET_KERNEL,
  SET_COPY,
  SET_FILL,
  SET_HOST_FUNCTION,
  SET_RECORDED_EVENT,
  SET_AWAITED_EVENT,
  SET_ANY_NODE,
  SET_CHILD,
  SET_WAITING_NODE,
  GRAPH_CHANGES,
};

int intercept(const struct call *call, driver_call *real, const uint64_t *x);
void on_missed_call(const struct call *call);
