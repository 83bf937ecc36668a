"""An unmodified Zuul runs jobs on the launcher's nodes."""

import json
import re
from pathlib import Path

import pytest
import yaml

from harness.lab import ROOT, output, until
from harness.launchers import Program
from harness.site import IMAGE, POD


def container(name, script):
    return {
        "name": name,
        "image": IMAGE,
        "command": ["sh", "-c", script],
        "env": [{"name": "ROLE", "value": name}],
        "volumeMounts": [{"name": "shared", "mountPath": "/shared"}],
    }


# The sidecar's name sorts first, so only the order of the list can select the other.
SIDECAR_POD = {
    "name": "with-sidecar",
    "type": "pod",
    "spec": {
        "terminationGracePeriodSeconds": 1,
        "volumes": [{"name": "shared", "emptyDir": {}}],
        "containers": [
            container("worker", "sleep 3600"),
            container("assistant", "echo $ROLE >/shared/role; sleep 3600"),
        ],
    },
}


def assert_one_job_in_usage(site, state):
    usage = Program.SLIPWAY.cli, "-c", site.config, "usage", "--by=tenant,project,job", "--json"
    (row,) = json.loads(output("env", f"XDG_STATE_HOME={state}", *usage))["rows"]
    assert (row["tenant"], row["project"], row["nodes"]) == ("lab", "lab/job", 1)
    assert row["job"] and row["node_hours"] > 0 and row["wait_median_seconds"] > 0


def test_job_runs_on_a_plain_pod(site_with_zuul, program, tmp_path):
    site = site_with_zuul
    site.configure(site.provider([POD]))
    with site.launcher(program, XDG_STATE_HOME=str(tmp_path)):
        log = site.run_job("pod")
        assert "ran 42 on pod " in log
        assert log.endswith(": SUCCESS\n")
        site.await_empty()
    if program is Program.SLIPWAY:
        assert_one_job_in_usage(site, tmp_path)


def test_job_on_nodepools_pod_appears_in_usage_with_its_project(
    site_with_zuul, tmp_path, monkeypatch
):
    site = site_with_zuul
    site.configure(site.provider([POD]))
    with site.launcher(Program.NODEPOOL):
        # Slipway only watches: its file has no provider.
        monkeypatch.setattr(site, "config", tmp_path / "watcher.yaml")
        site.configure()
        watcher = site.start(Program.SLIPWAY, XDG_STATE_HOME=str(tmp_path))
        until("the recording", lambda: "Recording the history" in watcher.log.read_text())
        site.run_job("pod")
        watcher.stop()
        site.await_empty()
    assert_one_job_in_usage(site, tmp_path)


def test_job_reaches_the_first_container_of_a_sidecar_pod(site_with_zuul, program):
    site = site_with_zuul
    site.configure(site.provider([SIDECAR_POD]))
    with site.launcher(program):
        log = site.run_job("with-sidecar", Path(__file__).with_name("sidecar-playbook.yaml"))
        assert "this is worker, beside assistant" in log
        assert log.endswith(": SUCCESS\n")
        site.await_empty()


def test_job_runs_on_an_openshift_pod(site_with_zuul):
    site = site_with_zuul
    site.configure(site.provider([POD], driver="openshift"))
    with site.launcher(Program.SLIPWAY):
        log = site.run_job("pod")
        assert "ran 42 on pod " in log
        assert log.endswith(": SUCCESS\n")
        site.await_empty()


def test_job_runs_on_two_openshiftpods_pods_with_a_scoped_token_for_each(site_with_zuul):
    site = site_with_zuul
    site.lab.kubectl("create", "namespace", site.name)
    provider = site.provider([POD], driver="openshiftpods")
    site.configure({**provider, "job-credentials": "scoped"})
    with site.launcher(Program.SLIPWAY):
        log = site.run_job("pod,pod")
        pods = set(re.findall(r"ran 42 on (pod-\d+) ", log))
        assert len(pods) == 2
        assert all(f"{site.name}:{pod}/" in log for pod in pods), "a context for each pod"
        assert log.endswith(": SUCCESS\n")
        kinds = "pods,roles,rolebindings,secrets"
        until("the pods' objects to go", lambda: not site.lab.objects("-n", site.name, kinds))
        site.await_empty()


@pytest.fixture
def storage_class(site_with_zuul):
    """The lab has no provisioner, so the class has one volume, made by hand."""
    site = site_with_zuul
    spec = {
        "storageClassName": site.name,
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "hostPath": {"path": f"/var/lib/volumes/{site.name}", "type": "DirectoryOrCreate"},
    }
    volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": site.name}}
    file = site.dir / "volume.yaml"
    file.write_text(yaml.safe_dump({**volume, "spec": spec}))
    site.lab.kubectl("create", "-f", str(file))
    yield site.name
    site.lab.kubectl("delete", "--wait=false", "-f", str(file))


def test_job_sees_what_the_example_environment_prepared(site_with_zuul, storage_class):
    site = site_with_zuul
    example = ROOT / "config/environment"
    config = yaml.safe_load((example / "nodepool.yaml").read_text())
    [label] = config["providers"][0]["pools"][0]["labels"]
    label.update(image=IMAGE, manifests=[str(example / file) for file in label["manifests"]])
    label["vars"].update(image=IMAGE, storage_class=storage_class)
    site.configure(site.provider([label]))
    with site.launcher(Program.SLIPWAY):
        log = site.run_job("integration", Path(__file__).with_name("environment-playbook.yaml"))
        assert re.search(rf"prepared for \S+, with http://database\.{site.name}-\d+:8080", log)
        assert log.endswith(": SUCCESS\n")
        site.await_empty()
