"""Prints, as JSON, what the calls by which vLLM, SGLang, JAX and TensorFlow size themselves say."""

import json
import subprocess
import sys

import pynvml
import torch

pynvml.nvmlInit()  # vLLM asks NVML before it has opened the GPU
handle = pynvml.nvmlDeviceGetHandleByIndex(0)
totals = {
    "nvml": pynvml.nvmlDeviceGetMemoryInfo(handle).total,
    "nvml_v2": pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2).total,
    "properties": torch.cuda.get_device_properties(0).total_memory,
    "driver": torch.cuda.mem_get_info()[1],
}
query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]  # as SGLang does
totals["nvidia-smi"] = int(subprocess.check_output(query).split()[0]) << 20

free = [torch.cuda.mem_get_info()[0]]
hold = "import torch; held = torch.ones(1 << 28, device='cuda'); print(held[-1].item(), flush=True); input()"
with subprocess.Popen([sys.executable, "-c", hold], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
    worker.stdout.readline()
    free.append(torch.cuda.mem_get_info()[0])
    worker.communicate(b"\n")
cache = torch.ones(int(torch.cuda.mem_get_info()[0] * 0.9), dtype=torch.uint8, device="cuda")
print(json.dumps({"totals": totals, "free": free, "filled": cache[-1].item()}))
