// As observed.py, through the runtime alone: with per-thread default streams, a second context, and a reset.
#include <cuda_runtime.h>
#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <thread>

#define CHECK(call) \
  if (int error = (call)) fprintf(stderr, "%s: %d\n", #call, error), exit(1)

__global__ void spin(long long cycles) {
  for (cycles += clock64(); clock64() < cycles;) {
  }
}

static long long now_ns() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void end_round() {
  static const char *separator = "";
  long long queued_ns = now_ns();
  CHECK(cudaGetLastError());
  CHECK(cudaDeviceSynchronize());
  long long ended_ns = now_ns();
  usleep(30000);
  printf("%s[%lld, %lld, %lld]", separator, queued_ns, ended_ns, now_ns());
  separator = ", ";
}

int main() {
  const long long LONG = 40000000;
  auto create_context = (int (*)(void **, unsigned, int))dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuCtxCreate_v2");
  printf("{\"result\": 0, \"rounds\": [");
  cudaFuncAttributes loaded;
  CHECK(cudaFuncGetAttributes(&loaded, spin));
  void *second;
  CHECK(create_context(&second, 0, 0));
  for (int i = 0; i < 50; i++) spin<<<1, 1, 0, cudaStreamLegacy>>>(1), usleep(100);
  spin<<<1, 1, 0, cudaStreamLegacy>>>(1);
  CHECK(cudaSetDevice(0));  // the same handle now means the primary context's stream
  spin<<<1, 1, 0, cudaStreamLegacy>>>(LONG);
  end_round();
  for (int reset = 0; reset < 2; reset++) {
    for (int i = 0; i < 9; i++) {
      cudaStream_t stream;
      CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));  // left for the reset to end
      if (i % 3 == 0) spin<<<1, 1>>>(LONG);
      if (i % 3 == 1) spin<<<1, 1, 0, stream>>>(LONG);
      if (i % 3 == 2) std::thread([=] { spin<<<1, 1>>>(LONG); }).join();
      end_round();
    }
    spin<<<1, 1>>>(LONG);
    usleep(5000);
    CHECK(cudaDeviceReset());
  }
  puts("]}");
  spin<<<1, 1>>>(LONG);  // so that it exits while the observer is asking
  usleep(5000);
}
