"""The schema of a pod template, by which the API server refuses a misspelt field as it does in a Job.

It has no descriptions, and leaves rare parts open, so that a CRD stays far within the 256 KiB of the
annotation that `kubectl apply` keeps. The API server drops a field that an object here lacks, also from
stored resources, so a test compares each with the `kubernetes` package's model.
"""

from typing import Any

from pydantic import WithJsonSchema

from freeride_api.validation import Schema, rule, rules

_STRING, _INTEGER, _BOOLEAN = ({"type": name} for name in ("string", "integer", "boolean"))
_ANYTHING: Schema = {"x-kubernetes-preserve-unknown-fields": True}
_QUANTITY = "^[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$"


def _list(items: Schema, **bounds: int) -> Schema:
    return {"type": "array", "items": items, **bounds}


def _object(
    text: str = "", numbers: str = "", flags: str = "", unchecked: str = "", **parts: Schema
) -> Schema:
    """The first four are names, with spaces between. A null stays, since a task's digest includes it."""
    kinds = (text, _STRING), (numbers, _INTEGER), (flags, _BOOLEAN), (unchecked, _ANYTHING)
    fields = {name: schema for names, schema in kinds for name in names.split()} | parts
    return {
        "type": "object",
        "properties": {name: fields[name] | {"nullable": True} for name in sorted(fields)},
    }


def _needing(names: str, schema: Schema) -> Schema:
    return schema | {"required": names.split()}


def _one_of(*values: str) -> Schema:
    return _STRING | {"enum": ["", *values]}


_STRINGS = _list(_STRING)
_LABELS = {"type": "object", "additionalProperties": _STRING}
_BYTES = {"x-kubernetes-int-or-string": True, "maxLength": 64} | rules(
    rule(
        "type(self) == int || isQuantity(self)",
        "must be an amount such as 4Gi, 4G or 512Mi; no unit ends in B",
    )
)
# It has no type, because none allows both 0.5 and 500m.
_NUMBER = _ANYTHING | {"pattern": _QUANTITY}
_AMOUNTS = {
    "type": "object",
    "properties": {"cpu": _NUMBER, "memory": _BYTES, "ephemeral-storage": _BYTES},
} | _ANYTHING
_RESOURCES = _object(limits=_AMOUNTS, requests=_AMOUNTS, claims=_list(_object("name request")))

_KEY = _object("key name", flags="optional")
_SOURCE = _object("name", flags="optional")
_VALUE_FROM = _object(
    unchecked="resourceFieldRef fileKeyRef",
    configMapKeyRef=_KEY,
    secretKeyRef=_KEY,
    fieldRef=_object("apiVersion fieldPath"),
)
_ACTIONS = "exec httpGet tcpSocket"
_PROBE = _object(
    numbers="failureThreshold initialDelaySeconds periodSeconds successThreshold timeoutSeconds"
    " terminationGracePeriodSeconds",
    unchecked=f"{_ACTIONS} grpc",
)
_HOOK = _object(unchecked=f"{_ACTIONS} sleep")
_PROFILE = _object("type localhostProfile")
_PROFILES: dict[str, Any] = {"seccompProfile": _PROFILE, "appArmorProfile": _PROFILE}
_CONTAINER = _object(
    "name image workingDir restartPolicy terminationMessagePath terminationMessagePolicy",
    flags="stdin stdinOnce tty",
    unchecked="resizePolicy restartPolicyRules volumeDevices",
    command=_STRINGS,
    args=_STRINGS,
    imagePullPolicy=_one_of("Always", "IfNotPresent", "Never"),
    env=_list(_needing("name", _object("name value", valueFrom=_VALUE_FROM))),
    envFrom=_list(_object("prefix", configMapRef=_SOURCE, secretRef=_SOURCE)),
    ports=_list(_object("name hostIP protocol", "containerPort hostPort")),
    resources=_RESOURCES,
    volumeMounts=_list(
        _needing(
            "name mountPath",
            _object(
                "name mountPath mountPropagation recursiveReadOnly subPath subPathExpr",
                flags="readOnly",
                unchecked="bindMountOptions",
            ),
        )
    ),
    livenessProbe=_PROBE,
    readinessProbe=_PROBE,
    startupProbe=_PROBE,
    lifecycle=_object("stopSignal", postStart=_HOOK, preStop=_HOOK),
    securityContext=_object(
        "procMount",
        "runAsUser runAsGroup",
        "allowPrivilegeEscalation privileged readOnlyRootFilesystem runAsNonRoot",
        "seLinuxOptions windowsOptions",
        capabilities=_object(add=_STRINGS, drop=_STRINGS),
        **_PROFILES,
    ),
)

_ITEMS = _list(_object("key path", "mode user"))
_VOLUME = _object(
    "name",
    unchecked="awsElasticBlockStore azureDisk azureFile cephfs cinder csi downwardAPI ephemeral fc flexVolume"
    " flocker gcePersistentDisk gitRepo glusterfs image iscsi photonPersistentDisk portworxVolume projected"
    " quobyte rbd scaleIO storageos vsphereVolume",
    configMap=_object("name", "defaultMode defaultUser", "optional", items=_ITEMS),
    secret=_object("secretName", "defaultMode defaultUser", "optional", items=_ITEMS),
    emptyDir=_object("medium", "mode", sizeLimit=_NUMBER),
    hostPath=_object("path type"),
    nfs=_object("path server", flags="readOnly"),
    persistentVolumeClaim=_object("claimName", flags="readOnly"),
)

_REQUIREMENTS = _list(_object("key operator", values=_STRINGS))
_TERM = _object(matchExpressions=_REQUIREMENTS, matchFields=_REQUIREMENTS)
_POD_AFFINITY = _object(
    unchecked="preferredDuringSchedulingIgnoredDuringExecution requiredDuringSchedulingIgnoredDuringExecution"
)
_AFFINITY = _object(
    nodeAffinity=_object(
        preferredDuringSchedulingIgnoredDuringExecution=_list(_object(numbers="weight", preference=_TERM)),
        requiredDuringSchedulingIgnoredDuringExecution=_object(nodeSelectorTerms=_list(_TERM)),
    ),
    podAffinity=_POD_AFFINITY,
    podAntiAffinity=_POD_AFFINITY,
)
_POD = _object(
    "dnsPolicy hostname hostnameOverride nodeName preemptionPolicy priorityClassName restartPolicy"
    " runtimeClassName schedulerName serviceAccount serviceAccountName subdomain",
    "activeDeadlineSeconds priority terminationGracePeriodSeconds",
    "automountServiceAccountToken enableServiceLinks hostIPC hostNetwork hostPID hostUsers setHostnameAsFQDN"
    " shareProcessNamespace",
    "dnsConfig ephemeralContainers evictionResponders hostAliases os overhead readinessGates"
    " schedulingGates schedulingGroup topologySpreadConstraints workloadRef",
    affinity=_AFFINITY,
    imagePullSecrets=_list(_object("name")),
    nodeSelector=_LABELS,
    resourceClaims=_list(_object("name resourceClaimName resourceClaimTemplateName", unchecked="source")),
    resources=_RESOURCES,
    securityContext=_object(
        "fsGroupChangePolicy seLinuxChangePolicy supplementalGroupsPolicy",
        "fsGroup runAsUser runAsGroup",
        "runAsNonRoot",
        "seLinuxOptions supplementalGroups sysctls windowsOptions",
        **_PROFILES,
    ),
    tolerations=_list(_object("effect key operator value", "tolerationSeconds")),
    volumes=_list(_needing("name", _VOLUME)),
)
# Only labels and annotations reach a pod.
_METADATA = _object(
    "name generateName namespace",
    unchecked="creationTimestamp deletionGracePeriodSeconds deletionTimestamp finalizers generation"
    " managedFields ownerReferences resourceVersion selfLink uid",
    labels=_LABELS,
    annotations=_LABELS,
)


def pod_template(pod: Schema, container: Schema) -> WithJsonSchema:
    """The arguments are more keywords for the schemas of the pod's spec and of its containers."""
    containers = _list(_needing("name", _merged(_CONTAINER, container)), maxItems=32)
    lists = {"containers": containers | {"minItems": 1}, "initContainers": containers}
    spec = _needing("containers", _merged(_merged(_POD, {"properties": lists}), pod))
    return WithJsonSchema(
        {"type": "object", "properties": {"metadata": _METADATA, "spec": spec}, "required": ["spec"]}
    )


def _merged(schema: Schema, more: Schema) -> Schema:
    inner = (name for name in more if isinstance(schema.get(name), dict))
    return schema | more | {name: _merged(schema[name], more[name]) for name in inner}
