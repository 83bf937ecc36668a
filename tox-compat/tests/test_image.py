"""The chart runs the image on the lab's kubelet, with the pod's own account."""

import json
from urllib.parse import urlsplit

import pytest
import yaml

from harness.lab import ROOT, output, server, until
from harness.launchers import Program
from harness.site import POD

# The lab's node, which relays the exposed ports to the host.
GATEWAY = "10.244.0.1"
SETTINGS = "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {made: here}}"


def values_for(site, api_port):
    provider = site.provider([{**POD, "manifests": ["settings.yaml"]}])
    del provider["context"]
    site.configure(provider)
    config = yaml.safe_load(site.config.read_text())
    config["zookeeper-servers"][0]["host"] = GATEWAY
    config["zookeeper-tls"] = {name: f"/tls/{name}" for name in config["zookeeper-tls"]}
    del config["webapp"]
    rule = {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create", "get"]}
    return {
        "image": {"repository": "localhost/slipway"},
        "config": yaml.safe_dump(config),
        "manifests": {"settings.yaml": SETTINGS},
        "rbac": {"kubernetes": {"enabled": True, "manifestRules": [rule]}},
        # The lab has no kube-proxy to serve the API server's Service.
        "env": [
            {"name": "KUBERNETES_SERVICE_HOST", "value": GATEWAY},
            {"name": "KUBERNETES_SERVICE_PORT", "value": str(api_port)},
        ],
    }


def test_chart_runs_the_image_and_launches_a_pod(site, tmp_path, monkeypatch, request):
    lab, namespace = site.lab, f"--namespace={site.name}"
    if not lab.has_kubelet:
        pytest.skip("an image needs a real kubelet, which needs root")
    monkeypatch.setenv("SLIPWAY", str(Program.SLIPWAY.cli))
    archive = output(ROOT / "dev", "image", tmp_path).splitlines()[-1]
    server("kubernetes", "load", lab.dir, archive)
    (cluster,) = json.loads(lab.kubectl("config", "view", "-o", "json"))["clusters"]
    api_port = urlsplit(cluster["cluster"]["server"]).port
    for port in api_port, lab.env["ZK_PORT"]:
        server("kubernetes", "expose", lab.dir, str(port))

    lab.kubectl("create", "namespace", site.name)
    lab.kubectl("label", "namespace", site.name, "pod-security.kubernetes.io/enforce=restricted")
    files = [
        f"--from-file={name}={lab.env[f'ZK_{name.upper()}']}" for name in ("ca", "cert", "key")
    ]
    lab.kubectl(namespace, "create", "secret", "generic", "slipway-zookeeper-tls", *files)
    helm = f"{server('helm', 'install').strip()}/helm", f"--kubeconfig={lab.env['KUBECONFIG']}"
    values = f"--set-json={json.dumps(values_for(site, api_port))}"
    output(*helm, namespace, "install", "slipway", ROOT / "config/helm/slipway", values)
    request.addfinalizer(lambda: output(*helm, namespace, "uninstall", "slipway"))
    request.addfinalizer(lambda: print(lab.kubectl(namespace, "logs", "deployment/slipway")))

    def is_ready():
        (deployment,) = lab.objects("deployments", namespace)
        return deployment["status"].get("readyReplicas")

    until("the probes to pass", is_ready)
    (node,) = site.take("pod").nodes
    made = lab.objects("configmaps", f"--namespace={site.name}-{node.id}")
    assert {"made": "here"} in [each["data"] for each in made]
    reloaded = lab.kubectl(
        namespace, "exec", "deployment/slipway", "--", "nodepool", "reload", "--pid=1"
    )
    assert reloaded.startswith("The file on disk has been in force since")
    usage = namespace, "exec", "deployment/slipway", "--", "slipway", "usage", "--json"
    until("the job in the history", lambda: json.loads(lab.kubectl(*usage))["rows"])
