"""Where Nodepool's records are, and what they say."""

from harness.lab import Record

NODES = "/nodepool/nodes"
REQUESTS = "/nodepool/requests"
POOLS = "/nodepool/components/pool"


def is_spare(node: Record) -> bool:
    return node["state"] == "ready" and not node["allocated_to"]
