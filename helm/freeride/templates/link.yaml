{{- if eq .Values.backend "nvidia" }}
{{- $link := list . "link" }}
# Offers freeride.dev/link, whether or not the sidecar runs. With `cpu` a trainer needs the sidecar anyway.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: freeride-link
  namespace: {{ .Release.Namespace }}
  labels: {{- include "freeride.labels" $link | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "freeride.selector" $link | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 25%, maxSurge: 0}
  template:
    metadata:
      labels: {{- include "freeride.labels" $link | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 3
      {{- include "freeride.nodePod" . | nindent 6 }}
      containers:
        - name: link
          {{- include "freeride.image" . | nindent 10 }}
          {{- include "freeride.privileged" . | nindent 10 }}
          command: [python, -m, freeride_sidecar.cluster.link]
          args:
            - --node=$(NODE_NAME)
            - --backend=nvidia
            - --gate-dir={{ .Values.nvidia.gateDir }}
            - --log-level={{ .Values.logLevel }}
          env:
            # So that it starts even where the driver is broken.
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          {{- /* An upgrade with --reuse-values brings no new defaults. */}}
          resources: {{ (.Values.link | default .Values.warden).resources | toJson }}
          {{- include "freeride.probes" . | nindent 10 }}
          volumeMounts: {{- include "freeride.pluginMounts" . | nindent 12 }}
      volumes: {{- include "freeride.pluginVolumes" . | nindent 8 }}
{{- end }}
