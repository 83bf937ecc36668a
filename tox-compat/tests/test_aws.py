"""Both launchers make the same instances and records on moto, and each deletes the other's."""

import json
import re
import subprocess
from contextlib import closing
from urllib.parse import parse_qsl

from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from harness import aws
from harness.gateway import Gateway
from harness.lab import TIMEOUT_SECONDS, until
from harness.launchers import Program

PLAIN = aws.LABEL | {
    "name": "plain",
    "ebs-optimized": True,
    "volume-type": "gp3",
    "volume-size": 20,
    "iops": 3000,
    "throughput": 200,
    "imdsv2": "required",
    "userdata": "#cloud-config\nhostname: café\n",
    "tags": {"team": "c&i", "cheap": True},
    "dynamic-tags": {"tenant": "for {request.tenant_name}"},
}
FLEET = {"instance-types": ["t3.medium", "t3.large"], "allocation-strategy": "prioritized"}
LABELS = [
    PLAIN,
    aws.LABEL | {"name": "spot", "use-spot": True},
    aws.LABEL | {"name": "host", "dedicated-host": True},
    {"name": "fleet", "cloud-image": "stock", "key-name": "zuul", "fleet": FLEET},
]
OWN_KEYS = {"state_time", "created_time", "launcher", "allocated_to"}
IDS = r"\b(i|h)-[0-9a-f]+|(?<![\w-])(np)?\d{10}\b|\b\d+\.\d+\.\d+\.\d+"


class Recorder(Gateway):
    def __init__(self, target):
        super().__init__(target)
        self.calls = []

    def notice(self, method, path, headers, body):
        self.calls.append((method, path, headers, body))

    def forms(self, action):
        forms = (dict(parse_qsl(body.decode())) for *_, body in self.calls)
        return [form for form in forms if form.get("Action") == action]


def without_ids(facts):
    return json.loads(re.sub(f'(?<=")({IDS})(?=")', "ID", json.dumps(facts)))


def shared(fields):
    return {k: v for k, v in fields.items() if k not in OWN_KEYS and not k.startswith("slipway_")}


def instances(site):
    filters = [
        {"Name": "tag:nodepool_provider_name", "Values": [site.name]},
        {"Name": "instance-state-name", "Values": ["running"]},
    ]
    found = aws.client(site.lab, "ec2").describe_instances(Filters=filters)["Reservations"]
    return {it["InstanceId"]: it for reservation in found for it in reservation["Instances"]}


def launch_all(site):
    zuul = site.zuul
    requests = [zuul.submit([label["name"]]) for label in LABELS]
    leases = [zuul.accept(zuul.wait(request, TIMEOUT_SECONDS)) for request in requests]
    facts = {}
    for label, lease in zip(LABELS, leases, strict=True):
        record = zuul.node_record(lease.nodes[0].id)
        instance = instances(site)[record["external_id"]["instance"]]
        tags = shared({tag["Key"]: tag["Value"] for tag in instance["Tags"]})
        facts[label["name"]] = without_ids({"record": shared(record), "tags": tags})
        zuul.use(lease)
    return leases, facts


def plain_call(recorder):
    """The form that launches the label with the most keys. Its tags are compared elsewhere."""
    (form,) = [it for it in recorder.forms("RunInstances") if "UserData" in it]
    return {k: v for k, v in form.items() if not k.startswith(("TagSpecification", "ClientToken"))}


def release_all(site, leases):
    for lease in leases:
        site.zuul.release(lease)
    ids = {lease.nodes[0].id for lease in leases}
    until("the node records to go", lambda: ids.isdisjoint(site.nodes()))


def botos_signature(method, path, headers, body):
    scope, names = re.search(r"=lab/(\S+), SignedHeaders=(\S+),", headers["Authorization"]).groups()
    _, region, service, _ = scope.split("/")
    signed = {name: headers[name] for name in names.split(";")}
    request = AWSRequest(method, f"http://{headers['Host']}{path}", signed, body)
    request.context["timestamp"] = headers["X-Amz-Date"]
    signer = S3SigV4Auth if service == "s3" else SigV4Auth
    signer = signer(Credentials("lab", "lab"), service, region)
    text = signer.string_to_sign(request, signer.canonical_request(request))
    return service, signer.signature(text, request)


def test_both_launch_the_same_instances_and_delete_those_of_the_other(site):
    # Nodepool launches no fleet without a group and a subnet.
    ec2, zone = aws.client(site.lab, "ec2"), "us-east-1a"
    vpc = {"VpcId": ec2.create_vpc(CidrBlock="127.0.0.0/16")["Vpc"]["VpcId"]}
    group = ec2.create_security_group(GroupName=site.name, Description="ci", **vpc)["GroupId"]
    subnet = ec2.create_subnet(CidrBlock="127.0.1.0/24", AvailabilityZone=zone, **vpc)["Subnet"]
    pool = {"availability-zone": zone, "security-group-id": group, "subnet-id": subnet["SubnetId"]}
    site.configure(aws.provider(site.name, LABELS, pool))
    env = aws.variables(site.lab)
    with closing(Recorder(env["AWS_ENDPOINT_URL"])) as recorder:
        env["AWS_ENDPOINT_URL"] = recorder.url
        with site.launcher(Program.NODEPOOL, **env):
            of_nodepool, expected = launch_all(site)
        expected_call = plain_call(recorder)
        recorder.calls.clear()

        with site.launcher(Program.SLIPWAY, **env):
            of_slipway, found = launch_all(site)
            release_all(site, of_nodepool)
        found_call = plain_call(recorder)
        assert len(instances(site)) == len(LABELS)

        with site.launcher(Program.NODEPOOL, **env):
            release_all(site, of_slipway)
    assert not instances(site)
    assert found == expected
    assert found_call == expected_call


def test_every_call_has_the_signature_that_boto_would_give_it(site):
    s3, key = aws.client(site.lab, "s3"), "an image+é~*.raw"
    tags = f"nodepool_provider_name={site.name}&nodepool_build_id=b&nodepool_upload_id=1"
    s3.create_bucket(Bucket=site.name)
    s3.put_object(Bucket=site.name, Key=key, Tagging=tags)
    storage = {"object-storage": {"bucket-name": site.name}}
    site.configure(aws.provider(site.name, [PLAIN]) | storage)
    env = aws.variables(site.lab)
    with closing(Recorder(env["AWS_ENDPOINT_URL"])) as recorder:
        env["AWS_ENDPOINT_URL"] = recorder.url
        with site.launcher(Program.SLIPWAY, **env):
            release_all(site, [site.take("plain")])
        command = [Program.SLIPWAY.cli, "-c", site.config, "leaks", "--force", "--delete", key]
        subprocess.run(command, env=env, check=True)
    assert s3.list_objects_v2(Bucket=site.name)["KeyCount"] == 0
    services, expected = zip(*(botos_signature(*call) for call in recorder.calls), strict=True)
    assert set(services) == {"ec2", "servicequotas", "s3"}
    assert tuple(call[2]["Authorization"].rpartition("=")[2] for call in recorder.calls) == expected


def test_nodepools_own_files_load(tmp_path):
    (tests,) = Program.NODEPOOL.cli.parents[1].glob("lib/*/site-packages/nodepool/tests/fixtures")
    refused = set()
    for file in [*tests.glob("aws/*.yaml"), *tests.glob("config_validate/aws-*.yaml")]:
        text = file.read_text().replace("{zookeeper_port}", "2281")
        (tmp_path / file.name).write_text(re.sub(r"\{([a-z_]+)\}", r"/\1", text))
        command = [Program.SLIPWAY.cli, "-c", tmp_path / file.name, "config-validate"]
        if subprocess.run(command).returncode:
            refused.add(file.stem)
    # Nodepool's tests expect it to refuse these too.
    assert refused == {
        "aws-fleet-allocation-strategy-error",
        "aws-fleet-exclusive-error",
        "bad-config-images",
        "diskimage-imdsv2-image",
    }
