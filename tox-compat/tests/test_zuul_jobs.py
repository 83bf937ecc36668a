"""An unmodified Zuul runs jobs on the launcher's nodes."""

from pathlib import Path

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
