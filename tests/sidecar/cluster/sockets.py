from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc


@contextmanager
def serving(path, service, method, reply):
    handler = grpc.unary_unary_rpc_method_handler(lambda request, _: reply(request))
    handlers = [grpc.method_handlers_generic_handler(service, {method: handler})]
    server = grpc.server(ThreadPoolExecutor(2), handlers=handlers)
    server.add_insecure_port(f"unix://{path}")
    server.start()
    try:
        yield path
    finally:
        server.stop(None).wait()
