"""Stands for kube-proxy on a machine without iptables: forwards each Service's TCP ports to an endpoint."""

import asyncio
import contextlib
import functools
import json

_SERVICE = r"{.metadata.namespace} {.metadata.name} {.spec.clusterIP} {.spec.ports}{'\n'}"


async def _kubectl(*arguments):
    return await asyncio.create_subprocess_exec("kubectl", *arguments, stdout=asyncio.subprocess.PIPE)


async def _ready_endpoints(namespace, service, port_name):
    selector = f"--selector=kubernetes.io/service-name={service}"
    listing, _ = await (
        await _kubectl("get", "endpointslices", "-n", namespace, selector, "-o=json")
    ).communicate()
    return [
        (endpoint["addresses"][0], port["port"])
        for each in json.loads(listing)["items"]
        for port in each["ports"] or ()
        for endpoint in each["endpoints"] or ()
        if port["name"] == port_name and endpoint["conditions"]["ready"]
    ]


async def _copy(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(ConnectionError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()


async def _forward(namespace, service, port_name, from_client, to_client):
    with contextlib.closing(to_client):
        if endpoints := await _ready_endpoints(namespace, service, port_name):
            from_server, to_server = await asyncio.open_connection(*endpoints[0])
            await asyncio.gather(_copy(from_client, to_server), _copy(from_server, to_client))


async def main():
    listeners = {}
    watch = await _kubectl("get", "services", "--all-namespaces", "--watch", f"-o=jsonpath={_SERVICE}")
    async for line in watch.stdout:
        namespace, service, address, ports = line.decode().split(" ", 3)
        for port in json.loads(ports) if address not in ("", "None") else ():
            if earlier := listeners.get((address, port["port"])):
                earlier.close()
            forward = functools.partial(_forward, namespace, service, port.get("name", ""))
            listeners[address, port["port"]] = await asyncio.start_server(forward, address, port["port"])


asyncio.run(main())
