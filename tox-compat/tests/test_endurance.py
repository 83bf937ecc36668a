"""Faults of real servers and launchers, on a lab of this file's own."""

import json
import shutil
import signal
from contextlib import closing
from itertools import cycle, permutations
from pathlib import Path
from threading import Event
from zlib import adler32

import pytest

from endurance.history import CLOSE_SESSION, EPOCH, FILE_HEADER_BYTES, FRAME, HEADER, committed
from endurance.load import Job, Load
from endurance.relay import Relay
from endurance.servers import Servers
from endurance.site import UNKNOWN_LABEL, Site
from endurance.soak import FEWEST_REQUESTS, LIMITS, Gauge, soak
from harness.lab import until
from harness.znodes import NODES, REQUESTS

STEADY = [
    Job(("common",), seconds=0.5),
    Job(("special",), tenant="small"),
    Job(("common", "special")),
    Job(("common",), tenant="small"),
    Job((UNKNOWN_LABEL,)),
    Job(("common",), seconds=1),
]


@pytest.fixture(scope="module")
def servers():
    with Servers.started(ensemble=True) as servers:
        yield servers


def show_logs(site):
    for launcher in site.launchers:
        lines = launcher.log.read_text().splitlines()
        print(f"---- {launcher.log.name}", *lines[-300:], sep="\n")


@pytest.fixture
def site(servers):
    with closing(Site(servers, **LIMITS)) as site:
        yield site
        show_logs(site)


def is_launching(site):
    return any(node.get("state") == "building" for node in site.records(NODES).values())


class TestUnderSteadyLoad:
    """Each test has a launcher and a load of its own, and ends with a check of all promises."""

    @pytest.fixture
    def cut(self):
        return Event()

    @pytest.fixture
    def site(self, servers, cut):
        servers.zookeeper("start")
        with closing(Site(servers, shared=3, own=4, old=1, small=2)) as site:
            relays = [site.cleanup.enter_context(closing(Relay(it, cut))) for it in servers.ports]
            site.start(ports=[relay.port for relay in relays])
            until("all pools", lambda: len(site.registrations()) == 3)
            yield site
            show_logs(site)

    @pytest.fixture
    def load(self, site):
        load = Load(site, cycle(STEADY), width=8)
        load.carries_on()
        yield load
        load.finish()
        assert load.breaches + site.settle() + site.judge().breaches == []
        assert site.running == site.launchers[:1]

    def test_the_leader_dies(self, servers, load):
        leader = servers.zookeeper("leader")
        servers.zookeeper("stop", leader)
        load.carries_on()
        assert servers.zookeeper("leader") != leader
        servers.zookeeper("start")

    def test_the_quorum_is_lost_for_longer_than_a_session(self, servers, site, load):
        log = site.launchers[0].log
        seen = len(log.read_text())
        servers.zookeeper("stop", *{"1", "2", "3"} - {servers.zookeeper("leader")})
        until("the launcher to give up", lambda: "Cannot connect" in log.read_text()[seen:])
        servers.zookeeper("start")
        load.carries_on()

    def test_the_whole_ensemble_restarts(self, servers, load):
        servers.zookeeper("stop")
        servers.zookeeper("start")
        load.carries_on()

    def test_the_session_expires(self, site, load, cut):
        cut.set()
        until("the session to end", lambda: not site.registrations())
        cut.clear()
        load.carries_on()

    def test_the_launcher_is_frozen_while_another_takes_over(self, site, load):
        frozen = site.launchers[0].process

        def freeze_in_a_launch():
            frozen.send_signal(signal.SIGSTOP)
            return is_launching(site) or frozen.send_signal(signal.SIGCONT)

        until("a launch", freeze_in_a_launch)
        old = site.registrations()
        other = site.start()
        until("the session to end", lambda: old.isdisjoint(site.registrations()))
        load.carries_on()
        frozen.send_signal(signal.SIGCONT)
        until("both launchers' pools", lambda: len(site.registrations()) == 6)
        load.carries_on()
        site.running.remove(other)
        other.stop()
        load.carries_on()

    def test_the_api_server_restarts(self, servers, load):
        servers.restart_api_server()
        load.carries_on()

    def test_the_client_certificate_is_rotated(self, servers, site, load):
        files = [servers.env[f"ZK_ROTATING_{part}"] for part in ("CERT", "KEY")]
        old = [Path(shutil.copy(file, site.dir)) for file in files]
        assert all(servers.admits(port, *old) for port in servers.ports)
        servers.zookeeper("rotate")
        for number in "123":
            servers.zookeeper("stop", number)
            servers.zookeeper("start")
        assert not any(servers.admits(port, *old) for port in servers.ports)
        load.carries_on()

    def test_the_cluster_token_is_rotated(self, servers, site, load):
        home, old = f"/api/v1/namespaces/{site.own}", site.token_file.read_text()
        assert servers.call("GET", f"{home}/pods", token=old)[0] == 200
        site.issue_token("second")
        servers.call("DELETE", f"{home}/serviceaccounts/first")
        until("a refusal", lambda: servers.call("GET", f"{home}/pods", token=old)[0] == 401)
        load.carries_on()


def test_a_burst_is_served_after_a_crash_in_its_middle(site):
    size = 50
    # The limit keeps the burst from being over before the kill.
    first = site.start(**{"rate-limit": 4})
    load = Load(site, [Job(("common",))] * size, width=size)
    until("the first pods", lambda: len(site.servers.pods(site.shared)) > 5)
    site.kill(first)
    successor = site.start()
    load.finish()

    assert load.breaches + site.settle() == []
    assert (load.outcomes, site.records(NODES)) == ({"fulfilled": size}, {})
    judge = site.judge()
    assert judge.breaches == []
    (session_end, locks), *_ = judge.ended
    assert locks > 0, "the kill came after the burst"
    assert max(judge.fulfilled_at.values()) > session_end
    assert "Adopted the request" in successor.log.read_text()


def test_a_short_soak(site):
    verdict = soak(site, FEWEST_REQUESTS, seed=1)
    print(verdict.figures)
    assert verdict.breaches == []


def test_the_checks_catch_a_launcher_that_breaks_each_promise(servers, site):
    with closing(Site(servers, **LIMITS)) as other:
        rogue = other.zookeeper
        rogue.chroot = f"/{site.name}"
        rogue.create("/slipway/v1", makepath=True)

        def write(path, **record):
            (rogue.set if rogue.exists(path) else rogue.create)(path, json.dumps(record).encode())

        load = Load(site, [Job(("common",))], width=1)
        (request,) = until("the request", lambda: site.records(REQUESTS))
        write(f"{REQUESTS}/{request}", state="failed")
        load.finish()
        node = {"state": "ready", "pool": site.own, "type": ["common"], "tenant_name": "small"}
        for id in range(LIMITS["small"] + 1):
            write(f"{NODES}/{id}", **node, allocated_to="a")
        for request in "ab":
            write(f"{REQUESTS}/{request}", state="fulfilled", nodes=["0"])
        write(f"{NODES}/0", **node, allocated_to=None)
    servers.call("DELETE", f"/api/v1/namespaces/{site.own}/pods/common-9999999999")

    assert site.judge().breaches == [
        "slipway took node 9 of 8 in tenant small",
        "slipway gave node 0 a second time, to b",
        "slipway changed node 0, which b has",
    ]
    assert "is failed" in load.breaches[0]
    touched = f"the foreign pod in {site.own} was touched"
    assert {"pod common-0 is missing", "node 1 is left ready", touched} <= set(site.disorder())


def test_a_gauge_tells_a_leak_from_warming_up():
    def growth(value, ceiling=None):
        return Gauge("Memory", 3, [(at, value(at)) for at in range(101)], ceiling).growth(0, 100)

    assert growth(lambda at: min(at, 25) + at % 3) == []
    assert growth(lambda at: 30 + at / 5) == ["Memory grew from 38 to 48"]
    assert growth(lambda at: min(at, 60), ceiling=60) == []
    assert growth(lambda at: at, ceiling=60) == ["Memory grew from 38 to 88"]


@pytest.mark.parametrize(
    ("logs", "agreed"),
    [
        pytest.param([[1, 2, 3, 2, 3, 4], [1, 2, 3, 4], [1, 2, 3, 4]], [1, 2, 3, 4], id="repeated"),
        pytest.param([[1, 2, 2], [1], [1]], [1], id="known to one"),
        pytest.param([[1, 2], [1, 2, EPOCH + 1], [1, EPOCH + 1]], [1, EPOCH + 1], id="void"),
        pytest.param(
            [[1, EPOCH + 2], *[[1, 2, EPOCH + 1, EPOCH + 2]] * 2],
            [1, 2, EPOCH + 1, EPOCH + 2],
            id="snapshot",
        ),
    ],
)
def test_the_history_has_each_committed_transaction_once(tmp_path, logs, agreed):
    for order, servers in enumerate(permutations(logs)):
        for number, zxids in enumerate(servers):
            entries = [HEADER.pack(zxid, 0, zxid, 0, CLOSE_SESSION) for zxid in zxids]
            framed = [FRAME.pack(adler32(it), len(it)) + it + b"B" for it in entries]
            (folder := tmp_path / f"{order}/data{number}/version-2").mkdir(parents=True)
            (folder / "log.1").write_bytes(bytes(FILE_HEADER_BYTES) + b"".join(framed))
        assert [it.session for it in committed(tmp_path / str(order))] == agreed
