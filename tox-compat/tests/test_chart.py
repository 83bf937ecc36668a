"""The Helm chart is valid, and grants what the drivers are tested with and no more."""

import itertools
import json
import subprocess
import tomllib

import pytest
import yaml

from harness.lab import ROOT, output, server

CHART = ROOT / "config/helm/slipway"
EXAMPLE = ROOT / "config/kubernetes.yaml"
TOLERATION = {"key": "ci-only", "operator": "Exists"}
RIGHTS = {
    "kubernetes": {"enabled": True, "namespaceLabels": True},
    "openshift": {"enabled": True},
    "openshiftpods": {"namespaces": ["default"]},
}
EVERYTHING = {
    "rbac": RIGHTS,
    "credentialsSecret": "credentials",
    "env": [{"name": "STATSD_HOST", "value": "statsd"}],
    "extraArgs": ["-s", "/credentials/secure.conf"],
    "imagePullSecrets": [{"name": "registry"}],
    "tolerations": [TOLERATION],
    "replicas": 2,
    "extraVolumes": [{"name": "plugins", "emptyDir": {}}],
    "extraVolumeMounts": [{"name": "plugins", "mountPath": "/plugins"}],
}
CLAIM = {"history": {"size": "3Gi", "storageClass": "fast"}, "dashboard": {"enabled": True}}


@pytest.fixture(scope="module")
def helm(lab):
    program = f"{server('helm', 'install').strip()}/helm"

    def run(command, values, *options):
        given = f"--set-json={json.dumps(values)}", f"--set-file=config={EXAMPLE}"
        return output(
            program, command, CHART, f"--kubeconfig={lab.env['KUBECONFIG']}", *given, *options
        )

    return run


def by_kind(manifests):
    return {each["kind"]: each for each in yaml.safe_load_all(manifests) if each}


def grants(manifests):
    """Each single thing that the roles allow, and whether in one namespace or in all."""
    return {
        (role["kind"], *grant)
        for role in yaml.safe_load_all(manifests)
        for rule in (role or {}).get("rules", [])
        for grant in itertools.product(rule["apiGroups"], rule["resources"], rule["verbs"])
    }


@pytest.mark.parametrize("values", [{}, EVERYTHING, CLAIM], ids=["defaults", "everything", "claim"])
def test_chart_is_accepted_in_a_restricted_namespace(helm, site, values):
    helm("lint", values, "--strict")
    manifests = site.dir / "chart.yaml"
    manifests.write_text(helm("template", values, f"--namespace={site.name}"))

    site.lab.kubectl("create", "namespace", site.name)
    site.lab.kubectl("label", "namespace", site.name, "pod-security.kubernetes.io/warn=restricted")
    strictly = "--dry-run=server", "--validate=strict", "--warnings-as-errors"
    assert "deployment.apps/" in site.lab.kubectl("create", *strictly, f"--filename={manifests}")


@pytest.mark.parametrize("driver", RIGHTS)
def test_chart_grants_what_the_driver_is_tested_with(helm, driver):
    manifests = helm("template", {"rbac": {driver: RIGHTS[driver]}})
    assert grants(manifests) == grants((ROOT / f"config/rbac/{driver}.yaml").read_text()) != set()

    objects = by_kind(manifests)
    account = objects["ServiceAccount"]["metadata"]
    binding = objects.get("RoleBinding") or objects["ClusterRoleBinding"]
    assert binding["roleRef"]["name"] == objects[binding["roleRef"]["kind"]]["metadata"]["name"]
    assert binding["subjects"] == [
        {"kind": "ServiceAccount", "name": account["name"], "namespace": account["namespace"]}
    ]


def test_chart_grants_nothing_unasked(helm):
    assert not grants(helm("template", {}))
    for rbac, withheld in [
        ({"kubernetes": {"enabled": True}}, "deployments"),
        ({"openshiftpods": {"namespaces": ["ci"], "scopedCredentials": False}}, "secrets"),
    ]:
        resources = {resource for _, _, resource, _ in grants(helm("template", {"rbac": rbac}))}
        assert "pods" in resources
        assert withheld not in resources


def test_chart_wires_its_parts_together(helm):
    objects = by_kind(helm("template", {**EVERYTHING, "serviceMonitor": {"enabled": True}}))
    pod = objects["Deployment"]["spec"]["template"]
    (container,) = pod["spec"]["containers"]
    service, monitor = objects["Service"], objects["ServiceMonitor"]["spec"]
    cargo = tomllib.loads((ROOT / "Cargo.toml").read_text())

    assert objects["ConfigMap"]["data"] == {"nodepool.yaml": EXAMPLE.read_text()}
    assert not any("subPath" in mount for mount in container["volumeMounts"])
    assert container["image"] == f"slipway:{cargo['workspace']['package']['version']}"
    assert pod["spec"]["tolerations"] == [TOLERATION]
    assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    budget = objects["PodDisruptionBudget"]["spec"]
    assert budget["selector"] == objects["Deployment"]["spec"]["selector"]
    assert "PodDisruptionBudget" not in by_kind(helm("template", {}))
    assert container["volumeMounts"][-1]["name"] == pod["spec"]["volumes"][-1]["name"] == "plugins"
    assert monitor["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]


def test_chart_without_a_configuration_says_so():
    helm = f"{server('helm', 'install').strip()}/helm"
    done = subprocess.run([helm, "template", CHART], capture_output=True, text=True)
    assert done.returncode == 1
    assert "--set-file config=nodepool.yaml" in done.stderr


def test_chart_ships_the_rules_and_the_dashboard(helm):
    enabled = {"enabled": True}
    objects = by_kind(helm("template", {"prometheusRule": enabled, "dashboard": enabled}))
    shipped = ROOT / "config/monitoring"
    assert objects["PrometheusRule"]["spec"] == yaml.safe_load(
        (shipped / "alerts.yaml").read_text()
    )
    assert objects["ConfigMap"]["data"] == {
        "slipway.json": (shipped / "dashboard.json").read_text()
    }
    assert objects["ConfigMap"]["metadata"]["labels"]["grafana_dashboard"] == "1"


def test_chart_grants_the_rights_of_one_usage_source(helm):
    roles = (ROOT / "config/rbac/usage.yaml").read_text().split("\n---\n")
    for source, role in zip(["metrics-api", "kubelet"], roles, strict=True):
        assert grants(helm("template", {"rbac": {"usageSource": source}})) == grants(role) != set()


def test_chart_keeps_the_history_on_a_claim_that_one_pod_has(helm):
    objects = by_kind(helm("template", {"history": {"size": "3Gi"}}))
    deployment, claim = objects["Deployment"]["spec"], objects["PersistentVolumeClaim"]["metadata"]
    volume = {"name": "history", "persistentVolumeClaim": {"claimName": claim["name"]}}
    assert volume in deployment["template"]["spec"]["volumes"]
    assert deployment["strategy"] == {"type": "Recreate"}
    with pytest.raises(RuntimeError):
        helm("template", {"history": {"size": "3Gi"}, "replicas": 2})
