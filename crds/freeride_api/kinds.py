"""The kinds of object that FreeRide reads and writes, and their paths. Standard library only."""

from dataclasses import dataclass

from freeride_api import names


@dataclass(frozen=True)
class Kind:
    """A kind of object, with the selectors that leave out those of no interest."""

    name: str
    api_version: str
    plural: str
    labels: str = ""
    fields: str = ""

    @property
    def selectors(self) -> dict[str, str]:
        return {"labelSelector": self.labels, "fieldSelector": self.fields}

    def path(self, namespace: str = "", name: str = "") -> str:
        root = "api" if self.api_version == "v1" else "apis"
        parts = (root, self.api_version, namespace and f"namespaces/{namespace}", self.plural, name)
        return "/" + "/".join(filter(None, parts))


JOBS = Kind(names.JOB_KIND, names.API_VERSION, names.JOB_PLURAL)
TASKS = Kind(names.TASK_KIND, names.API_VERSION, names.TASK_PLURAL)
HARVEST_NODES = Kind(names.NODE_KIND, names.API_VERSION, names.NODE_PLURAL)
PODS = Kind("Pod", "v1", "pods")
NODES = Kind("Node", "v1", "nodes")
SERVICES = Kind("Service", "v1", "services", labels=names.JOB_LABEL)
EVENTS = Kind("Event", "v1", "events", fields="type=Warning")
QUOTAS = Kind("ResourceQuota", "v1", "resourcequotas")
LIMIT_RANGES = Kind("LimitRange", "v1", "limitranges")
LEASES = Kind("Lease", "coordination.k8s.io/v1", "leases")
