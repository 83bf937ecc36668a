"""A site's subscription at the lab's stand-in for Azure."""

import json
from typing import Any
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

from harness.lab import Record
from harness.site import Site

LOCATION = "westus"
# The name of the resource group, and of its network.
GROUP = "zuul"
SECRET = "lab-secret"


class Subscription:
    """It and its tenant are named after the site."""

    def __init__(self, site: Site) -> None:
        self.name = site.name
        self.providers = f"/subscriptions/{self.name}/resourceGroups/{GROUP}/providers"
        self._url = site.lab.env["LAB_AZURE_URL"].replace("https:", "http:")
        # Clients call Azure's own host names. The stand-in answers for them, and forwards nothing.
        self.variables = {
            "HTTPS_PROXY": self._url,
            "REQUESTS_CA_BUNDLE": site.lab.env["LAB_AZURE_CA"],
        }
        self._auth_path = site.dir / "azure.json"
        ids = {"tenantId": self.name, "subscriptionId": self.name, "clientId": "lab"}
        self._auth_path.write_text(json.dumps(ids | {"clientSecret": SECRET}))

    def provider(self, *pools: Record, subnet: str = "default") -> Record:
        return {
            "name": self.name,
            "driver": "azure",
            "auth-path": str(self._auth_path),
            "location": LOCATION,
            "resource-group": GROUP,
            "resource-group-location": LOCATION,
            "network": {"network": GROUP, "subnet": subnet},
            "rate": 100,
            "host-key-checking": False,
            "pools": [{"max-servers": 10} | pool for pool in pools],
        }

    def set(self, **settings: object) -> None:
        self._send("POST", f"/lab/{self.name}/settings", settings)

    def state(self) -> Record:
        """Its `resources`, `calls` and `violations`."""
        return self._send("GET", f"/lab/{self.name}")

    def last_put(self, name: str) -> Any:
        """The body that made the resource with this name."""
        puts = [it for it in self.state()["calls"] if it["method"] == "PUT"]
        return [it["body"] for it in puts if it["path"].endswith(f"/{name}")][-1]

    def add_image(self, name: str, tags: Record) -> str:
        """Returns its id."""
        form = {
            "grant_type": "client_credentials",
            "client_id": "lab",
            "client_secret": SECRET,
            "resource": "https://management.azure.com/",
        }
        login = Request(f"{self._url}/{self.name}/oauth2/token", urlencode(form).encode())
        token = self._open(login)["access_token"]
        path = f"{self.providers}/Microsoft.Compute/images/{name}?api-version=2020-12-01"
        image = {"location": LOCATION, "tags": tags}
        return str(self._send("PUT", path, image, Authorization=f"Bearer {token}")["id"])

    def _send(self, method: str, path: str, body: object = None, **headers: str) -> Record:
        data = None if body is None else json.dumps(body).encode()
        headers["Content-Type"] = "application/json"
        return self._open(Request(self._url + path, data, headers, method=method))

    def _open(self, request: Request) -> Record:
        with build_opener(ProxyHandler({})).open(request) as reply:
            return dict(json.load(reply))
