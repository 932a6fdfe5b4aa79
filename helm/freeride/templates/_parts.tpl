{{/* Names are fixed: a cluster has one set of CRDs and of node resources, and so one FreeRide. */}}

{{/* These two take (list $ COMPONENT). */}}
{{- define "freeride.selector" -}}
app.kubernetes.io/name: freeride
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{- define "freeride.labels" -}}
{{- $ := index . 0 -}}
{{ include "freeride.selector" . }}
app.kubernetes.io/instance: {{ $.Release.Name | quote }}
app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $.Release.Service }}
{{- end }}

{{- define "freeride.image" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "freeride.unprivileged" -}}
runAsNonRoot: true
runAsUser: 65532
runAsGroup: 65532
readOnlyRootFilesystem: true
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "freeride.privileged" -}}
securityContext: {privileged: true, runAsUser: 0, runAsGroup: 0, readOnlyRootFilesystem: true}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{- define "freeride.probes" -}}
ports:
  - {name: http, containerPort: 8080}
startupProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 1
  timeoutSeconds: 5
  failureThreshold: 180
livenessProbe:
  httpGet: {path: /healthz, port: http}
  timeoutSeconds: 10
readinessProbe:
  httpGet: {path: /readyz, port: http}
  periodSeconds: 2
  timeoutSeconds: 5
{{- end }}

{{/* What the pods on harvested nodes have in common. */}}
{{- define "freeride.nodePod" -}}
# Clients, NVML and MPS all speak of processes by the node's pids, and a timer cannot kill a process 1.
hostPID: true
enableServiceLinks: false
{{- $default := ternary (dict "nvidia.com/gpu.present" "true") dict (eq .Values.backend "nvidia") }}
nodeSelector: {{ .Values.nodeSelector | default $default | toJson }}
tolerations: {{ toJson .Values.tolerations }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- with .Values.runtimeClassName }}
runtimeClassName: {{ . | quote }}
{{- end }}
{{- with .Values.sidecar.priorityClassName }}
priorityClassName: {{ . | quote }}
{{- end }}
{{- end }}

{{- define "freeride.nodeContainer" -}}
{{ include "freeride.image" . }}
{{ include "freeride.privileged" . }}
{{- if and (eq .Values.backend "nvidia") .Values.runtimeClassName }}
env:
  - {name: NVIDIA_VISIBLE_DEVICES, value: all}
  - {name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility"}
{{- else }}
env:
  # They take the driver from the node themselves, and so start before it or the toolkit is ready.
  - {name: NVIDIA_VISIBLE_DEVICES, value: void}
{{- end }}
  - name: NODE_NAME
    valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
{{- end }}

{{/* The sidecar and the warden find side tasks at the same paths. */}}
{{- define "freeride.taskMounts" -}}
- {name: state, mountPath: /var/run/freeride-state}
- {name: cgroup, mountPath: /host/cgroup}
{{- if eq .Values.backend "nvidia" }}
- {name: mps-pipes, mountPath: /var/run/freeride-mps}
{{- end }}
{{- end }}

{{- define "freeride.taskVolumes" -}}
- name: state
  hostPath: {path: /var/run/freeride-state, type: DirectoryOrCreate}
- name: cgroup
  hostPath: {path: /sys/fs/cgroup, type: Directory}
{{- if eq .Values.backend "nvidia" }}
- name: mps-pipes
  hostPath: {path: /var/run/freeride-mps, type: DirectoryOrCreate}
{{- end }}
{{- end }}

{{/* For a device plugin: where the kubelet listens, and the directories that it mounts into pods. */}}
{{- define "freeride.pluginMounts" -}}
- {name: socket, mountPath: /var/run/freeride}
- {name: gate, mountPath: {{ .Values.nvidia.gateDir | quote }}}
- {name: moved-device-plugins, mountPath: /host/kubelet/device-plugins}
- {name: device-plugins, mountPath: /host/device-plugins}
{{- end }}

{{- define "freeride.pluginVolumes" -}}
- name: socket
  hostPath: {path: /var/run/freeride, type: DirectoryOrCreate}
- name: gate
  hostPath: {path: {{ .Values.nvidia.gateDir | quote }}, type: DirectoryOrCreate}
# --root-dir does not move the plugins' directory, though some distributions do: both are tried.
- name: moved-device-plugins
  hostPath: {path: "{{ .Values.kubeletDir }}/device-plugins", type: DirectoryOrCreate}
- name: device-plugins
  hostPath: {path: /var/lib/kubelet/device-plugins, type: DirectoryOrCreate}
{{- end }}

{{/* A ServiceAccount with a ClusterRole of the same name. Takes (list $ COMPONENT). */}}
{{- define "freeride.account" -}}
{{- $ := index . 0 -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: freeride-{{ index . 1 }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "freeride.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: freeride-{{ index . 1 }}
  labels: {{- include "freeride.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: freeride-{{ index . 1 }}}
subjects:
  - {kind: ServiceAccount, name: freeride-{{ index . 1 }}, namespace: {{ $.Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: freeride-{{ index . 1 }}
  labels: {{- include "freeride.labels" . | nindent 4 }}
{{- end }}
