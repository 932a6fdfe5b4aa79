"""A mutating webhook that puts a container of its own first in every pod, as a service mesh may.

It serves once a test has written its key and certificate to /tmp/tls.pem.
"""

import base64
import json
import ssl
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

CREDENTIALS = Path("/tmp/tls.pem")


class Injector(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["request"]
        theirs = request["object"]["spec"]["containers"][0]
        proxy = {key: theirs[key] for key in ("image", "securityContext")}
        proxy |= {"name": "proxy", "command": ["sh", "-c", "trap 'exit 143' TERM; sleep infinity & wait"]}
        patch = json.dumps([{"op": "add", "path": "/spec/containers/0", "value": proxy}])
        response = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch"}
        response["patch"] = base64.b64encode(patch.encode()).decode()
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        body = json.dumps(review).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


while not CREDENTIALS.exists():
    time.sleep(0.1)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(CREDENTIALS)
server = ThreadingHTTPServer(("", 8443), Injector)
server.socket = tls.wrap_socket(server.socket, server_side=True)
server.serve_forever()
