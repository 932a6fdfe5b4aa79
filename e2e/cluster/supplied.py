"""Trainers that have no SDK but the one that their node supplies."""

from e2e.cluster.manifests import main_container

_SEES = """
import freeride, os, sitecustomize
print(freeride.__file__, sitecustomize.__file__, os.environ["PYTHONPATH"], os.environ["LD_PRELOAD"])
print("libanl" in open("/proc/self/maps").read())
"""


def without_sdk(job, target):
    """Gives a job the image of e2e/image/trainer.Dockerfile, whose variables then hold."""
    main_container(job).pop("env", None)
    main_container(job)["image"] = f"{target.registry}/trainer-without-sdk:{target.tag}"
    return job


def assert_is_supplied(kube, pod):
    """The SDK is the node's, and all else the image's own."""
    sdk, *own = kube("exec", pod, "--", "python", "-c", _SEES).split()
    assert sdk == "/.freeride/freeride/__init__.py"
    assert own == ["/app/sitecustomize.py", "/app:/packages", "libanl.so.1", "True"]
