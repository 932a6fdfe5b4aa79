{{- define "freeride.newTemplates" -}}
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
  # Any field of a template may be null.
  - name: pod
    expression: object.spec.template.spec
  - name: containers
    expression: >-
      variables.pod.containers
      + (variables.pod.?initContainers.orValue(null) == null ? [] : variables.pod.initContainers)
  - name: volumes
    expression: >-
      variables.pod.?volumes.orValue(null) == null ? [] : variables.pod.volumes.map(each, each.name)
{{- end }}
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
  {{- include "freeride.newTemplates" . | nindent 2 }}
    - name: names
      expression: "[dyn(variables.containers.map(each, each.name)), dyn(variables.volumes)]"
    - name: misnamed
      expression: >-
        (variables.names[0] + variables.names[1])
        .filter(name, !name.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')).map(name, '"' + name + '"')
    - name: repeated
      expression: >-
        variables.names.map(names, names.filter(name, !names.exists_one(other, other == name)))
        .filter(names, size(names) > 0)
    - name: excessive
      expression: >-
        variables.containers.map(each, each.?resources.orValue(null) != null, each.resources)
        .filter(each, each.?requests.orValue(null) != null && each.?limits.orValue(null) != null)
        .map(each, each.requests.filter(name, name in each.limits
          && [each.requests[name], each.limits[name]].all(amount, amount != null && isQuantity(string(amount)))
          && quantity(string(each.requests[name])).isGreaterThan(quantity(string(each.limits[name])))))
        .filter(names, size(names) > 0)
    - name: unknown
      expression: >-
        variables.containers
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
    - expression: size(variables.misnamed) == 0
      messageExpression: >-
        'spec.template has a container or volume named ' + variables.misnamed[0]
        + '; use at most 63 lower-case letters, digits and inner hyphens'
    - expression: size(variables.repeated) == 0
      messageExpression: "'spec.template has two containers, or two volumes, named ' + variables.repeated[0][0]"
    - expression: size(variables.excessive) == 0
      messageExpression: "'spec.template requests more ' + variables.excessive[0][0] + ' than its limit'"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: freeride-template-gaps
  labels: {{- $labels | nindent 4 }}
spec:
  # It only warns, since a webhook may fill these in on the pod.
  {{- include "freeride.newTemplates" . | nindent 2 }}
    - name: imageless
      expression: >-
        variables.containers.filter(each, each.?image.orValue(null) == null || each.image == '').map(each, each.name)
    - name: unbacked
      expression: >-
        variables.containers.filter(each, each.?volumeMounts.orValue(null) != null)
        .map(each, each.volumeMounts.map(mount, !(mount.name in variables.volumes), mount.name))
        .filter(names, size(names) > 0)
  validations:
    - expression: size(variables.imageless) == 0
      messageExpression: "'spec.template has no image for container ' + variables.imageless[0]"
    - expression: size(variables.unbacked) == 0
      messageExpression: "'spec.template mounts ' + variables.unbacked[0][0] + ', but has no volume of that name'"
{{- range list "freeride-pod-resources" "freeride-own-node" "freeride-template-size" "freeride-template-gaps" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ . }}
  labels: {{- $labels | nindent 4 }}
spec:
  policyName: {{ . }}
  validationActions: [{{ eq . "freeride-template-gaps" | ternary "Warn" "Deny" }}]
{{- end }}
{{- end }}
