#include <cstdio>
#include <ctime>

__global__ void add_one(float *values) { values[blockIdx.x * blockDim.x + threadIdx.x] += 1; }

int main() {
  const int count = 1 << 26, rounds = 150;
  float *values, last;
  cudaMalloc(&values, count * sizeof(float));
  cudaMemset(values, 0, count * sizeof(float));
  for (int round = 0; round < rounds; round++) {
    for (int i = 0; i < 8; i++) add_one<<<count / 256, 256>>>(values);
    cudaDeviceSynchronize();
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    printf("%ld\n", now.tv_sec * 1000000000L + now.tv_nsec);
  }
  cudaMemcpy(&last, values + count - 1, sizeof last, cudaMemcpyDeviceToHost);
  return last != 8 * rounds;
}
