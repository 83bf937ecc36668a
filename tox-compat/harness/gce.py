"""A site's view of the lab's Compute Engine. Its project has the site's name."""

import json
from urllib.request import ProxyHandler, build_opener

from harness.lab import Lab, Record, output
from harness.launchers import Program

ZONE = "us-central1-a"
IMAGE = "projects/debian-cloud/global/images/debian-12-bookworm-v20260101"


def variables(lab: Lab) -> dict[str, str]:
    """For a launcher's environment. Both launchers call Google's own host, through the stand-in."""
    # Without PySocks, httplib2 would ignore the proxy and call the real host.
    output(Program.NODEPOOL.cli.with_name("python"), "-c", "import socks")
    names = "GOOGLE_APPLICATION_CREDENTIALS", "GCE_METADATA_HOST", "GCE_METADATA_IP"
    return {name: lab.env[name] for name in names} | {
        "https_proxy": lab.env["LAB_GCE_URL"],
        "HTTPLIB2_CA_CERTS": lab.env["LAB_GCE_CA"],
    }


def account(lab: Lab, project: str) -> Record:
    """Its `resources`, `calls` and `violations`."""
    with build_opener(ProxyHandler({})).open(f"{lab.env['LAB_GCE_URL']}/lab/{project}") as reply:
        return dict(json.load(reply))


def provider(name: str, labels: list[Record], ssh_port: int) -> Record:
    """Its images are `family`, which has a key, and `fixed`."""
    images: list[Record] = [
        {
            "name": "family",
            "image-project": "debian-cloud",
            "image-family": "debian-12",
            "username": "zuul",
            "key": "ssh-ed25519 AAAA zuul",
        },
        {"name": "fixed", "image-id": IMAGE, "python-path": "/usr/bin/python3"},
    ]
    return {
        "name": name,
        "driver": "gce",
        "project": name,
        "region": ZONE.rpartition("-")[0],
        "zone": ZONE,
        "rate": 100,
        "cloud-images": [image | {"connection-port": ssh_port} for image in images],
        "pools": [{"name": "main", "labels": labels}],
    }
