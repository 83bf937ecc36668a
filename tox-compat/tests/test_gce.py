"""Both launchers make the same instances and records, and each deletes the other's."""

import json
import re
import subprocess

import pytest
import yaml

from harness import gce
from harness.lab import TIMEOUT_SECONDS, server, until
from harness.launchers import Program

# Nodepool reads one page of instances, and the stand-in's pages hold two.
LABELS = [
    {"name": "plain", "cloud-image": "family", "instance-type": "f1-micro"},
    {
        "name": "large",
        "cloud-image": "fixed",
        "instance-type": "n2-standard-2",
        "volume-type": "pd-ssd",
        "volume-size": 40,
    },
]
OWN_KEYS = {"state_time", "created_time", "launcher", "allocated_to"}


@pytest.fixture
def ssh_port(site):
    yield int(server("sshd", "up", site.dir, "ed25519"))
    server("sshd", "down", site.dir)


def shared(fields):
    """Without what differs from node to node, and without Slipway's stamp."""
    return {k: v for k, v in fields.items() if k not in OWN_KEYS and not k.startswith("slipway_")}


def launch_all(site):
    zuul = site.zuul
    requests = [zuul.submit([label["name"]]) for label in LABELS]
    leases = [zuul.accept(zuul.wait(request, TIMEOUT_SECONDS)) for request in requests]
    calls = gce.account(site.lab, site.name)["calls"]
    inserts = {call["body"]["name"]: call["body"] for call in calls if call["method"] == "POST"}
    facts = {}
    for label, lease in zip(LABELS, leases, strict=True):
        id = lease.nodes[0].id
        record = zuul.node_record(id)
        body = inserts[record["external_id"]]
        body["metadata"] = shared({it["key"]: it["value"] for it in body["metadata"]["items"]})
        text = json.dumps({"record": shared(record), "body": body})
        facts[label["name"]] = json.loads(re.sub(rf'{id}(?=")', "ID", text))
        zuul.use(lease)
    return leases, facts


def release_all(site, leases):
    for lease in leases:
        site.zuul.release(lease)
    ids = {lease.nodes[0].id for lease in leases}
    until("the node records to go", lambda: ids.isdisjoint(site.nodes()))


def test_both_launch_the_same_instances_and_delete_those_of_the_other(site, ssh_port):
    site.configure(gce.provider(site.name, LABELS, ssh_port))
    env = gce.variables(site.lab)
    with site.launcher(Program.NODEPOOL, **env):
        of_nodepool, expected = launch_all(site)

    with site.launcher(Program.SLIPWAY, **env):
        of_slipway, found = launch_all(site)
        release_all(site, of_nodepool)
    names = [f"np{lease.nodes[0].id}" for lease in of_slipway]
    left = {tuple(path.split("/")[-2:]) for path in gce.account(site.lab, site.name)["resources"]}
    assert left == {(kind, name) for kind in ("instances", "disks") for name in names}

    with site.launcher(Program.NODEPOOL, **env):
        release_all(site, of_slipway)
    account = gce.account(site.lab, site.name)
    assert account["resources"] == {}
    assert account["violations"] == []
    assert gce.account(site.lab, "debian-cloud")["violations"] == []

    # Slipway also records what a node takes of Google's quotas.
    plain, large = expected["plain"], expected["large"]
    plain["record"]["resources"] |= {"CPUS": 1, "DISKS_TOTAL_GB": 10, "IN_USE_ADDRESSES": 1}
    large["record"]["resources"] |= {"N2_CPUS": 2, "SSD_TOTAL_GB": 40, "IN_USE_ADDRESSES": 1}
    # For an image with a `key`, it has the guest agent tell when the host keys are final.
    plain["body"]["metadata"]["enable-guest-attributes"] = "TRUE"
    assert found == expected
    assert found["plain"]["record"]["host_keys"]


@pytest.mark.parametrize("name", ["gce.yaml", "config_validate/good.yaml"])
def test_nodepools_own_providers_load(tmp_path, name):
    (tests,) = Program.NODEPOOL.cli.parents[1].glob("lib/*/site-packages/nodepool/tests/fixtures")
    config = yaml.safe_load(re.sub(r"%\(\w+\)", "1", (tests / name).read_text()))
    (provider,) = [it for it in config["providers"] if it.get("driver") == "gce"]
    # Nodepool's tests fill in the server and the variables.
    config |= {"providers": [provider], "zookeeper-servers": [{"host": "zk.example.org"}]}
    config.setdefault("zookeeper-tls", {"ca": "/ca", "cert": "/cert", "key": "/key"})
    (tmp_path / "nodepool.yaml").write_text(yaml.safe_dump(config))
    command = [Program.SLIPWAY.cli, "-c", tmp_path / "nodepool.yaml", "config-validate"]
    assert subprocess.run(command).returncode == 0
