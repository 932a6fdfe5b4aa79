/* The driver calls that are intercepted, as of CUDA 13.0. Included once for each use of the list.
 *
 * CALL(exported symbol, name given to cuGetProcAddress, first CUDA version with this signature,
 *      uses the per-thread default stream, kind, index of the stream argument, of the size argument,
 *      which call of its kind it is) */
#define STREAMED(symbol, name, since, kind, stream, size) \
  CALL(symbol, name, since, false, kind, stream, size, 0) CALL(symbol##_ptsz, name, since, true, kind, stream, size, 0)
#define BLOCKING(symbol, name, since, size)                 \
  CALL(symbol, name, since, false, TRANSFER, NONE, size, 0) \
  CALL(symbol##_ptds, name, since, true, TRANSFER, NONE, size, 0)
#define LINEAR(symbol, suffix, name, since, stream, way) \
  CALL(symbol, name, since, false, TRANSFER, stream, 2, way) \
  CALL(symbol##suffix, name, since, true, TRANSFER, stream, 2, way)
#define PLAIN(symbol, name, since, kind) CALL(symbol, name, since, false, kind, NONE, NONE, 0)
#define OWN(symbol, name, since, kind, what, stream) CALL(symbol, name, since, false, kind, stream, NONE, what)
#define OWN_STREAMED(symbol, name, since, kind, what, stream) \
  OWN(symbol, name, since, kind, what, stream) CALL(symbol##_ptsz, name, since, true, kind, stream, NONE, what)

PLAIN(cuInit, cuInit, 0, INIT)
PLAIN(cuGetProcAddress, cuGetProcAddress, 0, LOOKUP)
PLAIN(cuGetProcAddress_v2, cuGetProcAddress, 12000, LOOKUP)
PLAIN(cuCtxSetCurrent, cuCtxSetCurrent, 0, CONTEXT_SWITCH)
PLAIN(cuCtxPushCurrent, cuCtxPushCurrent, 0, CONTEXT_SWITCH)
PLAIN(cuCtxPushCurrent_v2, cuCtxPushCurrent, 4000, CONTEXT_SWITCH)
PLAIN(cuCtxPopCurrent, cuCtxPopCurrent, 0, CONTEXT_SWITCH)
PLAIN(cuCtxPopCurrent_v2, cuCtxPopCurrent, 4000, CONTEXT_SWITCH)
PLAIN(cuCtxCreate_v2, cuCtxCreate, 3020, CONTEXT_SWITCH)
PLAIN(cuCtxCreate_v3, cuCtxCreate, 11040, CONTEXT_SWITCH)
PLAIN(cuCtxCreate_v4, cuCtxCreate, 12050, CONTEXT_SWITCH)
PLAIN(cuDevicePrimaryCtxRetain, cuDevicePrimaryCtxRetain, 0, PRIMARY_RETAIN)
PLAIN(cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease, 0, PRIMARY_RELEASE)
PLAIN(cuDevicePrimaryCtxRelease_v2, cuDevicePrimaryCtxRelease, 11000, PRIMARY_RELEASE)
PLAIN(cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset, 0, PRIMARY_RESET)
PLAIN(cuDevicePrimaryCtxReset_v2, cuDevicePrimaryCtxReset, 11000, PRIMARY_RESET)
PLAIN(cuCtxDetach, cuCtxDetach, 0, CONTEXT_END)
PLAIN(cuCtxDestroy, cuCtxDestroy, 0, CONTEXT_END)
PLAIN(cuCtxDestroy_v2, cuCtxDestroy, 4000, CONTEXT_END)
PLAIN(cuGreenCtxDestroy, cuGreenCtxDestroy, 0, GREEN_CONTEXT_END)
PLAIN(cuStreamDestroy, cuStreamDestroy, 0, STREAM_END)
PLAIN(cuStreamDestroy_v2, cuStreamDestroy, 4000, STREAM_END)
STREAMED(cuStreamBeginCapture, cuStreamBeginCapture, 0, CAPTURE, 0, NONE)
STREAMED(cuStreamBeginCapture_v2, cuStreamBeginCapture, 10010, CAPTURE, 0, NONE)
STREAMED(cuStreamBeginCaptureToGraph, cuStreamBeginCaptureToGraph, 0, CAPTURE, 0, NONE)
STREAMED(cuStreamEndCapture, cuStreamEndCapture, 0, CAPTURE_END, 0, NONE)

STREAMED(cuStreamWaitEvent, cuStreamWaitEvent, 0, ORDERING, 0, NONE)
STREAMED(cuStreamWaitValue32, cuStreamWaitValue32, 0, ORDERING, 0, NONE)
STREAMED(cuStreamWaitValue32_v2, cuStreamWaitValue32, 11070, ORDERING, 0, NONE)
STREAMED(cuStreamWaitValue64, cuStreamWaitValue64, 0, ORDERING, 0, NONE)
STREAMED(cuStreamWaitValue64_v2, cuStreamWaitValue64, 11070, ORDERING, 0, NONE)
STREAMED(cuStreamWriteValue32, cuStreamWriteValue32, 0, ORDERING, 0, NONE)
STREAMED(cuStreamWriteValue32_v2, cuStreamWriteValue32, 11070, ORDERING, 0, NONE)
STREAMED(cuStreamWriteValue64, cuStreamWriteValue64, 0, ORDERING, 0, NONE)
STREAMED(cuStreamWriteValue64_v2, cuStreamWriteValue64, 11070, ORDERING, 0, NONE)
STREAMED(cuStreamBatchMemOp, cuStreamBatchMemOp, 0, ORDERING, 0, NONE)
STREAMED(cuStreamBatchMemOp_v2, cuStreamBatchMemOp, 11070, ORDERING, 0, NONE)
STREAMED(cuWaitExternalSemaphoresAsync, cuWaitExternalSemaphoresAsync, 0, ORDERING, 3, NONE)
STREAMED(cuSignalExternalSemaphoresAsync, cuSignalExternalSemaphoresAsync, 0, ORDERING, 3, NONE)
STREAMED(cuLaunchHostFunc, cuLaunchHostFunc, 0, ORDERING, 0, NONE)
STREAMED(cuStreamAddCallback, cuStreamAddCallback, 0, ORDERING, 0, NONE)
STREAMED(cuStreamAttachMemAsync, cuStreamAttachMemAsync, 0, ORDERING, 0, NONE)
STREAMED(cuMemDiscardBatchAsync, cuMemDiscardBatchAsync, 0, ORDERING, 4, NONE)
STREAMED(cuGraphicsMapResources, cuGraphicsMapResources, 0, ORDERING, 2, NONE)
STREAMED(cuGraphicsUnmapResources, cuGraphicsUnmapResources, 0, ORDERING, 2, NONE)
STREAMED(cuGraphUpload, cuGraphUpload, 0, ORDERING, 1, NONE)

STREAMED(cuLaunchKernel, cuLaunchKernel, 0, KERNEL, 8, NONE)
STREAMED(cuLaunchCooperativeKernel, cuLaunchCooperativeKernel, 0, KERNEL, 8, NONE)
STREAMED(cuLaunchKernelEx, cuLaunchKernelEx, 0, CONFIGURED_KERNEL, NONE, NONE)
STREAMED(cuGraphLaunch, cuGraphLaunch, 0, GRAPH, 1, NONE)
PLAIN(cuLaunch, cuLaunch, 0, GRAPH) /* like a graph, these are known by their first argument alone */
PLAIN(cuLaunchGrid, cuLaunchGrid, 0, GRAPH)
CALL(cuLaunchGridAsync, cuLaunchGridAsync, 0, false, GRAPH, 3, NONE, 0)

LINEAR(cuMemcpyAsync, _ptsz, cuMemcpyAsync, 0, 3, EITHER_WAY)
LINEAR(cuMemcpyHtoDAsync_v2, _ptsz, cuMemcpyHtoDAsync, 3020, 3, FROM_HOST)
LINEAR(cuMemcpyDtoHAsync_v2, _ptsz, cuMemcpyDtoHAsync, 3020, 3, TO_HOST)
STREAMED(cuMemcpyDtoDAsync_v2, cuMemcpyDtoDAsync, 3020, TRANSFER, 3, 2)
STREAMED(cuMemcpyHtoAAsync_v2, cuMemcpyHtoAAsync, 3020, TRANSFER, 4, 3)
STREAMED(cuMemcpyAtoHAsync_v2, cuMemcpyAtoHAsync, 3020, TRANSFER, 4, 3)
STREAMED(cuMemcpyPeerAsync, cuMemcpyPeerAsync, 0, TRANSFER, 5, 4)
STREAMED(cuMemcpy2DAsync_v2, cuMemcpy2DAsync, 3020, TRANSFER, 1, NONE)
STREAMED(cuMemcpy3DAsync_v2, cuMemcpy3DAsync, 3020, TRANSFER, 1, NONE)
STREAMED(cuMemcpy3DPeerAsync, cuMemcpy3DPeerAsync, 0, TRANSFER, 1, NONE)
STREAMED(cuMemcpyBatchAsync, cuMemcpyBatchAsync, 0, TRANSFER, 8, 3)
STREAMED(cuMemcpyBatchAsync_v2, cuMemcpyBatchAsync, 13000, TRANSFER, 7, 3)
STREAMED(cuMemcpy3DBatchAsync, cuMemcpy3DBatchAsync, 0, TRANSFER, 4, 0)
STREAMED(cuMemcpy3DBatchAsync_v2, cuMemcpy3DBatchAsync, 13000, TRANSFER, 3, 0)
STREAMED(cuMemsetD8Async, cuMemsetD8Async, 0, TRANSFER, 3, 2)
STREAMED(cuMemsetD16Async, cuMemsetD16Async, 0, TRANSFER, 3, 2)
STREAMED(cuMemsetD32Async, cuMemsetD32Async, 0, TRANSFER, 3, 2)
STREAMED(cuMemsetD2D8Async, cuMemsetD2D8Async, 0, TRANSFER, 5, 4)
STREAMED(cuMemsetD2D16Async, cuMemsetD2D16Async, 0, TRANSFER, 5, 4)
STREAMED(cuMemsetD2D32Async, cuMemsetD2D32Async, 0, TRANSFER, 5, 4)
STREAMED(cuMemPrefetchAsync, cuMemPrefetchAsync, 0, TRANSFER, 3, 1)
STREAMED(cuMemPrefetchAsync_v2, cuMemPrefetchAsync, 12020, TRANSFER, 4, 1)
STREAMED(cuMemPrefetchBatchAsync, cuMemPrefetchBatchAsync, 0, TRANSFER, 7, 2)
STREAMED(cuMemDiscardAndPrefetchBatchAsync, cuMemDiscardAndPrefetchBatchAsync, 0, TRANSFER, 7, 2)
STREAMED(cuMemBatchDecompressAsync, cuMemBatchDecompressAsync, 0, TRANSFER, 4, 1)
LINEAR(cuMemcpy, _ptds, cuMemcpy, 0, NONE, EITHER_WAY)
LINEAR(cuMemcpyHtoD_v2, _ptds, cuMemcpyHtoD, 3020, NONE, FROM_HOST)
LINEAR(cuMemcpyDtoH_v2, _ptds, cuMemcpyDtoH, 3020, NONE, TO_HOST)
BLOCKING(cuMemcpyDtoD_v2, cuMemcpyDtoD, 3020, 2)
BLOCKING(cuMemcpyPeer, cuMemcpyPeer, 0, 4)
BLOCKING(cuMemcpyHtoA_v2, cuMemcpyHtoA, 3020, 3)
BLOCKING(cuMemcpyAtoH_v2, cuMemcpyAtoH, 3020, 3)
BLOCKING(cuMemcpyDtoA_v2, cuMemcpyDtoA, 3020, 3)
BLOCKING(cuMemcpyAtoD_v2, cuMemcpyAtoD, 3020, 3)
BLOCKING(cuMemcpyAtoA_v2, cuMemcpyAtoA, 3020, 4)
BLOCKING(cuMemcpy3DPeer, cuMemcpy3DPeer, 0, NONE)
BLOCKING(cuMemcpy2D_v2, cuMemcpy2D, 3020, NONE)
BLOCKING(cuMemcpy2DUnaligned_v2, cuMemcpy2DUnaligned, 3020, NONE)
BLOCKING(cuMemcpy3D_v2, cuMemcpy3D, 3020, NONE)
BLOCKING(cuMemsetD8_v2, cuMemsetD8, 3020, 2)
BLOCKING(cuMemsetD16_v2, cuMemsetD16, 3020, 2)
BLOCKING(cuMemsetD32_v2, cuMemsetD32, 3020, 2)
BLOCKING(cuMemsetD2D8_v2, cuMemsetD2D8, 3020, 4)
BLOCKING(cuMemsetD2D16_v2, cuMemsetD2D16, 3020, 4)
BLOCKING(cuMemsetD2D32_v2, cuMemsetD2D32, 3020, 4)

#include "own_calls.h" /* those that only one of the libraries intercepts */

#undef OWN
#undef OWN_STREAMED
#undef STREAMED
#undef BLOCKING
#undef LINEAR
#undef PLAIN
#undef CALL
