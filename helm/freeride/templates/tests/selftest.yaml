{{- $test := list . "test" }}
{{ include "freeride.account" $test }}
rules:
  - {apiGroups: [freeride.dev], resources: [harvestnodes], verbs: [list]}
---
apiVersion: v1
kind: Pod
metadata:
  name: freeride-test
  namespace: {{ .Release.Namespace }}
  labels: {{- include "freeride.labels" $test | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  restartPolicy: Never
  serviceAccountName: freeride-test
  nodeSelector: {{ toJson .Values.operator.nodeSelector }}
  tolerations: {{ toJson .Values.operator.tolerations }}
  {{- with .Values.imagePullSecrets }}
  imagePullSecrets: {{ toJson . }}
  {{- end }}
  containers:
    - name: test
      {{- include "freeride.image" . | nindent 6 }}
      command: [python, -m, freeride_sidecar.cluster.selftest]
      args: ["http://freeride-operator.{{ .Release.Namespace }}.svc:8080/readyz"]
      securityContext: {{- include "freeride.unprivileged" . | nindent 8 }}
