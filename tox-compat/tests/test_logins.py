"""Kubeconfigs as sites have them, through Slipway and through Nodepool's own client."""

import base64
import json
import ssl
from contextlib import closing

import pytest

from harness.cluster import Cluster
from harness.gateway import Gateway
from harness.logins import attempts, front, make_certificates
from harness.site import NAMESPACE

LOG_IN = """
from kubernetes import client, config
client.CoreV1Api(config.new_client_from_config()).list_namespace(limit=1)
"""
KUBECONFIG = """\
apiVersion: v1
kind: Config
current-context: lab
contexts:
- name: lab
  context: {cluster: lab, user: lab}
clusters:
- name: lab
  cluster:
    server: URL
    certificate-authority: ca.pem
users:
- name: lab
  user:
    token: TOKEN
"""
CA, TOKEN = "certificate-authority: ca.pem", "token: TOKEN"
CLIENT = f"{TOKEN}\n    client-certificate: client.pem\n    client-key: client.key"
EXEC = "exec: {apiVersion: client.authentication.k8s.io/v1beta1, command: /bin/cat, args: [plugin]}"
BOTH, NEITHER, ONLY_SLIPWAY = (True, True), (False, False), (True, False)

# The front's certificate, what is replaced in the file and by what, and who logs in.
SHAPES = {
    "plain": ("server", "", "", BOTH),
    "crlf": ("server", "\n", "\r\n", BOTH),
    "byte order mark": ("server", "apiVersion: v1", "\ufeffapiVersion: v1", BOTH),
    "wrapped base64": ("server", CA, "certificate-authority-data: |\n      WRAPPED", BOTH),
    "a repeated key": ("server", TOKEN, f"token: old\n    {TOKEN}", BOTH),
    "a numeric name": ("server", "cluster: lab,", "cluster: lab, namespace: 2204,", BOTH),
    "a broken stranger": ("server", "users:", "users:\n- {name: old, user: {exec: 7}}", BOTH),
    "a slash at the end": ("server", "URL", "URL/", BOTH),
    "a token file": ("server", TOKEN, "tokenFile: token", BOTH),
    "a token file with a newline": ("server", TOKEN, "tokenFile: token-line", ONLY_SLIPWAY),
    "a token with a newline": ("server", TOKEN, "token: |\n      TOKEN", ONLY_SLIPWAY),
    "a token of two lines": ("server", TOKEN, "token: |\n      TOKEN\n      more", NEITHER),
    "a plugin": ("server", TOKEN, EXEC, BOTH),
    "a v1 client certificate": ("server+client", TOKEN, CLIENT, BOTH),
    "no client certificate": ("server+client", "", "", NEITHER),
    "its own CA": ("own", "ca.pem", "own.pem", BOTH),
    "another's CA": ("own", "ca.pem", "other.pem", NEITHER),
    "its own CA by another name": ("own", f"URL\n    {CA}", f"NAME\n    {CA[:-6]}own.pem", NEITHER),
    "no CA": ("server", CA, "", NEITHER),
    "a v1 server, unverified": ("client", CA, "insecure-skip-tls-verify: true", BOTH),
    "a v1 server": ("client", "", "", NEITHER),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_kubeconfig(site, shape):
    certificate, old, new, expected = SHAPES[shape]
    make_certificates(site.dir)
    admin = Cluster(site.lab.dir).kubeconfig
    token = admin["users"][0]["user"]["token"]
    credential = {"apiVersion": "client.authentication.k8s.io/v1beta1", "kind": "ExecCredential"}
    (site.dir / "plugin").write_text(json.dumps(credential | {"status": {"token": token}}))
    (site.dir / "token").write_text(token)
    (site.dir / "token-line").write_text(f"{token}\n")
    wrapped = (
        base64.encodebytes((site.dir / "ca.pem").read_bytes()).decode().replace("\n", "\n      ")
    )
    behind = ssl.create_default_context(cafile=site.lab.dir / "kubernetes/ca.pem")
    own = front(site.dir, certificate.split("+")[0], "+" in certificate)
    site.configure(site.provider([NAMESPACE]))

    with closing(Gateway(admin["clusters"][0]["cluster"]["server"], behind, own)) as gateway:
        text = KUBECONFIG.replace(old, new).replace("TOKEN", token).replace("URL", gateway.url)
        text = text.replace("NAME", gateway.url.replace("127.0.0.1", "localhost"))
        (site.dir / "kubeconfig").write_bytes(text.replace("WRAPPED", wrapped).encode())
        *outcome, said = attempts(site, LOG_IN, {"KUBECONFIG": str(site.dir / "kubeconfig")})
    assert tuple(outcome) == expected, said
    assert "panicked" not in said
