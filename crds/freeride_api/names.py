"""Every name that the operator, the sidecar and the chart must agree on. Standard library only."""

from enum import StrEnum

GROUP = "freeride.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"

JOB_KIND, JOB_PLURAL = "PipelineTrainingJob", "pipelinetrainingjobs"
TASK_KIND, TASK_PLURAL = "SideTask", "sidetasks"
NODE_KIND, NODE_PLURAL = "HarvestNode", "harvestnodes"

# Labels of the pods that the operator creates. They find pods; they never authorise one.
JOB_LABEL = f"{GROUP}/job"
WORKER_LABEL = f"{GROUP}/worker"
TASK_LABEL = f"{GROUP}/side-task"
INDEX_LABEL = f"{GROUP}/index"
# On an MPS pod that was kept over an upgrade: the revision of its DaemonSet that it really runs.
RUNS_REVISION_LABEL = f"{GROUP}/runs-revision"

MAIN_CONTAINER_ANNOTATION = f"{GROUP}/main-container"
DEFAULT_CONTAINER_ANNOTATION = "kubectl.kubernetes.io/default-container"
# On a side pod: it changes with the pod's placement, so that the sidecar reads that again.
PLACEMENT_ANNOTATION = f"{GROUP}/placement"
# On a trainer pod: a digest of the spec that it was made from.
SPEC_DIGEST_ANNOTATION = f"{GROUP}/spec-digest"

NVIDIA_RESOURCE = "nvidia.com/gpu"
CPU_DEVICE_RESOURCE = f"{GROUP}/cpu-device"
LINK_RESOURCE = f"{GROUP}/link"
MPS_RESOURCE = f"{GROUP}/mps"
SLOT_RESOURCE_PREFIX = f"{GROUP}/gpu-"

# Paths inside users' containers, which the device plugin mounts.
SOCKET_DIR = "/var/run/freeride"
SOCKET_PATH = f"{SOCKET_DIR}/freeride.sock"
GATE_LIBRARY = "/opt/freeride/libfreeride_gate.so"
GATE_LOADER = "/opt/freeride/libfreeride_loader.so"  # it preloads the gate that it finds beside it
SDK_DIR = "/.freeride"  # at the top, since a mount cannot be made inside a read-only volume
MPS_PIPE_DIR = "/var/run/freeride-mps"
MPS_SHM_DIR = "/dev/shm"

SOCKET_ENV = "FREERIDE_SOCKET"
AUTO_ATTACH_ENV = "FREERIDE_AUTO_ATTACH"
WAITS_ENV = "FREERIDE_WAITS"
CHECKPOINT_DIR_ENV = "FREERIDE_CHECKPOINT_DIR"
CHECKPOINT_INTERVAL_ENV = "FREERIDE_CHECKPOINT_INTERVAL"
PROGRESS_INTERVAL_ENV = "FREERIDE_PROGRESS_INTERVAL"
LOG_PROCESS_ENV = "FREERIDE_LOG_PROCESS"
TASK_DIGEST_ENV = "FREERIDE_TASK_DIGEST"
TASK_UID_ENV = "FREERIDE_TASK_UID"
RESUME_CHANGED_ENV = "FREERIDE_RESUME_CHANGED"
INDEX_ENV = "JOB_COMPLETION_INDEX"
VISIBLE_DEVICES_ENV = "NVIDIA_VISIBLE_DEVICES"
PRELOAD_ENV = "LD_PRELOAD"
AUDIT_ENV = "LD_AUDIT"
MPS_PIPE_ENV = "CUDA_MPS_PIPE_DIRECTORY"
MPS_PRIORITY_ENV = "CUDA_MPS_CLIENT_PRIORITY"
MPS_MEMORY_ENV = "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"
MPS_THREADS_ENV = "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"
RESERVED_ENV_PREFIXES = ("NVIDIA_", "CUDA_MPS_", "CUDA_INJECTION", "FREERIDE_")

EVICTED_EXIT_CODE = 75


def is_gpu_resource(name: str) -> bool:
    """Whether it is a GPU or a part of one. NICs and IMEX channels are under nvidia.com/ too."""
    return name == NVIDIA_RESOURCE or name.startswith((f"{NVIDIA_RESOURCE}.", "nvidia.com/mig-"))


def slot_resource(device_index: int) -> str:
    """What a side pod requests to run on the node's device of this index, on either back end."""
    return f"{SLOT_RESOURCE_PREFIX}{device_index}"


class Backend(StrEnum):
    NVIDIA = "nvidia"
    CPU = "cpu"

    @property
    def trainer_resource(self) -> str:
        return NVIDIA_RESOURCE if self is Backend.NVIDIA else CPU_DEVICE_RESOURCE

    @property
    def sidecar_resource(self) -> str:
        """What a node offers exactly while its sidecar runs, whatever the state of its devices."""
        return MPS_RESOURCE if self is Backend.NVIDIA else LINK_RESOURCE


class Phase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    RESTARTING = "Restarting"
    SUSPENDED = "Suspended"
    COMPLETE = "Complete"
    FAILED = "Failed"


class ConditionType(StrEnum):
    COMPLETE = "Complete"
    FAILED = "Failed"
    SUSPENDED = "Suspended"
    RUNNING = "Running"
    HARVESTING = "Harvesting"  # jobs
    PLACED = "Placed"  # side tasks
    STALLED = "Stalled"  # side tasks
    ON_TIME = "OnTime"  # side tasks with a time to finish by


class Reason(StrEnum):
    """The reasons of conditions and Events, each with the type of its Events if that is not Normal."""

    event_type: str

    def __new__(cls, value: str, event_type: str = "Normal") -> "Reason":
        reason = str.__new__(cls, value)
        reason._value_, reason.event_type = value, event_type
        return reason

    # Both kinds.
    COMPLETED = "Completed"
    SUSPENDED = "Suspended"
    RESUMED = "Resumed"
    DEADLINE_EXCEEDED = "DeadlineExceeded", "Warning"
    INVALID_TEMPLATE = "InvalidTemplate", "Warning"
    CREATE_FAILED = "CreateFailed", "Warning"
    UNSCHEDULABLE = "Unschedulable", "Warning"
    IMAGE_UNAVAILABLE = "ImageUnavailable", "Warning"
    CONTAINER_CANNOT_START = "ContainerCannotStart", "Warning"
    PODS_STARTING = "PodsStarting"
    PODS_RUNNING = "PodsRunning"
    HARVEST_DISABLED = "HarvestDisabled"
    WARMING_UP = "WarmingUp"
    SIDECAR_LOST = "SidecarLost", "Warning"

    # Jobs.
    RESTARTING = "Restarting", "Warning"
    MAX_RESTARTS_EXCEEDED = "MaxRestartsExceeded", "Warning"
    LINK_DROPPED = "LinkDropped", "Warning"
    NO_MATCHING_PODS = "NoMatchingPods"
    ORPHANED_PODS = "OrphanedPods"
    NOT_RUNNING = "NotRunning"
    LINK_MISSING = "LinkMissing", "Warning"
    HOOK_MISSING = "HookMissing"
    HOOK_UNSUPPORTED = "HookUnsupported", "Warning"
    NO_DEVICE_REPORTED = "NoDeviceReported"
    DEVICE_FAULT = "DeviceFault", "Warning"
    EXCLUSIVE = "Exclusive"
    BUBBLES_OFFERED = "BubblesOffered"

    # Side tasks.
    PLACED = "Placed"
    NO_JOB = "NoJob"
    NODE_UNSUITABLE = "NodeUnsuitable"
    INSUFFICIENT_MEMORY = "InsufficientMemory"
    NO_FREE_SLOT = "NoFreeSlot"
    INSUFFICIENT_NODE_RESOURCES = "InsufficientNodeResources"
    RESOURCE_QUOTA_FULL = "ResourceQuotaFull", "Warning"
    AWAITING_EVICTION = "AwaitingEviction"
    PROFILING = "Profiling"
    PROFILED = "Profiled"
    BACKING_OFF = "BackingOff"
    POD_FAILED = "PodFailed", "Warning"
    BACKOFF_LIMIT_EXCEEDED = "BackoffLimitExceeded", "Warning"
    CANNOT_FIT = "CannotFit", "Warning"
    EVICTED = "Evicted", "Warning"
    EVICTED_WITHOUT_PROGRESS = "EvictedWithoutProgress", "Warning"
    PROGRESSING = "Progressing"
    RESUMED_FROM_CHECKPOINT = "ResumedFromCheckpoint"
    RESUMED_UNVERIFIED = "ResumedUnverified", "Warning"
    STARTED_AFRESH = "StartedAfresh", "Warning"
    WORK_LOST = "WorkLost", "Warning"
    NO_PROGRESS_REPORTED = "NoProgressReported"
    GRACE_CAPPED = "GraceCapped", "Warning"
    INDEX_FAILED = "IndexFailed", "Warning"
    FAILED_INDEXES = "FailedIndexes", "Warning"
    MAX_FAILED_INDEXES_EXCEEDED = "MaxFailedIndexesExceeded", "Warning"
    PARKED = "Parked"
    ON_OWN_DEVICE = "OnOwnDevice"
    ON_SCHEDULE = "OnSchedule"
    LENGTH_UNKNOWN = "LengthUnknown"
    NO_OWN_DEVICE = "NoOwnDevice", "Warning"
    LATE = "Late", "Warning"
