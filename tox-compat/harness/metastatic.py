"""A provider of slots on another provider's nodes."""

from harness.lab import Record

NAME = "meta"


def provider(label: str, backing_label: str, keys: Record) -> Record:
    """`keys` are the label's further ones."""
    labels = [{"name": label, "backing-label": backing_label, **keys}]
    pool = {"name": "main", "node-attributes": {"kind": "slot"}, "labels": labels}
    return {"name": NAME, "driver": "metastatic", "pools": [pool]}
