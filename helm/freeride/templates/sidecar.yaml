{{- $sidecar := list . "sidecar" }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: freeride-sidecar
  namespace: {{ .Release.Namespace }}
  labels: {{- include "freeride.labels" $sidecar | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "freeride.selector" $sidecar | nindent 6 }}
  updateStrategy:
    # Never a surge: two sidecars cannot share a node's socket.
    rollingUpdate: {maxUnavailable: 25%, maxSurge: 0}
  template:
    metadata:
      labels: {{- include "freeride.labels" $sidecar | nindent 8 }}
    spec:
      serviceAccountName: freeride-sidecar
      # Shorter than the warden's preStop, so that on uninstalling the warden finds even a stuck sidecar gone.
      terminationGracePeriodSeconds: 3
      {{- include "freeride.nodePod" . | nindent 6 }}
      containers:
        - name: sidecar
          {{- include "freeride.nodeContainer" . | nindent 10 }}
          command: [python, -m, freeride_sidecar.cluster]
          args:
            - --node=$(NODE_NAME)
            - --backend={{ .Values.backend }}
            - --slots={{ .Values.sideTasks.slotsPerDevice }}
            - --gate-dir={{ .Values.nvidia.gateDir }}
            - --log-level={{ .Values.logLevel }}
            {{- if eq .Values.backend "nvidia" }}
            - --no-link
            - --cdi-kind={{ .Values.nvidia.cdiKind }}
            - {{ printf "--driver-root=%s" (.Values.nvidia.driverRoot | default "") | quote }}
            {{- else }}
            - {{ printf "--cpu-cores=%s" (toJson .Values.cpu.cores) | quote }}
            - {{ printf "--cpu-cores-by-node=%s" (toJson .Values.cpu.coresByNode) | quote }}
            {{- end }}
          resources: {{ toJson .Values.sidecar.resources }}
          {{- include "freeride.probes" . | nindent 10 }}
          volumeMounts:
            {{- include "freeride.taskMounts" . | nindent 12 }}
            {{- include "freeride.pluginMounts" . | nindent 12 }}
            - {name: pod-resources, mountPath: /host/kubelet/pod-resources, readOnly: true}
      volumes:
        {{- include "freeride.taskVolumes" . | nindent 8 }}
        {{- include "freeride.pluginVolumes" . | nindent 8 }}
        - name: pod-resources
          # Made if it is missing, so that the sidecar can start and say that kubeletDir is wrong.
          hostPath: {path: "{{ .Values.kubeletDir }}/pod-resources", type: DirectoryOrCreate}
---
{{ include "freeride.account" $sidecar }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  # For the owner reference of its HarvestNode.
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  - {apiGroups: [freeride.dev], resources: [pipelinetrainingjobs], verbs: [get, list, watch]}
  - {apiGroups: [freeride.dev], resources: [sidetasks], verbs: [get]}
  # For the UUIDs of GPUs that trainers get by DRA.
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list]}
  # An admission policy narrows these to its own node's.
  - {apiGroups: [freeride.dev], resources: [harvestnodes], verbs: [get, create]}
  - {apiGroups: [freeride.dev], resources: [harvestnodes/status], verbs: [patch]}
