// As parked.py, with plain, pitched and stream-ordered allocations, and with pointers kept on the device.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

#define CHECK(call) \
  if (int error = (call)) fprintf(stderr, "%s: %d\n", #call, error), exit(1)

typedef unsigned long long word;
struct part {
  word *words;
  size_t count;
};

__global__ void stir(const part *parts, int index, const word *salt) {
  part each = parts[index];
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < each.count; i += gridDim.x * blockDim.x)
    each.words[i] = each.words[i] * 6364136223846793005ULL + *salt + i;
}

// The C library's own would bind the program to a newer glibc than a pod's may be.
static long number(const char *text) {
  long value = 0;
  while (*text) value = 10 * value + *text++ - '0';
  return value;
}

int main(int, char **arguments) {
  if (chdir(arguments[3])) return 1;
  while (access("go", F_OK)) usleep(20000);
  char text[24] = "";
  bool given = fread(text, 1, sizeof text - 1, fopen("go", "r")) > 0;
  long rounds = number(text), done = 0;
  part parts[] = {{0, (size_t)number(arguments[2]) << 17}, {0, 100}, {0, 0}, {0, 1 << 20}}, *on_device;
  size_t pitch;
  cudaStream_t stream;
  CHECK(cudaStreamCreate(&stream));
  CHECK(cudaMalloc(&parts[0].words, 8 * parts[0].count));
  CHECK(cudaMalloc(&parts[1].words, 8 * parts[1].count));
  CHECK(cudaMallocPitch(&parts[2].words, &pitch, 1024, 300));
  parts[2].count = 300 * 1024 / 8;
  CHECK(cudaMallocAsync(&parts[3].words, 8 * parts[3].count, stream));
  for (part each : parts) CHECK(cudaMemsetAsync(each.words, 0, 8 * each.count, stream));
  CHECK(cudaMalloc(&on_device, sizeof parts));
  CHECK(cudaMemcpy(on_device, parts, sizeof parts, cudaMemcpyHostToDevice));
  for (; given ? done < rounds : access("stop", F_OK); done++) {
    word *salt;
    CHECK(done % 8 ? cudaMallocAsync(&salt, 4096, stream) : cudaMalloc(&salt, 3 << 20));
    CHECK(cudaMemsetAsync(salt, done, 8, stream));
    for (int i = 0; i < 4; i++) stir<<<1024, 256, 0, stream>>>(on_device, i, salt);
    CHECK(done % 8 ? cudaFreeAsync(salt, stream) : cudaFree(salt));
    CHECK(cudaStreamSynchronize(stream));
    putchar('.'), fflush(stdout);
    if (!given) usleep(2000);
  }
  word digest = 0;
  for (part each : parts) {
    std::vector<word> words(each.count);
    CHECK(cudaMemcpy(words.data(), each.words, 8 * each.count, cudaMemcpyDeviceToHost));
    for (word next : words) digest = (digest ^ next) * 1099511628211ULL + (digest >> 29);
  }
  printf("\n%ld %llx\n", done, digest);
}
