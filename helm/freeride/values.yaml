# docs/install.md describes each value.

# nvidia, or cpu, where a core stands for a device.
backend: nvidia

image:
  # Where `make push REGISTRY=...` put it: REGISTRY/freeride.
  repository: freeride
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

harvest:
  # false evicts every side task and places none. Training goes on.
  enabled: true

# The nodes that are harvested. Empty means every node with `cpu`, and with `nvidia` those
# labelled nvidia.com/gpu.present=true, as NVIDIA's GPU Operator labels them.
nodeSelector: {}
# For the pods on those nodes: the chart's own, and side pods.
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
# For trainers, side pods and the node pods. By default a side pod gets its trainer's, and the others none.
runtimeClassName: ""
# The kubelet's --root-dir.
kubeletDir: /var/lib/kubelet

nvidia:
  # Such as nvidia.com/gpu, to give side pods their GPU by CDI. By default they get it as trainers do.
  cdiKind: ""
  # A folder of the node that has the driver's usr/lib, if it is in none of the usual places.
  driverRoot: ""
  # Where each node keeps the launch gate and the trainers' SDK, also with cpu. Not on a noexec mount.
  gateDir: /var/lib/freeride

cpu:
  # The cores that stand for devices. Empty means all.
  cores: []
  # The same for single nodes, such as {node1: [2, 3]}.
  coresByNode: {}

sideTasks:
  slotsPerDevice: 4
  # A SideTask's spec.priority is capped at this.
  maxPriority: 100
  # The most side pods that one namespace may have in bubbles. By default, any number.
  maxSlots: null
  # The most ephemeral storage that a side pod may use, such as 20Gi. By default, any amount.
  ephemeralStorageLimit: ""
  # Those three for single namespaces, such as {students: {maxSlots: 8, maxPriority: 0}}.
  namespaces: {}
  # Host memory, for containers that set no limit.
  memoryLimit: 8Gi
  # The cap on a side pod's terminationGracePeriodSeconds. A trainer that needs its room may wait this long.
  maxGraceSeconds: 60
  priorityClass:
    # false uses an existing class, which should be negative and never preempt.
    create: true
    name: freeride-side-task
    value: -1000

# For one hour of one device, in any one currency.
prices:
  training: 2.0
  side: 2.0

admissionPolicies:
  enabled: true

monitoring:
  # A Grafana dashboard and, where the Prometheus operator is installed, PodMonitors and alerts.
  enabled: false
  # Those by which your Prometheus selects PodMonitors and rules, such as {release: kube-prometheus-stack}.
  labels: {}
  interval: 30s

logLevel: info

operator:
  resources:
    requests: {cpu: 50m, memory: 192Mi}
    limits: {memory: 1Gi}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""

sidecar:
  # No CPU limit: a throttled sidecar would pause side tasks late.
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}
  # Also for the chart's other pods on harvested nodes.
  priorityClassName: ""

warden:
  resources:
    requests: {cpu: 5m, memory: 32Mi}
    limits: {memory: 128Mi}

link:
  resources:
    requests: {cpu: 5m, memory: 48Mi}
    limits: {memory: 128Mi}

mps:
  # No memory limit: reaching it would end every MPS client on the node.
  resources:
    requests: {cpu: 10m, memory: 256Mi}
