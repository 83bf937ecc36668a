"""At the stand-in for Azure, Slipway makes what Nodepool and Microsoft's SDK make."""

import json
import re
import subprocess

import pytest
import yaml

from harness import azure
from harness.lab import ROOT, TIMEOUT_SECONDS, until
from harness.launchers import Program

UBUNTU = {"publisher": "Canonical", "offer": "ubuntu", "sku": "server", "version": "latest"}
GALLERY = {"gallery-name": "ci", "name": "noble", "version": "1.0.0"}
IMAGES = [
    {"name": "stock", "image-reference": UBUNTU, "key": "ssh-rsa AAAA", "shell-type": "sh"},
    {"name": "own", "image-filter": {"tags": {"for": "ci"}}, "password": "Open sesame 1"},
    {"name": "gallery", "community-gallery-image": GALLERY, "key": "ssh-rsa AAAA"},
]
SMALL = {"hardware-profile": {"vm-size": "Standard_B1ls"}}
PLAIN = {
    "name": "plain",
    "cloud-image": "stock",
    "hardware-profile": {"vm-size": "Standard_D2s_v3"},
    "volume-size": 40,
    "user-data": "café",
    "custom-data": "#cloud-config\n",
    "tags": {"team": "c&i"},
    "dynamic-tags": {"tenant": "for {request.tenant_name}"},
}
POOLS = [
    {"name": "public", "labels": [PLAIN], "node-attributes": {"a": "b"}},
    {
        "name": "internal",
        "use-internal-ip": True,
        "labels": [SMALL | {"name": "own", "cloud-image": "own"}],
    },
    {
        "name": "private",
        "public-ipv4": False,
        "labels": [SMALL | {"name": "gallery", "cloud-image": "gallery"}],
    },
]
B1LS = {"cores": 1, "ram": 512, "regionalCores": 1, "standardBSFamily": 1}
D2S = {"cores": 2, "ram": 8192, "regionalCores": 2, "standardDSv3Family": 2}
SIZES = {"plain": D2S, "own": B1LS, "gallery": B1LS}
OWN_KEYS = {"state_time", "created_time", "launcher", "allocated_to"}

# fixtures/lab/azure/azure_sdk_group.py describes the same group in the SDK's terms.
SPEC = yaml.safe_load("""
restartPolicy: Never
initContainers:
  - {name: prepare, image: prepare, volumeMounts: [{name: workspace, mountPath: /work}]}
containers:
  - name: job
    image: registry.example/job
    command: [/usr/sbin/sshd]
    args: [-D]
    env: [{name: LANG, value: C}, {name: TOKEN, secureValue: sesame}]
    resources: {requests: {cpu: 1, memory: 2G}, limits: {cpu: 1250m, memory: 2G}}
    volumeMounts:
      - {name: workspace, mountPath: /work}
      - {name: ssh-keys, mountPath: /keys, readOnly: true}
    livenessProbe: {exec: {command: ["true"]}, periodSeconds: 5}
  - name: database
    image: database
    ports: [{containerPort: 8080}]
    resources: {requests: {cpu: 250m, memory: 256Mi}}
    readinessProbe: {httpGet: {path: /up, port: 8080, scheme: HTTP}}
volumes:
  - {name: workspace, emptyDir: {}}
  - {name: ssh-keys, secret: {authorized_keys: key}}
  - {name: share, azureFile: {shareName: s, storageAccountName: a, storageAccountKey: k}}
  - {name: source, gitRepo: {repository: "https://git.example"}}
imageRegistryCredentials: [{server: registry.example, username: u, password: p}]
dnsConfig: {nameservers: [10.0.0.2], searches: [a.test, b.test]}
""")


@pytest.fixture
def subscription(site):
    subscription = azure.Subscription(site)
    yield subscription
    assert subscription.state()["violations"] == []


def pruned(value, is_dropped):
    if isinstance(value, dict):
        return {k: pruned(v, is_dropped) for k, v in value.items() if not is_dropped(k, v)}
    return [pruned(it, is_dropped) for it in value] if isinstance(value, list) else value


def shared(facts, node_id):
    """Without the node's id, and without what each launcher keeps for itself."""
    facts = pruned(facts, lambda key, _: key in OWN_KEYS or key.startswith("slipway_"))
    return json.loads(json.dumps(facts).replace(node_id, "ID"))


def launch_all(site, subscription):
    zuul = site.zuul
    requests = [zuul.submit([label]) for label in SIZES]
    leases = [zuul.accept(zuul.wait(request, TIMEOUT_SECONDS)) for request in requests]
    facts = {}
    for label, lease in zip(SIZES, leases, strict=True):
        record = zuul.node_record(id := lease.nodes[0].id)
        body = subscription.last_put(record["external_id"])
        facts[label] = shared({"record": record, "body": body}, id)
        zuul.use(lease)
    return leases, facts


def release_all(site, leases):
    for lease in leases:
        site.zuul.release(lease)
    ids = {lease.nodes[0].id for lease in leases}
    until("the node records to go", lambda: ids.isdisjoint(site.nodes()))


def add_intended_differences(label, record, body):
    """Turns what Nodepool made into what Slipway should make."""
    # Nodepool records a ready machine as having no cores and no RAM. Slipway records its size,
    # and also what it takes of each of Azure's quotas.
    assert record["resources"] == {"instances": 1, "cores": 0, "ram": 0}
    record["resources"] |= SIZES[label] | {"virtualMachines": 1}
    # Slipway tags the interface and the address too, so that a sweep finds them.
    mark = {key: value for key, value in body["tags"].items() if key.startswith("nodepool_")}
    (interface,) = body["properties"]["networkProfile"]["networkInterfaceConfigurations"]
    interface["tags"] = mark
    (configuration,) = interface["properties"]["ipConfigurations"]
    if address := configuration["properties"].get("publicIPAddressConfiguration"):
        address["tags"] = mark
        # Nodepool leaves the version out, and so cannot ask for a public IPv6 address.
        address["properties"]["publicIPAddressVersion"] = "IPv4"


def test_both_launch_the_same_machines_and_delete_those_of_the_other(site, subscription):
    # Nodepool compares ids with their case, and would never find its machine in a listing.
    subscription.set(recase=False, private_ip="127.0.0.2", public_ip="127.0.0.3")
    tags = {"a": {"for": "ci"}, "b": {"for": "ci"}, "c": {"for": "others"}}
    images = {subscription.add_image(*image).lower() for image in tags.items()}
    cloud_images = [image | {"username": "zuul"} for image in IMAGES]
    site.configure(subscription.provider(*POOLS) | {"cloud-images": cloud_images})

    def resources():
        return subscription.state()["resources"].keys()

    with site.launcher(Program.NODEPOOL, **subscription.variables):
        of_nodepool, expected = launch_all(site, subscription)
    made_by_nodepool = resources() - images

    with site.launcher(Program.SLIPWAY, **subscription.variables):
        of_slipway, found = launch_all(site, subscription)
        made_by_slipway = resources() - images - made_by_nodepool
        release_all(site, of_nodepool)
    # Three machines, disks and interfaces, and two public addresses.
    assert len(made_by_nodepool) == len(made_by_slipway) == 11
    assert resources() == images | made_by_slipway

    with site.launcher(Program.NODEPOOL, **subscription.variables):
        release_all(site, of_slipway)
    assert resources() == images

    for label, facts in expected.items():
        add_intended_differences(label, **facts)
    assert found == expected


def test_a_pods_spec_becomes_the_group_that_microsofts_sdk_makes(site, subscription):
    subnet = f"{subscription.providers}/Microsoft.Network/virtualNetworks/zuul/subnets/containers"
    script = ROOT / "fixtures/lab/azure/azure_sdk_group.py"
    command = [site.lab.env["LAB_AZURE_PYTHON"], script, subscription.name, subnet]
    address = subprocess.check_output(command, env=subscription.variables, text=True).strip()
    by_sdk = subscription.state()["resources"].keys()

    label = {"name": "group", "type": "container-group", "spec": SPEC, "labels": {"team": "ci"}}
    site.configure(subscription.provider({"name": "main", "labels": [label]}, subnet="containers"))
    with site.launcher(Program.SLIPWAY, **subscription.variables):
        lease = site.take("group")
        record = site.zuul.node_record(lease.nodes[0].id)
        release_all(site, [lease])
    assert record["interface_ip"] == record["private_ipv4"] == address
    assert subscription.state()["resources"].keys() == by_sdk

    # Slipway adds its tags, and sends an empty list where the SDK sends nothing.
    found = pruned(
        subscription.last_put(record["external_id"]),
        lambda key, value: key.startswith(("nodepool_", "slipway_")) or value == [],
    )
    assert found == subscription.last_put("by-sdk")


def test_nodepools_own_files_load(tmp_path):
    (tests,) = Program.NODEPOOL.cli.parents[1].glob("lib/*/site-packages/nodepool/tests/fixtures")
    files = list(tests.glob("azure*.yaml"))
    assert files
    for file in files:
        text = file.read_text().replace("{zookeeper_port}", "2281")
        # The files are templates for `str.format`.
        text = re.sub(r"\{([a-z_]+)\}", r"/\1", text).format()
        (tmp_path / file.name).write_text(text)
        command = [Program.SLIPWAY.cli, "-c", tmp_path / file.name, "config-validate"]
        subprocess.run(command, check=True)
