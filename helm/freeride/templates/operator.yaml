{{- $operator := list . "operator" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: freeride-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- include "freeride.labels" $operator | nindent 4 }}
spec:
  replicas: 1
  selector:
    matchLabels: {{- include "freeride.selector" $operator | nindent 6 }}
  template:
    metadata:
      labels: {{- include "freeride.labels" $operator | nindent 8 }}
    spec:
      serviceAccountName: freeride-operator
      enableServiceLinks: false
      nodeSelector: {{ toJson .Values.operator.nodeSelector }}
      tolerations:
        {{- range .Values.operator.tolerations }}
        - {{ toJson . }}
        {{- end }}
        # By default it would stay on a lost node for five minutes, and meanwhile restart no job.
        {{- range list "not-ready" "unreachable" }}
        - {key: node.kubernetes.io/{{ . }}, operator: Exists, effect: NoExecute, tolerationSeconds: 10}
        {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- with .Values.operator.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      containers:
        - name: operator
          {{- include "freeride.image" . | nindent 10 }}
          command: [python, -m, freeride_operator]
          args:
            - --backend={{ .Values.backend }}
            - --namespace={{ .Release.Namespace }}
            - --side-priority-class={{ .Values.sideTasks.priorityClass.name }}
            - {{ printf "--side-tolerations=%s" (toJson .Values.tolerations) | quote }}
            - --side-memory-limit={{ .Values.sideTasks.memoryLimit }}
            - --max-side-grace={{ .Values.sideTasks.maxGraceSeconds | default 60 | int }}
            - --max-priority={{ int .Values.sideTasks.maxPriority }}
            {{- if not (kindIs "invalid" .Values.sideTasks.maxSlots) }}
            - --max-slots={{ int .Values.sideTasks.maxSlots }}
            {{- end }}
            {{- with .Values.sideTasks.ephemeralStorageLimit }}
            - --side-storage-limit={{ . }}
            {{- end }}
            {{- with .Values.sideTasks.namespaces }}
            - {{ printf "--namespace-caps=%s" (toJson .) | quote }}
            {{- end }}
            - --training-price={{ .Values.prices.training }}
            - --side-price={{ .Values.prices.side }}
            - --log-level={{ .Values.logLevel }}
            {{- with .Values.runtimeClassName }}
            - --runtime-class={{ . }}
            {{- end }}
            {{- if not .Values.harvest.enabled }}
            - --no-harvest
            {{- end }}
          securityContext: {{- include "freeride.unprivileged" . | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson .Values.operator.resources }}
          {{- include "freeride.probes" . | nindent 10 }}
---
apiVersion: v1
kind: Service
metadata:
  name: freeride-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- include "freeride.labels" $operator | nindent 4 }}
spec:
  selector: {{- include "freeride.selector" $operator | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
{{ include "freeride.account" $operator }}
rules:
  # delete is for ttlSecondsAfterFinished.
  - {apiGroups: [freeride.dev], resources: [pipelinetrainingjobs, sidetasks], verbs: [list, watch, delete]}
  - {apiGroups: [freeride.dev], resources: [pipelinetrainingjobs/status, sidetasks/status], verbs: [update]}
  - {apiGroups: [freeride.dev], resources: [harvestnodes], verbs: [list, watch]}
  # patch is for adopting what an earlier job of the same name left, and for stopping a pod without losing its logs.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, create, patch, delete]}
  # For the end of an evicted side pod's log, and the progress of one that has a device of its own.
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [services], verbs: [list, watch, create, patch]}
  - {apiGroups: [""], resources: [nodes, resourcequotas, limitranges], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [list, watch, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: freeride-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- include "freeride.labels" $operator | nindent 4 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [freeride-operator], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: freeride-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- include "freeride.labels" $operator | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: freeride-operator}
subjects:
  - {kind: ServiceAccount, name: freeride-operator, namespace: {{ .Release.Namespace }}}
