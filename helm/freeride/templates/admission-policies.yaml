{{- if .Values.admissionPolicies.enabled }}
{{- $labels := include "freeride.labels" (list . "admission") }}
{{- $accounts := printf "system:serviceaccount:%s:freeride" .Release.Namespace }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: freeride-pod-resources
  labels: {{- $labels | nindent 4 }}
spec:
  # This sees every pod, so a fault in it must not keep a trainer out. The sidecar checks slots again.
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: not-the-operator
      expression: request.userInfo.username != '{{ $accounts }}-operator'
  variables:
    # An extended resource cannot be requested without an equal limit.
    - name: limits
      expression: >-
        (object.spec.containers + object.spec.?initContainers.orValue([]))
        .map(container, container.?resources.?limits.orValue({}))
  validations:
    - expression: "!variables.limits.exists(each, each.exists(name, name.startsWith('freeride.dev/gpu-')))"
      message: only the FreeRide operator may request freeride.dev/gpu-N; create a SideTask to run in bubbles
      reason: Forbidden
    - expression: "!variables.limits.exists(each, 'freeride.dev/mps' in each)"
      message: "only the FreeRide operator may request freeride.dev/mps; set harvest.sharing: Shared on a job"
      reason: Forbidden
    - expression: >-
        variables.limits.all(each, !('freeride.dev/link' in each) || string(each['freeride.dev/link']) in ['0', '1'])
      message: a container needs only one freeride.dev/link, however many GPUs it has
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: freeride-own-node
  labels: {{- $labels | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [freeride.dev]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [harvestnodes, harvestnodes/status]
  matchConditions:
    - name: a-sidecar
      expression: request.userInfo.username == '{{ $accounts }}-sidecar'
  validations:
    - expression: >-
        object.metadata.name in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
      message: a sidecar may write only the HarvestNode of the node that its token is bound to
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: freeride-template-size
  labels: {{- $labels | nindent 4 }}
spec:
  # The operator checks again, by the exact size.
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [freeride.dev]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [pipelinetrainingjobs, sidetasks]
  matchConditions:
    # A resource that is older than these rules must stay editable.
    - name: a-new-template
      expression: has(object.spec.template) && (oldObject == null || object.spec.template != oldObject.spec.template)
  variables:
    - name: unknown
      expression: >-
        (object.spec.template.spec.containers + object.spec.template.spec.?initContainers.orValue([]))
        .filter(each, has(each.resources) && each.resources != null)
        .map(each, [each.resources.?limits.orValue(null), each.resources.?requests.orValue(null)]
          .filter(amounts, amounts != null)
          .map(amounts, amounts.filter(name, !name.matches('^(cpu|memory|ephemeral-storage)$|^hugepages-|/')).join(' '))
          .join(' '))
        .join(' ').trim()
  validations:
    # A CRD's own rules cannot see the fields that its schema leaves open. This text is JSON with spaces.
    - expression: "size('%s'.format([object.spec.template])) <= 131072"
      message: spec.template is over the limit of 128Ki as JSON; move scripts and data to a ConfigMap or a volume
    - expression: variables.unknown == ''
      messageExpression: >-
        'spec.template asks for an unknown resource: ' + variables.unknown
        + '; use cpu, memory, ephemeral-storage, hugepages-SIZE or DOMAIN/NAME'
{{- range list "freeride-pod-resources" "freeride-own-node" "freeride-template-size" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ . }}
  labels: {{- $labels | nindent 4 }}
spec:
  policyName: {{ . }}
  validationActions: [Deny]
{{- end }}
{{- end }}
