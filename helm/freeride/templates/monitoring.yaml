{{- if .Values.monitoring.enabled }}
{{- $labels := merge (deepCopy .Values.monitoring.labels) (include "freeride.labels" (list . "monitoring") | fromYaml) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: freeride-dashboard
  namespace: {{ .Release.Namespace }}
  labels: {{- merge (deepCopy $labels) (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  freeride.json: | {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- if .Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PodMonitor" }}
{{- range $component := list "sidecar" "operator" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: freeride-{{ $component }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "freeride.selector" (list $ $component) | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      interval: {{ $.Values.monitoring.interval }}
      # The alerts go by these two labels.
      relabelings:
        - {action: replace, targetLabel: job, replacement: freeride-{{ $component }}}
        - {action: replace, targetLabel: node, sourceLabels: [__meta_kubernetes_pod_node_name]}
{{- end }}
{{- end }}
{{- if .Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PrometheusRule" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: freeride
  namespace: {{ .Release.Namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- end }}
