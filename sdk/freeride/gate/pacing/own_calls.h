/* The calls that only the launch gate intercepts, as rows of calls.h. */
OWN(cuEventCreate, cuEventCreate, 0, EVENT, EVENT_CREATE, NONE)
OWN_STREAMED(cuEventRecord, cuEventRecord, 0, EVENT, EVENT_RECORD, 1)
OWN_STREAMED(cuEventRecordWithFlags, cuEventRecordWithFlags, 0, EVENT, EVENT_RECORD, 1)
OWN(cuEventElapsedTime, cuEventElapsedTime, 0, EVENT, EVENT_READ, NONE)
OWN(cuEventElapsedTime_v2, cuEventElapsedTime, 12080, EVENT, EVENT_READ, NONE)

#define CHANGE(symbol, name, since, what) OWN(symbol, name, since, GRAPH_CHANGE, what, NONE)
#define ONLY(symbol, what) CHANGE(symbol, symbol, 0, what)
ONLY(cuGraphInstantiate, MAKE_EXEC)
CHANGE(cuGraphInstantiate_v2, cuGraphInstantiate, 11000, MAKE_EXEC)
ONLY(cuGraphInstantiateWithFlags, MAKE_EXEC_WITH_FLAGS)
OWN_STREAMED(cuGraphInstantiateWithParams, cuGraphInstantiateWithParams, 0, GRAPH_CHANGE, MAKE_EXEC_WITH_PARAMS, NONE)
ONLY(cuGraphExecDestroy, DESTROY_EXEC)
ONLY(cuGraphExecUpdate, UPDATE_EXEC)
CHANGE(cuGraphExecUpdate_v2, cuGraphExecUpdate, 12000, UPDATE_EXEC)
ONLY(cuGraphNodeSetEnabled, ENABLE_NODE)
ONLY(cuGraphExecKernelNodeSetParams, SET_KERNEL_V1)
CHANGE(cuGraphExecKernelNodeSetParams_v2, cuGraphExecKernelNodeSetParams, 12000, SET_KERNEL)
ONLY(cuGraphExecMemcpyNodeSetParams, SET_COPY)
ONLY(cuGraphExecMemsetNodeSetParams, SET_FILL)
ONLY(cuGraphExecHostNodeSetParams, SET_HOST_FUNCTION)
ONLY(cuGraphExecEventRecordNodeSetEvent, SET_RECORDED_EVENT)
ONLY(cuGraphExecEventWaitNodeSetEvent, SET_AWAITED_EVENT)
ONLY(cuGraphExecNodeSetParams, SET_ANY_NODE)
ONLY(cuGraphExecChildGraphNodeSetParams, SET_CHILD)
ONLY(cuGraphExecBatchMemOpNodeSetParams, SET_WAITING_NODE)
ONLY(cuGraphExecExternalSemaphoresSignalNodeSetParams, SET_WAITING_NODE)
ONLY(cuGraphExecExternalSemaphoresWaitNodeSetParams, SET_WAITING_NODE)
#undef ONLY
#undef CHANGE

#include "../memory/calls.h"
