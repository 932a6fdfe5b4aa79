"""The operator's HTTP endpoints."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from freeride_operator.kube.watches import Watches


@asynccontextmanager
async def serving(watches: Watches, address: str | None, port: int) -> AsyncIterator[None]:
    def verdict(good: bool, problem: str) -> web.Response:
        return web.Response(text="ok\n") if good else web.Response(status=503, text=f"{problem}\n")

    async def health(_: web.Request) -> web.Response:
        return verdict(not watches.stuck, "a watch has stopped bringing changes")

    async def readiness(_: web.Request) -> web.Response:
        return verdict(watches.synced, "the cluster has not been read yet; the log says why")

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def hang_up(_: web.Request, response: web.StreamResponse) -> None:
        # As it stops, kopf waits for every task that it does not know, an idle connection's included.
        response.force_close()
        response.headers["Connection"] = "close"

    application = web.Application()
    application.on_response_prepare.append(hang_up)
    application.add_routes(
        [web.get("/healthz", health), web.get("/readyz", readiness), web.get("/metrics", metrics)]
    )
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, address, port).start()
        yield
    finally:
        await runner.cleanup()
