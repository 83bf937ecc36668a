"""Static hosts: a real job over SSH, and slots that pass between the launchers."""

import pytest

from harness.lab import server, until
from harness.launchers import Program
from zuul_requester import read_env

# These differ between any two records.
OWN_KEYS = {"state_time", "created_time"}
# The one intended difference: a slot counts as an instance for its tenant.
RESOURCES = {Program.SLIPWAY: {"cores": 0, "instances": 1, "ram": 0}, Program.NODEPOOL: None}


@pytest.fixture
def host(site):
    """An entry of `nodes` for a new sshd."""
    port = int(server("sshd", "up", site.dir))
    key = (site.dir / "sshd/ed25519.pub").read_text().rsplit(" ", 1)[0]
    yield {
        "name": "127.0.0.1",
        "connection-port": port,
        "labels": ["metal", "big"],
        "host-key": key,
        "max-parallel-jobs": 2,
        "python-path": "/usr/bin/python3",
        "shell-type": "sh",
        "timeout": 60,
    }
    server("sshd", "down", site.dir)


def configure(site, *hosts):
    pool = {"name": site.name, "node-attributes": {"rack": 7}, "nodes": list(hosts)}
    provider = {"name": site.name, "driver": "static", "pools": [pool]}
    site.configure(provider, labels=[{"name": "metal"}, {"name": "big"}])


def free_slots(site, count):
    """Wait until there are `count` free records, and return them by id."""

    def free():
        nodes = site.nodes().items()
        found = {id: it for id, it in nodes if it["state"] == "ready" and not it["allocated_to"]}
        return found if len(found) == count else None

    return until(f"{count} free slots", free)


def test_job_runs_on_a_static_host(site, host, program):
    site.start_zuul()
    with open(read_env(site.dir)["ZUUL_SSH_PUBLIC_KEY"]) as key:
        (site.dir / "sshd/authorized_keys").write_text(key.read())
    configure(site, host)
    with site.launcher(program):
        before = free_slots(site, 2)
        log = site.run_job("metal")
        assert "ran 42 on " in log
        assert log.endswith(": SUCCESS\n")
        assert "Accepted publickey for zuul" in (site.dir / "sshd/server.log").read_text()
        until("a new record of the slot", lambda: free_slots(site, 2).keys() != before.keys())


def test_both_write_the_same_records(site, host):
    # With `host-key`, Slipway gives Zuul only the pinned keys.
    configure(
        site,
        {key: value for key, value in host.items() if key != "host-key"},
        host | {"username": "windows", "connection-type": "winrm"},
        host | {"username": "trusted", "host-key-checking": False},
    )
    written = {}
    for program in Program:
        with site.launcher(program):
            records = free_slots(site, 6)
        for id, record in records.items():
            site.zuul.client.client.delete(f"/nodepool/nodes/{id}", recursive=True)
            # Nodepool lists an RSA key once for each way to sign with it.
            record["host_keys"] = set(record["host_keys"])
            assert record.pop("resources") == RESOURCES[program]
            fields = {key: value for key, value in record.items() if key not in OWN_KEYS}
            written.setdefault(program, {})[record["username"], record["slot"]] = fields
    assert written[Program.SLIPWAY] == written[Program.NODEPOOL]


@pytest.mark.parametrize("first", Program)
def test_one_takes_over_the_slots_of_the_other(site, host, first):
    (second,) = set(Program) - {first}
    configure(site, host)
    with site.launcher(first):
        inherited = site.take("metal")
        (free,) = free_slots(site, 1)

    with site.launcher(second):
        own = site.take("big")
        assert own.nodes[0].id == free
        assert site.nodes().keys() == {inherited.nodes[0].id, free}

        site.zuul.release(inherited)
        site.zuul.release(own)
        assert sorted(record["slot"] for record in free_slots(site, 2).values()) == [0, 1]
