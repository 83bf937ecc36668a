"""A Nodepool launcher and a Slipway launcher on one ZooKeeper."""

from collections import Counter

import pytest

from harness.lab import until
from harness.launchers import Program
from harness.site import NAMESPACE
from harness.znodes import NODES, is_spare
from zuul_requester import RequestFailed

REQUESTS = 16


def start_with_own_provider(site, program):
    """Its pool offers `namespace`, and a label named after the program."""
    name = f"{site.name}-{program}"
    labels = [NAMESPACE, {**NAMESPACE, "name": program.value}]
    site.config = site.dir / f"{program}.yaml"
    site.configure({**site.provider(labels, {"name": name}), "name": name})
    site.start(program)
    return name


def test_both_share_one_queue(site):
    providers = {program: start_with_own_provider(site, program) for program in Program}
    served = {}

    def provider_of(request):
        (id,) = site.zuul.wait(request).nodes
        served[id] = request.id
        return site.zuul.node_record(id)["provider"]

    # Neither fails a label that only the other has.
    for program, provider in providers.items():
        assert provider_of(site.zuul.submit([program.value])) == provider

    requests = [site.zuul.submit(["namespace"]) for _ in range(REQUESTS)]
    shares = Counter(map(provider_of, requests))
    assert all(shares[provider] >= REQUESTS / 4 for provider in providers.values()), shares

    unknown = site.zuul.submit(["neither"])
    with pytest.raises(RequestFailed):
        site.zuul.wait(unknown)
    pools = [pool.id for pool in site.zuul.zk.getRegisteredLaunchers()]
    assert sorted(site.zuul.request_record(unknown.id)["declined_by"]) == sorted(pools)

    # Each request was served once: nothing else was launched.
    nodes = site.nodes()
    assert len(served) == REQUESTS + len(providers)
    assert {id: node["allocated_to"] for id, node in nodes.items()} == served
    assert set(site.namespaces()) == {f"{node['pool']}-{id}" for id, node in nodes.items()}


def test_room_in_a_shared_pool_goes_to_the_request_that_nodepool_has_accepted(site):
    site.configure(site.provider([NAMESPACE], {"max-servers": 1}))
    site.start(Program.NODEPOOL)
    running = site.take("namespace")
    first = site.zuul.submit(["namespace"])
    until("Nodepool to pause", site.is_paused)
    site.start(Program.SLIPWAY)
    second = site.zuul.submit(["namespace"])

    def served():
        states = {it.id: site.zuul.request_record(it.id)["state"] for it in (first, second)}
        return [id for id, state in states.items() if state == "fulfilled"]

    site.zuul.release(running)
    assert until("one of the two to be served", served) == [first.id]


def await_spare_node(site):
    zookeeper = site.zuul.client.client

    def is_free(id, node):
        lock = zookeeper.exists(f"{NODES}/{id}/lock")
        return is_spare(node) and not (lock and lock.children_count)

    until("a spare node", lambda: any(is_free(*each) for each in site.nodes().items()))


def take_over(site, inherited, in_use):
    """The running launcher hands out an inherited spare node, and deletes one after its job."""
    lease = site.take("namespace")
    assert lease.nodes[0].id in inherited
    # A refill shows that the launcher is past its start-up, which spared the node in use.
    await_spare_node(site)
    id = in_use.nodes[0].id
    assert site.nodes()[id]["state"] == "in-use"
    assert site.namespaces()[f"{site.name}-{id}"] == "Active"

    site.zuul.release(in_use)
    site.zuul.wait_node_gone(id)
    assert site.namespaces().get(f"{site.name}-{id}") != "Active"


def use_one_and_leave_a_spare(site):
    await_spare_node(site)
    in_use = site.take("namespace")
    await_spare_node(site)
    return in_use


def test_slipway_takes_over_from_a_killed_nodepool_and_gives_back(site):
    site.configure(site.provider([NAMESPACE]), min_ready=1, **{"zookeeper-timeout": 4})
    nodepool = site.start(Program.NODEPOOL)
    in_use = use_one_and_leave_a_spare(site)
    nodepool.kill()

    inherited = set(site.nodes())
    with site.launcher(Program.SLIPWAY):
        take_over(site, inherited, in_use)
        in_use = use_one_and_leave_a_spare(site)

    inherited = set(site.nodes())
    site.start(Program.NODEPOOL)
    take_over(site, inherited, in_use)
