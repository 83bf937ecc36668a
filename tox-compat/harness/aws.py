"""A site's view of the lab's moto."""

from typing import Any

import boto3

from harness.lab import Lab, Record

REGION = "us-east-1"
AMI = "ami-00000000000000001"
LABEL: Record = {"cloud-image": "stock", "instance-type": "t3.medium", "key-name": "zuul"}


def variables(lab: Lab) -> dict[str, str]:
    """For a launcher's environment."""
    return {name: value for name, value in lab.env.items() if name.startswith("AWS_")}


def client(lab: Lab, service: str) -> Any:
    keys = {"aws_access_key_id": "lab", "aws_secret_access_key": "lab"}
    return boto3.client(service, REGION, endpoint_url=lab.env["AWS_ENDPOINT_URL"], **keys)


def provider(name: str, labels: list[Record], pool: Record | None = None) -> Record:
    return {
        "name": name,
        "driver": "aws",
        "region-name": REGION,
        "cloud-images": [{"name": "stock", "image-id": AMI, "username": "admin"}],
        "pools": [{"name": "main", "host-key-checking": False, "labels": labels, **(pool or {})}],
    }
