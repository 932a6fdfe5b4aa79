"""Stands for the kubelet plugin of NVIDIA's DRA driver. The test publishes its ResourceSlice.

A claim is given the GPUs that the node's /run/nvidia/claimed names. Field numbers are those of
`pluginregistration/v1` and `dra/v1`.
"""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from freeride_sidecar.cluster.kubelet import wire

NAME = "gpu.nvidia.com"
CLAIMED = Path("/proc/1/root/run/nvidia/claimed")
Info = wire.message("DraInfo", type=(1, str), name=(2, str), versions=(4, [str]))
Claim = wire.message("DraClaim", uid=(2, str))
Request = wire.message("DraRequest", claims=(1, [Claim]))
Device = wire.message("DraDevice", pool=(2, str), name=(3, str), cdi_devices=(4, [str]))
Result = wire.message("DraResult", devices=(1, [Device]))
Entry = wire.message("DraEntry", uid=(1, str), result=(2, Result))
Response = wire.message("DraResponse", claims=(1, [Entry]))


def answer(request, names):
    def device(claim, name):
        cdi = f"k8s.gpu.nvidia.com/claim={claim.uid}-{name}"
        return {"pool": os.environ["NODE_NAME"], "name": name, "cdi_devices": [cdi]}

    return Response(
        claims=[
            {"uid": claim.uid, "result": {"devices": [device(claim, name) for name in names]}}
            for claim in Request.FromString(request).claims
        ]
    )


def service(name, **methods):
    handlers = {
        method: grpc.unary_unary_rpc_method_handler(
            lambda request, _, reply=reply: reply(request), response_serializer=wire.serialize
        )
        for method, reply in methods.items()
    }
    return grpc.method_handlers_generic_handler(name, handlers)


@contextlib.contextmanager
def driver():
    info = Info(type="DRAPlugin", name=NAME, versions=["v1.DRAPlugin"])
    handlers = [
        service(
            "pluginregistration.Registration",
            GetInfo=lambda _: info,
            NotifyRegistrationStatus=lambda _: wire.Empty(),
        ),
        service(
            "k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin",
            NodePrepareResources=lambda each: answer(each, CLAIMED.read_text().split()),
            NodeUnprepareResources=lambda each: answer(each, ()),
        ),
    ]
    server = grpc.server(ThreadPoolExecutor(4), handlers=handlers)
    server.add_insecure_port(f"unix:///host/plugins-registry/{NAME}-reg.sock")
    server.start()
    try:
        yield
    finally:
        server.stop(None).wait()
