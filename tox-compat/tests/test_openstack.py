"""Both launchers make the same Nova servers and records, and each deletes the other's."""

import json
import time

from harness.cloud import Project
from harness.lab import TIMEOUT_SECONDS, until
from harness.launchers import Program

LABELS = ["floating", "private", "volume", "built"]
# These differ between any two records.
OWN_KEYS = {"state_time", "created_time"}
# Only Slipway writes these, in records and in a server's metadata.
SLIPWAYS_KEYS = {"slipway_site", "slipway_record", "slipway_recipe", "slipway_job"}
SERVER_KEYS = [
    "name",
    "metadata",
    "flavor",
    "image",
    "key_name",
    "config_drive",
    "security_groups",
    "OS-EXT-AZ:availability_zone",
    "OS-EXT-SRV-ATTR:user_data",
]


def configure(site):
    def provider(cloud, pool, *labels):
        return {
            "name": f"{site.name}-{cloud}",
            "cloud": cloud,
            "cloud-images": [{"name": "stock", "image-name": "lab-image", "username": "debian"}],
            "pools": [{"name": "main", "host-key-checking": False, "labels": list(labels), **pool}],
        }

    small = {"cloud-image": "stock", "flavor-name": "lab.small"}
    floating = small | {
        "name": "floating",
        "key-name": "zuul",
        "userdata": "#cloud-config\nhostname: café\n",
        "instance-properties": {"team": "ci"},
        "dynamic-instance-properties": {"tenant": "for {request.tenant_name}"},
    }
    volume = small | {"name": "volume", "boot-from-volume": True, "volume-size": 2}
    built = {"name": "built", "diskimage": "baked", "min-ram": 1024}
    pool = {"networks": ["lab-net"], "security-groups": ["default"], "node-attributes": {"rack": 7}}
    public = provider("lab", pool, floating) | {"region-name": "RegionOne"}
    private = provider("lab-private", {}, small | {"name": "private"}, volume, built)
    private["diskimages"] = [{"name": "baked", "config-drive": True, "connection-port": 2222}]
    image = {"name": "baked", "username": "baker", "python-path": "/opt/python", "shell-type": "sh"}
    site.configure(public, private, diskimages=[image])


def record_upload(site, project):
    """As nodepool-builder does."""
    build = f"/nodepool/images/baked/builds/{'b' * 32}"
    upload = f"{build}/providers/{site.name}-lab-private/images/0000000001"
    ready = {"state": "ready", "state_time": time.time(), "username": "not-this-one"}
    image = {"external_id": project.member.image.find_image("lab-image").id, "format": "raw"}
    for path, record in [(build, ready | {"formats": "raw"}), (upload, ready | image)]:
        site.zuul.client.client.create(path, json.dumps(record).encode(), makepath=True)


def addresses_of(project, server_id):
    """From Neutron, because Nova learns of a floating IP some time later."""
    network = project.member.network
    (port,) = network.ports(device_id=server_id)
    floating = {it.floating_ip_address: "floating" for it in network.ips(port_id=port.id)}
    return {it["ip_address"]: "fixed" for it in port.fixed_ips} | floating


def describe(site, project, node_id):
    """The node's record and its server, with a name in place of each id and address."""
    record = site.zuul.node_record(node_id)
    server = project.server(record["external_id"])
    volumes = server["os-extended-volumes:volumes_attached"]
    addresses = addresses_of(project, server["id"])
    facts = {
        "record": {key: value for key, value in record.items() if key not in OWN_KEYS},
        "server": {key: server[key] for key in SERVER_KEYS},
        "addresses": sorted(addresses.values()),
        "volume sizes": [project.member.block_storage.get_volume(it["id"]).size for it in volumes],
    }
    names = addresses | {
        node_id: "NODE",
        f"np{node_id}": "npNODE",
        server["id"]: "SERVER",
        record["allocated_to"]: "REQUEST",
        # Around the pool's name are a random id and the host, whose name only Nodepool resolves.
        record["launcher"]: record["launcher"].partition("-PoolWorker.")[2].rpartition("-")[0],
    }

    def rename(fields):
        shared = {k: v for k, v in fields.items() if k not in SLIPWAYS_KEYS}
        return {k: names.get(v, v) if isinstance(v, str) else v for k, v in shared.items()}

    return json.loads(json.dumps(facts), object_hook=rename)


def launch_all(site, project):
    zuul = site.zuul
    requests = [zuul.submit([label]) for label in LABELS]
    leases = [zuul.accept(zuul.wait(request, TIMEOUT_SECONDS)) for request in requests]
    facts = [describe(site, project, lease.nodes[0].id) for lease in leases]
    for lease in leases:
        zuul.use(lease)
    return leases, dict(zip(LABELS, facts, strict=True))


def release_all(site, leases):
    for lease in leases:
        site.zuul.release(lease)
    ids = {lease.nodes[0].id for lease in leases}
    until("the node records to go", lambda: ids.isdisjoint(site.nodes()))


def test_both_launch_the_same_servers_and_delete_those_of_the_other(site):
    project = Project(site)
    project.member.compute.post("/os-keypairs", json={"keypair": {"name": "zuul"}})
    configure(site)
    record_upload(site, project)
    one_of_each = {"servers": 4, "ports": 4, "floating IPs": 1, "volumes": 1}

    with site.launcher(Program.NODEPOOL):
        of_nodepool, expected = launch_all(site, project)
    assert project.contents() == one_of_each

    with site.launcher(Program.SLIPWAY):
        of_slipway, found = launch_all(site, project)
        release_all(site, of_nodepool)
    until("Nodepool's resources to go", lambda: project.contents() == one_of_each)

    with site.launcher(Program.NODEPOOL):
        release_all(site, of_slipway)
    until("the project to be empty", lambda: not project.contents())

    assert found == expected
