/* The driver calls that the gate stands in front of. Included once for each use of the list.
 *
 * CALL(exported symbol, name given to cuGetProcAddress, first CUDA version with this signature,
 *      uses the per-thread default stream, kind, index of the stream argument, of the size argument) */
#define STREAMED(symbol, name, since, kind, stream, size) \
  CALL(symbol, name, since, false, kind, stream, size) CALL(symbol##_ptsz, name, since, true, kind, stream, size)
#define BLOCKING(symbol, name, since, size) \
  CALL(symbol, name, since, false, TRANSFER, NONE, size) CALL(symbol##_ptds, name, since, true, TRANSFER, NONE, size)
#define PLAIN(symbol, name, since, kind) CALL(symbol, name, since, false, kind, NONE, NONE)

PLAIN(cuInit, cuInit, 0, INIT)
PLAIN(cuGetProcAddress, cuGetProcAddress, 0, LOOKUP)
PLAIN(cuGetProcAddress_v2, cuGetProcAddress, 12000, LOOKUP)
PLAIN(cuStreamDestroy_v2, cuStreamDestroy, 4000, STREAM_END)
PLAIN(cuCtxDestroy_v2, cuCtxDestroy, 4000, CONTEXT_END)
PLAIN(cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease, 0, CONTEXT_END)
PLAIN(cuDevicePrimaryCtxRelease_v2, cuDevicePrimaryCtxRelease, 11000, CONTEXT_END)
PLAIN(cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset, 0, CONTEXT_END)
PLAIN(cuDevicePrimaryCtxReset_v2, cuDevicePrimaryCtxReset, 11000, CONTEXT_END)
STREAMED(cuStreamBeginCapture_v2, cuStreamBeginCapture, 10010, CAPTURE, 0, NONE)
STREAMED(cuStreamBeginCaptureToGraph, cuStreamBeginCaptureToGraph, 0, CAPTURE, 0, NONE)

STREAMED(cuLaunchKernel, cuLaunchKernel, 0, KERNEL, 8, NONE)
STREAMED(cuLaunchCooperativeKernel, cuLaunchCooperativeKernel, 0, KERNEL, 8, NONE)
STREAMED(cuLaunchKernelEx, cuLaunchKernelEx, 0, CONFIGURED_KERNEL, NONE, NONE)
STREAMED(cuGraphLaunch, cuGraphLaunch, 0, GRAPH, 1, NONE)

STREAMED(cuMemcpyAsync, cuMemcpyAsync, 0, TRANSFER, 3, 2)
STREAMED(cuMemcpyHtoDAsync_v2, cuMemcpyHtoDAsync, 3020, TRANSFER, 3, 2)
STREAMED(cuMemcpyDtoHAsync_v2, cuMemcpyDtoHAsync, 3020, TRANSFER, 3, 2)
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
BLOCKING(cuMemcpy, cuMemcpy, 0, 2)
BLOCKING(cuMemcpyHtoD_v2, cuMemcpyHtoD, 3020, 2)
BLOCKING(cuMemcpyDtoH_v2, cuMemcpyDtoH, 3020, 2)
BLOCKING(cuMemcpyDtoD_v2, cuMemcpyDtoD, 3020, 2)
BLOCKING(cuMemcpy2D_v2, cuMemcpy2D, 3020, NONE)
BLOCKING(cuMemcpy2DUnaligned_v2, cuMemcpy2DUnaligned, 3020, NONE)
BLOCKING(cuMemcpy3D_v2, cuMemcpy3D, 3020, NONE)
BLOCKING(cuMemsetD8_v2, cuMemsetD8, 3020, 2)
BLOCKING(cuMemsetD16_v2, cuMemsetD16, 3020, 2)
BLOCKING(cuMemsetD32_v2, cuMemsetD32, 3020, 2)

#undef STREAMED
#undef BLOCKING
#undef PLAIN
#undef CALL
