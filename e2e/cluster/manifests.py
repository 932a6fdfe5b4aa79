"""Builders for what the tests apply."""

API_VERSION = "freeride.dev/v1alpha1"
RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
# The tests share two cores with the whole cluster, so what a stage would measure as slowdown is noise.
LENIENT = {"maxSlowdownPercent": 100}


def resource(api_version, kind, name, spec, labels=None):
    return {
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {"name": name, "labels": labels or {}},
        "spec": spec,
    }


def mount(template, name, path, source):
    template["spec"].setdefault("volumes", []).append({"name": name, **source})
    template["spec"]["containers"][0].setdefault("volumeMounts", []).append({"name": name, "mountPath": path})
    return template


def claim(name):
    return {"persistentVolumeClaim": {"claimName": name}}


def on(node):
    return {"nodeSelector": {"kubernetes.io/hostname": node}} if node else {}


def stateful_set(name, template):
    labels = {"run": name}
    template["metadata"] = {"labels": labels}
    return resource(
        "apps/v1", "StatefulSet", name, {"selector": {"matchLabels": labels}, "template": template}
    )


def selecting(name):
    spec = {"selector": {"matchLabels": {"run": name}}, "harvest": LENIENT}
    return resource(API_VERSION, "PipelineTrainingJob", name, spec)


def main_container(manifest):
    return manifest["spec"]["template"]["spec"]["containers"][0]


class Light:
    """Resources that run the torch-free programs of e2e/image."""

    def __init__(self, image):
        self._image = image

    def template(self, program, *arguments, limits=None, **pod):
        container = {
            "name": "main",
            "image": self._image,
            "command": ["python", f"/programs/{program}.py", *map(str, arguments)],
            "securityContext": RESTRICTED,
            "resources": {"limits": limits or {}},
        }
        return {"spec": {"containers": [container], **pod}}

    def job(self, name, workers=1, node=None, harvest=None, **spec):
        spec |= {"workers": workers, "template": self.template("trainer", **on(node))}
        spec["harvest"] = LENIENT | (harvest or {})
        return resource(API_VERSION, "PipelineTrainingJob", name, spec, {"name": name})

    def task(self, name, *arguments, node=None, program="side_task", **spec):
        template = self.template(program, *arguments, **on(node))
        if "checkpoint" in spec:
            mount(template, "checkpoints", spec["checkpoint"]["path"], claim("checkpoints"))
        return resource(API_VERSION, "SideTask", name, {"gpuMemory": "128Mi", "template": template} | spec)

    def pod(self, name, program, limits, **pod):
        template = self.template(program, limits=limits, restartPolicy="Never", **pod)
        return resource("v1", "Pod", name, template["spec"])


def node_agent(name, image, command, node_selector, host_paths):
    """A privileged DaemonSet. `host_paths` are by where they are mounted."""
    labels = {"app.kubernetes.io/component": name}
    container = {"name": name, "image": image, "command": command}
    container["env"] = [{"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}]
    container["securityContext"] = {"privileged": True, "runAsUser": 0}
    pod = {"hostPID": True, "terminationGracePeriodSeconds": 1, "nodeSelector": node_selector}
    template = {"metadata": {"labels": labels}, "spec": pod | {"containers": [container]}}
    for number, (inside, outside) in enumerate(host_paths.items()):
        mount(template, f"host-{number}", inside, {"hostPath": {"path": outside}})
    return resource("apps/v1", "DaemonSet", name, {"selector": {"matchLabels": labels}, "template": template})


def volume(namespace, name, host_path):
    """A claim, which a restricted pod may mount, on a directory of the nodes or else on the default class."""
    shape = {"accessModes": ["ReadWriteMany"]}
    request = shape | {"resources": {"requests": {"storage": "1Gi"}}}
    if host_path is None:
        return [resource("v1", "PersistentVolumeClaim", name, request)]
    backing = shape | {
        "capacity": {"storage": "1Gi"},
        "hostPath": {"path": host_path},
        "claimRef": {"namespace": namespace, "name": name},
    }
    bound = request | {"storageClassName": "", "volumeName": f"{namespace}-{name}"}
    return [
        resource("v1", "PersistentVolume", f"{namespace}-{name}", backing, {"freeride.dev/e2e": "true"}),
        resource("v1", "PersistentVolumeClaim", name, bound),
    ]
