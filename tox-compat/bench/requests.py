"""The requester. It waits on watches."""

import json
import threading
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import TypeVar

from zuul.model import NodeRequest

from bench.run import LABEL, since
from harness.lab import TIMEOUT_SECONDS, Record
from harness.znodes import REQUESTS
from zuul_requester import Lease, Requester

T = TypeVar("T")

PER_WRITE = 100


def batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[first : first + PER_WRITE] for first in range(0, len(items), PER_WRITE))


def fulfilled(zuul: Requester, id: str) -> Record:
    """Wait for the request to be fulfilled, and return it."""
    changed = threading.Event()
    while True:
        changed.clear()
        data, _ = zuul.client.client.get(f"{REQUESTS}/{id}", watch=lambda _: changed.set())
        request: Record = json.loads(data)
        if request["state"] == "fulfilled":
            return request
        if request["state"] == "failed" or not changed.wait(TIMEOUT_SECONDS):
            raise RuntimeError(f"request {id} is {request['state']}: {request.get('report')}")


def take(zuul: Requester, id: str) -> Lease:
    """Lock a fulfilled request's nodes, and set them in-use."""
    lease = zuul.accept(zuul.zk.getNodeRequest(id))
    zuul.use(lease)
    return lease


def timed(zuul: Requester) -> tuple[float, str]:
    """Milliseconds from Zuul's call until a watch shows `fulfilled`, and the request's id."""
    start = time.perf_counter()
    id = zuul.submit([LABEL]).id
    fulfilled(zuul, id)
    return since(start), id


def new_request(label: str, tenant: str) -> bytes:
    name = uuid.uuid4().hex
    request = NodeRequest(
        "lab-zuul", name, tenant, "check", name, "lab-job", [label], None, 0, name
    )
    request.created_time = time.time()
    return json.dumps(request.toDict()).encode()


def submit_at_once(zuul: Requester, count: int) -> list[str]:
    """Each is a write of its own, as Zuul's are, but none waits for the one before."""
    create = partial(zuul.client.client.create_async, f"{REQUESTS}/200-", sequence=True)
    writes = [create(new_request(LABEL, "lab")) for _ in range(count)]
    return [write.get().rsplit("/", 1)[1] for write in writes]


def submit_all(zuul: Requester, wants: Iterable[tuple[str, str]]) -> list[str]:
    """Fill the queue in few writes, with a request for each label and tenant. Returns their ids."""
    ids = []
    zuul.client.client.ensure_path(REQUESTS)
    for batch in batches(list(wants)):
        write = zuul.client.client.transaction()
        for want in batch:
            write.create(f"{REQUESTS}/200-", new_request(*want), sequence=True)
        ids += [path.rsplit("/", 1)[1] for path in write.commit()]
    return ids
