# No role lets users write a status: a SideTask's status is what authorises its pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: freeride-view
  labels:
    {{- include "freeride.labels" (list . "rbac") | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [freeride.dev]
    resources: [pipelinetrainingjobs, sidetasks, harvestnodes]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: freeride-edit
  labels:
    {{- include "freeride.labels" (list . "rbac") | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [freeride.dev]
    resources: [pipelinetrainingjobs, sidetasks]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
