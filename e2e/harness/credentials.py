"""The keys, certificates and kubeconfigs of the cluster in namespaces."""

import json

from e2e.harness.box import API, NODES
from e2e.harness.host import STATE, run

PKI = STATE / "pki"


def write_credentials():
    PKI.mkdir(mode=0o700)

    def key(name):
        run("openssl", "ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", f"{PKI}/{name}.key")

    def certificate(name, subject, *options):
        key(name)
        request = [
            "openssl",
            "req",
            "-new",
            "-x509",
            "-days",
            "30",
            "-key",
            f"{name}.key",
            "-out",
            f"{name}.crt",
        ]
        run(*request, "-subj", subject, *options, cwd=PKI)

    key("tokens")
    certificate("ca", "/CN=e2e", "-addext", "keyUsage=critical,keyCertSign")
    signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    names = f"subjectAltName=IP:{API},IP:10.96.0.1,DNS:kubernetes.default.svc"
    certificate("server", "/CN=apiserver", *signed, "-addext", names)
    users = {node: f"/O=system:nodes/CN=system:node:{node}" for node in NODES}
    for user, subject in (users | {"admin": "/O=system:masters/CN=admin"}).items():
        certificate(user, subject, *signed)
        cluster = {"server": f"https://{API}:6443", "certificate-authority": "ca.crt"}
        identity = {"client-certificate": f"{user}.crt", "client-key": f"{user}.key"}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "e2e",
            "contexts": [{"name": "e2e", "context": {"cluster": "e2e", "user": user}}],
            "clusters": [{"name": "e2e", "cluster": cluster}],
            "users": [{"name": user, "user": identity}],
        }
        (PKI / f"{user}.conf").write_text(json.dumps(config))
