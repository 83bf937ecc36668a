"""An unmodified Zuul runs jobs on the launcher's nodes."""

import re
from pathlib import Path

from harness.lab import until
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


def test_job_runs_on_a_plain_pod(site_with_zuul, program):
    site = site_with_zuul
    site.configure(site.provider([POD]))
    with site.launcher(program):
        log = site.run_job("pod")
        assert "ran 42 on pod " in log
        assert log.endswith(": SUCCESS\n")
        site.await_empty()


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
