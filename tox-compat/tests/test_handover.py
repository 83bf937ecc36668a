"""A site can go from one launcher to the other while jobs are running."""

import pytest

from harness.launchers import Program
from harness.site import NAMESPACE


@pytest.mark.parametrize(
    ("first", "second"),
    [(Program.SLIPWAY, Program.NODEPOOL), (Program.NODEPOOL, Program.SLIPWAY)],
)
def test_one_deletes_what_the_other_launched(site, first, second):
    site.configure(site.provider([NAMESPACE]))
    with site.launcher(first):
        lease = site.take("namespace")
    inherited = f"{site.name}-{lease.nodes[0].id}"

    with site.launcher(second):
        # By the time it has served a request, its start-up has spared the node in use.
        own = site.take("namespace")
        assert site.namespaces()[inherited] == "Active"
        assert site.nodes()[lease.nodes[0].id]["state"] == "in-use"

        site.zuul.release(lease)
        site.zuul.release(own)
        site.await_empty()
