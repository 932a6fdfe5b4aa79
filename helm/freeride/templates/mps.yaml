{{- if eq .Values.backend "nvidia" }}
{{- $mps := list . "mps" }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: freeride-mps
  namespace: {{ .Release.Namespace }}
  labels: {{- include "freeride.labels" $mps | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "freeride.selector" $mps | nindent 6 }}
  # Replacing this pod would end the node's MPS clients. The operator does it once there are none.
  updateStrategy: {type: OnDelete}
  template:
    metadata:
      labels: {{- include "freeride.labels" $mps | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      # It ends as soon as its clients have, and a Shared trainer may be one for weeks.
      terminationGracePeriodSeconds: 2592000
      {{- include "freeride.nodePod" . | nindent 6 }}
      containers:
        - name: mps
          {{- include "freeride.nodeContainer" . | nindent 10 }}
          command: [python, -m, freeride_sidecar.cluster.mps_daemon]
          args: [{{ printf "--driver-root=%s" (.Values.nvidia.driverRoot | default "") | quote }}]
          resources: {{ toJson .Values.mps.resources }}
          volumeMounts:
            - {name: pipes, mountPath: /var/run/freeride-mps}
            - {name: shm, mountPath: /dev/shm}
            - {name: logs, mountPath: /var/log/nvidia-mps}
            - {name: driver, mountPath: /var/lib/freeride-driver}
      volumes:
        - name: pipes
          hostPath: {path: /var/run/freeride-mps, type: DirectoryOrCreate}
        - name: shm
          hostPath: {path: /dev/shm/freeride-mps, type: DirectoryOrCreate}
        - name: logs
          emptyDir: {}
        - name: driver
          emptyDir: {}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: freeride-mps-upgrade
  namespace: {{ .Release.Namespace }}
  labels: {{- include "freeride.labels" $mps | nindent 4 }}
rules:
  - {apiGroups: [apps], resources: [controllerrevisions], verbs: [list]}
  - {apiGroups: [""], resources: [pods], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: freeride-mps-upgrade
  namespace: {{ .Release.Namespace }}
  labels: {{- include "freeride.labels" $mps | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: freeride-mps-upgrade}
subjects:
  - {kind: ServiceAccount, name: freeride-operator, namespace: {{ .Release.Namespace }}}
{{- end }}
