"""The machine: NVML, MPS, cgroups and processes, each in a module of its own."""
