// Updates a long graph in every way that CUDA has, and prints a result that depends on each node and on their order.
#include <cstdio>
#include <cstdlib>
#include <vector>

#define CHECK(call) \
  if (cudaError_t error = (call)) printf("line %d: %s\n", __LINE__, cudaGetErrorName(error)), exit(1)

using Word = unsigned long long;
static Word *state;  // the result, a word that is filled, and its copy

__global__ void stir(Word *state, Word salt, long cycles) {
  Word seen = state[0];
  for (long began = clock64(); clock64() - began < cycles;) continue;
  state[0] = seen * 6364136223846793005ULL + salt + state[2];
}

static cudaKernelNodeParams stirring(Word salt, long cycles = 1000000) {
  static Word kept_salt;
  static long kept_cycles;
  static void *arguments[] = {&state, &kept_salt, &kept_cycles};
  kept_salt = salt, kept_cycles = cycles;
  return {(void *)stir, dim3(1), dim3(1), 0, arguments, nullptr};
}

static cudaMemsetParams filling(unsigned value) { return {state + 1, 0, value, 1, sizeof(Word), 1}; }

struct Chain {
  cudaGraph_t graph;
  std::vector<cudaGraphNode_t> nodes;

  Chain(int kernels, Word salt, long cycles = 1000000) {
    CHECK(cudaGraphCreate(&graph, 0));
    add_kernels(kernels, salt, cycles);
  }

  template <class Add, class... Details>
  void add(Add add, Details... details) {
    cudaGraphNode_t node;
    CHECK(add(&node, graph, nodes.empty() ? nullptr : &nodes.back(), nodes.empty() ? 0 : 1, details...));
    nodes.push_back(node);
  }

  void add_kernels(int count, Word salt, long cycles = 1000000) {
    for (int i = 0; i < count; i++) {
      const cudaKernelNodeParams kernel = stirring(salt + i, cycles);
      add(cudaGraphAddKernelNode, &kernel);
    }
  }
};

enum { KERNELS = 100, FILL = KERNELS, COPY, LONG_CHILD, SHORT_CHILD };

static Chain whole(Word salt) {
  Chain chain(KERNELS, salt);
  const cudaMemsetParams fill = filling(salt % 251);
  chain.add(cudaGraphAddMemsetNode, &fill);
  chain.add(cudaGraphAddMemcpyNode1D, state + 2, state + 1, sizeof(Word), cudaMemcpyDeviceToDevice);
  chain.add(cudaGraphAddChildGraphNode, Chain(120, salt + 1000).graph);
  chain.add(cudaGraphAddChildGraphNode, Chain(2, salt + 2000, 100).graph);
  chain.add_kernels(10, salt + 3000);
  return chain;
}

static void replay(const char *what, cudaGraphExec_t exec, cudaStream_t *streams) {
  for (int i = 0; i < 2; i++) CHECK(cudaGraphLaunch(exec, streams[i]));
  CHECK(cudaDeviceSynchronize());
  Word result;
  CHECK(cudaMemcpy(&result, state, sizeof result, cudaMemcpyDeviceToHost));
  printf("%s: %llx\n", what, result), fflush(stdout);
}

int main() {
  CHECK(cudaMalloc(&state, 3 * sizeof(Word)));
  CHECK(cudaMemset(state, 0, 3 * sizeof(Word)));
  CHECK(cudaDeviceSynchronize());
  cudaStream_t streams[2];
  for (cudaStream_t &each : streams) CHECK(cudaStreamCreateWithFlags(&each, cudaStreamNonBlocking));
  Chain chain = whole(1);
  cudaGraphExec_t exec;
  CHECK(cudaGraphInstantiate(&exec, chain.graph, 0));
  replay("as made", exec, streams);

  const cudaKernelNodeParams kernel = stirring(77);
  const cudaMemsetParams fill = filling(9);
  CHECK(cudaGraphExecKernelNodeSetParams(exec, chain.nodes[7], &kernel));
  CHECK(cudaGraphExecMemsetNodeSetParams(exec, chain.nodes[FILL], &fill));
  CHECK(cudaGraphExecMemcpyNodeSetParams1D(exec, chain.nodes[COPY], state + 2, state + 1, 4, cudaMemcpyDeviceToDevice));
  CHECK(cudaGraphNodeSetEnabled(exec, chain.nodes[50], 0));
  replay("nodes", exec, streams);

  CHECK(cudaGraphExecChildGraphNodeSetParams(exec, chain.nodes[SHORT_CHILD], Chain(2, 5000, 100).graph));
  CHECK(cudaGraphExecChildGraphNodeSetParams(exec, chain.nodes[LONG_CHILD], Chain(120, 6000).graph));
  CHECK(cudaGraphNodeSetEnabled(exec, chain.nodes[50], 1));
  replay("child graphs", exec, streams);

  Chain other = whole(7);
  cudaGraphExecUpdateResultInfo information;
  CHECK(cudaGraphExecUpdate(exec, other.graph, &information));
  CHECK(cudaGraphDestroy(other.graph));
  CHECK(cudaGraphDestroy(chain.graph));
  replay("another graph", exec, streams);
  CHECK(cudaGraphExecDestroy(exec));
}
