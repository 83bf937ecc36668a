"""Slots on backing nodes: real jobs, and backing nodes that pass between the launchers."""

import json
import re
import subprocess

import pytest
import yaml

from harness import metastatic
from harness.lab import TIMEOUT_SECONDS, server, until
from harness.launchers import Program
from zuul_requester import read_env

# These differ between any two records.
OWN_KEYS = {"state_time", "created_time", "launcher", "allocated_to"}


@pytest.fixture
def rack(site):
    """A provider with one host, which has two slots of its own."""
    port = int(server("sshd", "up", site.dir))
    host = {"name": "127.0.0.1", "connection-port": port, "labels": "metal", "timeout": 60}
    host |= {"max-parallel-jobs": 2, "python-path": "/usr/bin/python3", "shell-type": "sh"}
    pool = {"name": site.name, "node-attributes": {"rack": 7}, "nodes": [host]}
    yield {"name": site.name, "driver": "static", "pools": [pool]}
    server("sshd", "down", site.dir)


def configure(site, rack, slots):
    meta = metastatic.provider("slot", "metal", {"max-parallel-jobs": slots, "grace-time": 0})
    site.configure(rack, meta, labels=[{"name": "metal"}, {"name": "slot"}])


def take(site):
    lease = site.zuul.accept(site.zuul.wait(site.zuul.submit(["slot"]), TIMEOUT_SECONDS))
    record = site.zuul.node_record(lease.nodes[0].id)
    site.zuul.use(lease)
    return lease, record


def without_ids(record):
    kept = {k: v for k, v in record.items() if k not in OWN_KEYS and not k.startswith("slipway_")}
    # Nodepool's scan of the static host lists an RSA key more than once.
    kept["host_keys"] = sorted(set(kept["host_keys"]))
    return json.loads(re.sub(r'"\d{10}"', '"ID"', json.dumps(kept)))


def test_zuul_runs_two_jobs_at_once_on_one_backing_node(site, rack, monkeypatch):
    site.start_zuul()
    with open(read_env(site.dir)["ZUUL_SSH_PUBLIC_KEY"]) as key:
        (site.dir / "sshd/authorized_keys").write_text(key.read())
    # Each job ends only once it has seen the other.
    folder = "/tmp/{{ zuul.buildset }}"
    meet = (
        f"mkdir -p {folder}; touch {folder}/{{{{ zuul.job }}}}; timeout 120 sh -c"
        f" 'until test -e {folder}/twin -a -e {folder}/lab-job; do sleep 0.1; done'"
    )
    playbook = site.dir / "meet.yaml"
    plays = [{"hosts": "all", "gather_facts": False, "tasks": [{"raw": meet}]}]
    playbook.write_text(yaml.safe_dump(plays))
    monkeypatch.setenv("ZUUL_TWIN_JOB", "1")
    configure(site, rack, slots=2)
    with site.launcher(Program.SLIPWAY) as launcher:
        assert site.run_job("slot", playbook).endswith(": SUCCESS\n")
        until("its release", lambda: "Gave the backing node back" in launcher.log.read_text())
    slots = re.findall(r"It is slot (\d) of backing node (\d+)", launcher.log.read_text())
    assert sorted(slots) == [("0", slots[0][1]), ("1", slots[0][1])]


def test_each_takes_over_the_others_backing_node_with_its_jobs(site, rack):
    configure(site, rack, slots=3)
    slots, leases = {}, {}
    for first, second in [(Program.NODEPOOL, Program.SLIPWAY), (Program.SLIPWAY, Program.NODEPOOL)]:
        with site.launcher(first):
            running, record = take(site)
        backing = record["driver_data"]["backing_node"]
        slots[first] = without_ids(record)
        leases[first] = json.loads(site.zuul.node_record(backing)["user_data"]) | {"launched": 0}

        with site.launcher(second):
            added, record = take(site)
            assert (record["driver_data"]["backing_node"], record["slot"]) == (backing, 1)
            assert site.zuul.node_record(running.nodes[0].id)["state"] == "in-use"
            for lease in running, added:
                site.zuul.release(lease)
            # Nodepool looks for empty backing nodes only once a minute.
            if second is Program.SLIPWAY:
                until("the backing node to go", lambda id=backing: id not in site.nodes())
    assert slots[Program.SLIPWAY] == slots[Program.NODEPOOL]
    assert leases[Program.SLIPWAY] == leases[Program.NODEPOOL] | {"tenant": "lab"}


def test_nodepools_own_files_load(tmp_path):
    (tests,) = Program.NODEPOOL.cli.parents[1].glob("lib/*/site-packages/nodepool/tests/fixtures")
    refused = {}
    for file in tests.glob("**/metastatic*.yaml"):
        text = file.read_text().replace("{zookeeper_port}", "2281")
        (tmp_path / file.name).write_text(re.sub(r"\{([a-z_]+)\}", r"/\1", text))
        command = [Program.SLIPWAY.cli, "-c", tmp_path / file.name, "config-validate"]
        refused[file.stem] = subprocess.run(command).returncode != 0
    assert refused == {"metastatic": False, "metastatic_ok": False, "metastatic_error": True}
