"""`clouds.yaml` as sites have it, through Slipway and through Nodepool's openstacksdk."""

import json
from contextlib import closing

import pytest
import yaml

from harness.cloud import Project
from harness.gateway import Gateway
from harness.logins import attempts, front, make_certificates

LOG_IN = """
import openstack
cloud = openstack.connect(cloud="lab")
cloud.compute.get("/limits").raise_for_status()
cloud.block_storage.get("/limits").raise_for_status()
"""
CA = {"cacert": "ca.pem"}
OVERRIDE = {"block_storage_endpoint_override": "CINDER", "block_storage_api_version": "3"}

# The front's certificate, further keys or variables, and whether the two log in.
SHAPES = {
    "plain": ("server", CA, True),
    "no CA": ("server", {}, False),
    "unverified": ("server", {"verify": False}, True),
    "a bundle from the environment": ("server", {"REQUESTS_CA_BUNDLE": "ca.pem"}, True),
    "a cacert beside a bundle": ("own", CA | {"REQUESTS_CA_BUNDLE": "own.pem"}, False),
    "its own CA": ("own", {"cacert": "own.pem"}, True),
    "another's CA": ("own", {"cacert": "other.pem"}, False),
    "a v1 client": ("server+client", CA | {"cert": "client.pem", "key": "client.key"}, True),
    "no client certificate": ("server+client", CA, False),
    "several interfaces": ("server", CA | {"interface": ["admin", "public"]}, True),
    "a project in an override": (
        "server",
        CA | OVERRIDE,
        True,
    ),
    "Identity v2": ("server", CA | {"identity_api_version": "2.0"}, True),
}


class KeystoneWithV2(Gateway):
    """Answers an Identity v2 login, which Keystone has dropped, with a token of the project's."""

    project = None

    def answer(self, path, body):
        if path != "/v2.0/tokens":
            return None
        member = self.project.member
        auth = member.config.get_auth_args()
        login = {"username": auth["username"], "password": auth["password"]}
        right = {"passwordCredentials": login, "tenantName": auth["project_name"]}
        if json.loads(body) != {"auth": right}:
            return None
        services = [
            {
                "type": service["type"],
                "name": service["name"],
                "endpoints": [
                    {"region": it["region"], "publicURL": it["url"]}
                    for it in service["endpoints"]
                    if it["interface"] == "public"
                ],
            }
            for service in member.service_catalog
        ]
        tenant = {"id": member.current_project_id}
        token = {"id": member.auth_token, "expires": "2999-01-01T00:00:00Z", "tenant": tenant}
        return {"access": {"token": token, "serviceCatalog": services, "user": {"id": "u"}}}


@pytest.mark.parametrize("shape", SHAPES)
def test_clouds_yaml(site, shape):
    certificate, keys, expected = SHAPES[shape]
    make_certificates(site.dir)
    own = front(site.dir, certificate.split("+")[0], "+" in certificate)
    site.configure({"name": site.name, "cloud": "lab", "pools": []})
    project, path = Project(site), site.dir / ".config/openstack/clouds.yaml"
    cloud = yaml.safe_load(path.read_text())["clouds"]["lab"]
    cloud |= {key: value for key, value in keys.items() if key.islower()}

    with closing(KeystoneWithV2(site.lab.env["OPENSTACK_KEYSTONE_URL"], None, own)) as gateway:
        gateway.project = project
        cloud |= {"auth_type": "v3password", "auth": cloud["auth"] | {"auth_url": gateway.url}}
        if "identity_api_version" in keys:
            auth = {key: value for key, value in cloud["auth"].items() if "domain" not in key}
            auth["auth_url"] = gateway.url.replace("/v3", "/v2.0")
            cloud |= {"auth_type": "password", "auth": auth}
        cinder = site.lab.env["OPENSTACK_CINDER_URL"] + "/%(project_id)s"
        path.write_text(yaml.safe_dump({"clouds": {"lab": cloud}}).replace("CINDER", cinder))
        variables = {key: value for key, value in keys.items() if key.isupper()}
        *outcome, said = attempts(site, LOG_IN, variables)
    assert outcome == [expected, expected], said
