"""The launcher honours what Zuul's own client code writes."""

import time

import pytest

from harness.lab import until
from harness.site import NAMESPACE
from zuul_requester import RequestFailed

HOLD_SECONDS = 8


def test_held_node_stays_until_its_hold_expires(site, program):
    site.configure(site.provider([NAMESPACE]))
    with site.launcher(program):
        expiring, lasting = site.take("namespace"), site.take("namespace")
        expiring_id, lasting_id = expiring.nodes[0].id, lasting.nodes[0].id
        lasting_hold = site.zuul.hold(lasting)
        held_at = time.time()
        site.zuul.hold(expiring, expiration=HOLD_SECONDS)

        until("the hold to end", lambda: site.nodes().get(expiring_id, {}).get("state") != "hold")
        assert time.time() - held_at >= HOLD_SECONDS

        site.zuul.wait_node_gone(expiring_id)
        only_the_lasting = {f"{site.name}-{lasting_id}": "Active"}
        until("its namespace to go", lambda: site.namespaces() == only_the_lasting)
        assert site.nodes()[lasting_id]["state"] == "hold"

        until("Zuul to delete the other hold", lambda: site.zuul.delete_hold(lasting_hold))
        site.await_empty()


def test_revised_priority_changes_the_order_of_service(site, program):
    zuul = site.zuul
    site.configure(site.provider([NAMESPACE], {"max-servers": 1}))
    with site.launcher(program):
        lease = site.take("namespace")
        # A launcher may lock the head of the queue, and Zuul revises no locked request.
        head, earlier, later = (zuul.submit(["namespace"], relative_priority=n) for n in (0, 2, 3))
        # Once it has answered a newer request, the launcher knows the priorities above.
        with pytest.raises(RequestFailed):
            zuul.wait(zuul.submit(["offered-by-nobody"]))

        assert zuul.revise(later, 1)

        waiting = {request.id: request for request in (head, earlier, later)}
        served = []

        def fulfilled():
            return [id for id in waiting if zuul.request_record(id)["state"] == "fulfilled"]

        while waiting:
            zuul.release(lease)
            [request_id] = until("the next request to be fulfilled", fulfilled)
            served.append(request_id)
            lease = zuul.accept(waiting.pop(request_id))
            zuul.use(lease)
        assert served == [head.id, later.id, earlier.id]
