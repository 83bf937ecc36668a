"""A dry run beside a working Nodepool."""

import json
import subprocess

import yaml

from endurance.history import committed
from harness.lab import until
from harness.launchers import Program
from harness.site import NAMESPACE


def test_dry_run_writes_nothing_and_sums_up_the_differences(site):
    extra = {**NAMESPACE, "name": "extra"}
    site.configure(site.provider([NAMESPACE, extra]))
    # The one difference: Slipway's file lacks a label.
    config = yaml.safe_load(site.config.read_text())
    config["providers"][0]["pools"][0]["labels"].remove(extra)
    ours, log = site.dir / "ours.yaml", site.dir / "dry-run.log"
    ours.write_text(yaml.safe_dump(config))
    stray = f"{site.name}-0000009999"
    labels = {
        "nodepool_provider_name": site.name,
        "nodepool_pool_name": site.name,
        "nodepool_node_id": "0000009999",
    }
    manifest = {
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": {"name": stray, "labels": labels},
    }
    (site.dir / "stray.json").write_text(json.dumps(manifest))
    site.lab.kubectl("create", f"--filename={site.dir}/stray.json")

    def logged(text):
        until(f"the dry run to log {text!r}", lambda: text in log.read_text())

    with log.open("w") as sink:
        dry_run = subprocess.Popen(
            [Program.SLIPWAY.cli, "launcher", "--dry-run", "--json", "-c", ours],
            env={"HOME": str(site.dir), "KUBECONFIG": site.lab.env["KUBECONFIG"]},
            stdout=subprocess.PIPE,
            stderr=sink,
        )
    try:
        logged(f"{stray} of provider {site.name} has no record")
        same, other = site.zuul.submit(["namespace"]), site.zuul.submit(["extra"])
        logged(f"{same.id}] It would start in {site.name}/{site.name}")
        logged(f"{other.id}] It would fail: no pool offers")
        assert list(site.namespaces()) == [stray]
        # Only now, or it might answer before the dry run has looked.
        site.start(Program.NODEPOOL)
        leases = [site.zuul.accept(site.zuul.wait(request)) for request in (same, other)]
        logged(f"They differ on request {other.id}")
        for lease in leases:
            site.zuul.use(lease)
            site.zuul.release(lease)
        until("Nodepool to delete its nodes", lambda: not site.nodes())
        dry_run.terminate()
        summary = json.loads(dry_run.communicate(timeout=30)[0])
    finally:
        dry_run.kill()
        print(log.read_text())

    assert dry_run.returncode == 0
    assert [each["subject"] for each in summary["differences"]] == [f"request {other.id}"]
    assert summary["unclaimed"] == [f"{site.name}: {stray}"]
    assert log.read_text().count(f"{same.id}] It would") == 1

    writes = [
        (transaction.session, change.path.removeprefix(f"/{site.name}"))
        for transaction in committed(site.lab.dir / "zookeeper")
        for change in transaction.changes
        if change.path.startswith(f"/{site.name}/")
    ]
    zuuls, nodepools = site.zuul.client.client.client_id[0], site.launcher_session()
    assert {session for session, _ in writes} == {zuuls, nodepools}
    assert not any(path.startswith("/slipway") for _, path in writes)
