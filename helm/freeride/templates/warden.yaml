{{- $warden := list . "warden" }}
# Evicts a node's side tasks, frozen or not, if its sidecar stays away.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: freeride-warden
  namespace: {{ .Release.Namespace }}
  labels: {{- include "freeride.labels" $warden | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "freeride.selector" $warden | nindent 6 }}
  minReadySeconds: 2
  updateStrategy:
    # A warden that finds its successor running leaves the side tasks to it.
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  template:
    metadata:
      labels: {{- include "freeride.labels" $warden | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      {{- include "freeride.nodePod" . | nindent 6 }}
      containers:
        - name: warden
          {{- include "freeride.nodeContainer" . | nindent 10 }}
          command: [python, -m, freeride_sidecar.warden]
          args:
            - --state-dir=/var/run/freeride-state
            - --socket=/var/run/freeride/freeride.sock
            {{- if eq .Values.backend "nvidia" }}
            - --mps-pipe-dir=/var/run/freeride-mps
            - {{ printf "--driver-root=%s" (.Values.nvidia.driverRoot | default "") | quote }}
            {{- end }}
          lifecycle:
            # On uninstalling, the sidecar must go first: the warden's last act is to check for it.
            preStop: {sleep: {seconds: 6}}
          resources: {{ toJson .Values.warden.resources }}
          volumeMounts:
            {{- include "freeride.taskMounts" . | nindent 12 }}
            - {name: socket, mountPath: /var/run/freeride}
      volumes:
        {{- include "freeride.taskVolumes" . | nindent 8 }}
        - name: socket
          hostPath: {path: /var/run/freeride, type: DirectoryOrCreate}
