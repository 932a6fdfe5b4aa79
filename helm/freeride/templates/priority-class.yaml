{{- with .Values.sideTasks.priorityClass }}
{{- if .create }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ .name | quote }}
  labels: {{- include "freeride.labels" (list $ "side-task") | nindent 4 }}
value: {{ int .value }}
preemptionPolicy: Never
description: Side pods, which give way to every other pod and displace none.
{{- end }}
{{- end }}
