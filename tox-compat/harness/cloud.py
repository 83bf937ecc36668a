"""A site's own project in the lab's OpenStack."""

from typing import Any

import openstack
import yaml

from harness.lab import Record
from harness.site import Site


class Project:
    """The site's launchers know it as the clouds `lab` and `lab-private`, which have `keys`."""

    def __init__(self, site: Site, **keys: str) -> None:
        env = site.lab.env
        with open(env["OS_CLIENT_CONFIG_FILE"]) as file:
            admin = yaml.safe_load(file)["clouds"]["lab-admin"]
        self.admin = _connect(admin)
        keystone = self.admin.identity
        project = keystone.create_project(name=site.name)
        user = keystone.create_user(name=site.name, password=env["OPENSTACK_PASSWORD"])
        keystone.assign_project_role_to_user(project, user, keystone.find_role("member"))

        cloud = admin | {"auth": admin["auth"] | {"username": site.name, "project_name": site.name}}
        self.member = _connect(cloud)
        cloud |= keys
        clouds = site.dir / ".config/openstack/clouds.yaml"
        clouds.parent.mkdir(parents=True)
        clouds.write_text(
            yaml.safe_dump({"clouds": {"lab": cloud, "lab-private": cloud | {"private": True}}})
        )

    def server(self, id: str) -> Record:
        """As an admin sees it, with its user data."""
        return dict(self.admin.compute.get(f"/servers/{id}", microversion="2.47").json()["server"])

    def contents(self) -> dict[str, int]:
        """How many resources of each kind it has."""
        listings = {
            "servers": self.member.compute.servers(details=False),
            "ports": self.member.network.ports(),
            "floating IPs": self.member.network.ips(),
            "volumes": self.member.block_storage.volumes(details=False),
        }
        return {kind: count for kind, each in listings.items() if (count := len(list(each)))}


def _connect(cloud: Record) -> Any:
    return openstack.connect(load_yaml_config=False, load_envvars=False, **cloud)
