"""Replays a history, and checks the first two promises at each transaction."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from endurance.history import Change, Transaction
from harness.lab import Record
from harness.znodes import is_spare

# ("pool", name) or ("tenant", name).
Scope = tuple[str, str]

# Nodepool takes quota without raising a guard. Slipway answers for a node of Nodepool's only
# when it has had this many seconds to hear of it.
HEARING_SECONDS = 5
# A history that has a stated size, and may grow until then.
FAILURES = "/slipway/v1/failures/"
LOCKABLE = ("/nodepool/nodes/", "/nodepool/requests-lock/")


class Judge:
    def __init__(self, chroot: str, zuul: int, limits: Mapping[Scope, int]) -> None:
        """`zuul` is the session of the jobs."""
        self.breaches: list[str] = []
        self.nodes: dict[str, Record] = {}
        self.znodes: set[str] = set()
        # (time, count), after each transaction and without FAILURES.
        self.znode_counts: list[tuple[float, int]] = []
        self.launches: Counter[str] = Counter()
        self.peaks: Counter[Scope] = Counter()
        self.fulfilled_at: dict[str, float] = {}
        # (time, the locks that it left behind), for each session of Slipway's that has ended.
        self.ended: list[tuple[float, int]] = []
        self._chroot, self._zuul, self._limits = chroot, zuul, limits
        self._slipways: set[int] = set()
        self._ephemerals: dict[int, set[str]] = defaultdict(set)
        # By node: the request that it was given to, until that is cancelled or the job ends.
        self._given: dict[str, str] = {}
        self._spent: set[str] = set()
        # By scope and node: from when Slipway must count it.
        self._counted: dict[Scope, dict[str, float]] = defaultdict(dict)

    def replay(self, history: Iterable[Transaction]) -> "Judge":
        for transaction in history:
            changes = [
                change._replace(path=change.path.removeprefix(self._chroot))
                for change in transaction.changes
                if change.path.startswith(f"{self._chroot}/")
            ]
            if transaction.ends_session:
                changes = [Change(path, None) for path in self._ephemerals[transaction.session]]
                if transaction.session in self._slipways:
                    locks = sum(it.path.startswith(LOCKABLE) for it in changes)
                    self.ended.append((transaction.time, locks))
            if changes:
                self._apply(transaction, changes)
        return self

    def _apply(self, transaction: Transaction, changes: list[Change]) -> None:
        session = transaction.session
        if any(change.path.startswith("/slipway/") for change in changes):
            self._slipways.add(session)
        writer = "slipway" if session in self._slipways else "nodepool"
        writer = "zuul" if session == self._zuul else writer
        grown: set[Scope] = set()
        requests: dict[str, Record | None] = {}
        for path, data, ephemeral in changes:
            if data is None:
                self.znodes.discard(path)
                self._ephemerals[session].discard(path)
            elif not path.startswith(FAILURES):
                self.znodes.add(path)
            if ephemeral:
                self._ephemerals[session].add(path)
            match path.split("/")[1:]:
                case ["nodepool", "nodes", id]:
                    node = json.loads(data) if data else None
                    self._write_node(id, node, writer)
                    grown |= self._count(id, node, writer, transaction.time)
                case ["nodepool", "nodes", id, "lock", _] if writer == "zuul" and data is None:
                    self._given.pop(id, None)
                case ["nodepool", "requests", id]:
                    requests[id] = json.loads(data) if data else None
        for id, request in requests.items():
            self._write_request(id, request, writer, transaction.time)
        if writer == "slipway":
            for scope in grown:
                self._check_limit(scope, transaction.time)
        self.znode_counts.append((transaction.time, len(self.znodes)))

    def _write_node(self, id: str, node: Record | None, writer: str) -> None:
        if id in self._given and writer != "zuul":
            what = "changed" if node else "deleted"
            self.breaches.append(f"{writer} {what} node {id}, which {self._given[id]} has")
        if node is None:
            self.nodes.pop(id, None)
            return
        if id not in self.nodes and node["state"] in ("init", "building"):
            self.launches[writer] += 1
        if node["state"] == "in-use":
            self._spent.add(id)
        self.nodes[id] = node

    def _write_request(self, id: str, request: Record | None, writer: str, time: float) -> None:
        if request is None:
            locked = {path.split("/")[3] for path in self._ephemerals[self._zuul]}
            self._given = {n: to for n, to in self._given.items() if to != id or n in locked}
        elif id in self.fulfilled_at:
            self.breaches.append(f"{writer} rewrote request {id} after it was fulfilled")
        elif request["state"] == "fulfilled":
            self.fulfilled_at[id] = time
            for node_id in request["nodes"]:
                node = self.nodes.get(node_id, {})
                if node_id in self._given or node_id in self._spent:
                    self.breaches.append(f"{writer} gave node {node_id} a second time, to {id}")
                elif (node.get("state"), node.get("allocated_to")) != ("ready", id):
                    self.breaches.append(f"{writer} gave {id} node {node_id}, not ready for it")
                self._given[node_id] = id

    def _count(self, id: str, node: Record | None, writer: str, time: float) -> set[Scope]:
        """Returns the scopes that the node has joined."""
        scopes: set[Scope] = set()
        if node:
            scopes.add(("pool", node["pool"]))
            if not is_spare(node):
                scopes.add(("tenant", node["tenant_name"]))
        joined = set()
        for scope in self._limits:
            if scope not in scopes:
                self._counted[scope].pop(id, None)
            elif id not in self._counted[scope]:
                self._counted[scope][id] = time + HEARING_SECONDS if writer == "nodepool" else 0
                joined.add(scope)
        return joined

    def _check_limit(self, scope: Scope, time: float) -> None:
        count = sum(since <= time for since in self._counted[scope].values())
        self.peaks[scope] = max(self.peaks[scope], count)
        if count > (limit := self._limits[scope]):
            self.breaches.append(f"slipway took node {count} of {limit} in {' '.join(scope)}")
