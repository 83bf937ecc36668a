"""Both programs' commands and routes give the same output for the same ZooKeeper data."""

import json
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from harness.cloud import Project
from harness.lab import ROOT
from harness.launchers import Program
from harness.site import POD, Site
from harness.web import serving

BATCH = ROOT / "tox-compat/harness/nodepool_batch.py"
TOKEN = "planted-token-8d1f"
# A day and an hour and a half, so that only the minutes of an age change during a test.
THEN = time.time() - 91_800.25
IMAGES = "/nodepool/images"
UPLOADS = f"{IMAGES}/debian-13/builds/b1/providers/east/images"
DISKIMAGES = [{"name": "debian-13"}, {"name": "fresh"}, {"name": "resting", "pause": True}]


def record(state, **keys):
    return {"state": state, "state_time": THEN, **keys}


def node(state, provider="east", **keys):
    return record(state, **{"provider": provider, "pool": "main", "type": ["a", "b"]} | keys)


def seed(site, **more):
    zookeeper = site.zuul.client.client
    request = dict.fromkeys(["requestor_data", "provider", "created_time", "tenant_name"])
    request |= {"requestor": "zuul", "node_types": ["a", "a"], "event_id": None}
    znodes = {
        "/nodepool/nodes/0000000101": node(
            "in-use",
            "west",
            external_id="main-0000000101",
            connection_port={"namespace": "n", "token": TOKEN},
            allocated_to="200-0000000007",
        ),
        "/nodepool/nodes/0000000102": node(
            "hold",
            "west",
            public_ipv4="192.0.2.1",
            public_ipv6="2001:db8::1",
            az="z1",
            connection_port="2222",
            comment="café 日本 𝄞\nsecond line",
            user_data={"tries": [1, 2.5, 1e22], "quote": "it's", "none": None},
            driver_data={"slot": 0, "spot": True},
        ),
        "/nodepool/nodes/0000000103": node("ready", "west", type="old", ssh_port=23),
        "/nodepool/nodes/0000000104": node("ready", "west", connection_port=None, username=None),
        "/nodepool/requests/200-0000000007": record(
            "fulfilled", nodes=["0000000101"], declined_by=["x", "y"], **request
        ),
        "/nodepool/requests/100-0000000008": record("failed", relative_priority=3, **request),
        f"{IMAGES}/debian-13/builds/b1": record("ready", builder="nb1", formats="raw,qcow2"),
        f"{UPLOADS}/0000000001": record("ready", external_id="i-1", external_name="debian-1"),
        f"{UPLOADS}/0000000004": record("uploading"),
        f"{UPLOADS}/lock": None,
        f"{IMAGES}/debian-13/builds/b1/providers/west/images/0000000000": record("failed"),
        f"{IMAGES}/debian-13/request-build": None,
        f"{IMAGES}/busy/request-build": None,
        f"{IMAGES}/busy/builds/lock/{'a' * 32}__lock__0000000000": None,
        f"{IMAGES}/busy/builds/b2": record("building"),
        f"{IMAGES}/resting/builds/b3": record("ready"),
        f"{IMAGES}/resting/builds/b3/providers/east/images": None,
        f"{IMAGES}/resting/pause": None,
        **more,
    }
    for path, content in znodes.items():
        zookeeper.create(path, json.dumps(content).encode() if content else b"", makepath=True)
    zookeeper.Lock("/nodepool/nodes/0000000101/lock").acquire()


def run_all(site, program, commands):
    """The status and output of each command. What follows a `<` is its input."""
    split = (command.partition("<") for command in commands)
    calls = [(["-c", str(site.config), *words.split()], answer) for words, _, answer in split]
    env = {"HOME": str(site.dir), "KUBECONFIG": site.lab.env["KUBECONFIG"]}

    def run(command, text):
        return subprocess.run(
            command, input=text, env=env, cwd=site.dir, stdout=subprocess.PIPE, text=True
        )

    if program is Program.NODEPOOL:
        python = program.cli.with_name("python")
        return json.loads(run([python, "-P", BATCH], json.dumps(calls)).stdout)
    done = (run([program.cli, *arguments], answer) for arguments, answer in calls)
    return [(each.returncode, each.stdout) for each in done]


def settled(text):
    """Without the minutes of ages, and with rows sorted, since Nodepool's have no order."""
    text = re.sub(r"(\d\d:\d\d):\d\d:\d\d", r"\1:mm:ss", text)
    if text.startswith("[{"):
        return sorted(text[2:-2].split("}, {"))
    parts = re.split(r"(?m)^(\+[-+]*\+)$", text)
    return [sorted(part.split("\n")) for part in parts]


def image_delete(upload):
    return f"image-delete --provider east --image debian-13 --build-id b1 --upload-id {upload}"


# Each with its exit status.
COMMANDS = [
    ("list --detail", 0),
    ("request-list", 0),
    ("image-list", 0),
    ("dib-image-list", 0),
    ("info east", 0),
    ("info west", 0),
    ("info nowhere", 0),
    ("alien-image-list nowhere", 0),
    ("hold 0000000103", 0),
    ("hold 7", 0),
    ("delete 0000000104", 0),
    ("delete 7 --now", 0),
    ("delete 0000000101", 1),
    ("delete 0000000102 --now", 0),
    ("delete 0000000105 --now", 0),
    ("delete", 2),
    ("image-build fresh", 0),
    ("image-build resting", 1),
    ("image-build unknown", 1),
    ("image-pause busy", 0),
    ("image-pause busy", 0),
    ("image-pause unknown", 1),
    ("image-unpause resting", 0),
    ("image-unpause unknown", 0),
    ("image-status", 0),
    ("export-image-data backup.json", 0),
    (image_delete("0000000001"), 0),
    (image_delete("0000000004"), 0),
    (image_delete("0000000009"), 0),
    ("dib-image-delete debian-13-b1", 0),
    ("dib-image-delete busy-b2", 0),
    ("dib-image-delete busy-b9", 0),
    ("dib-image-delete busy", 1),
    ("image-list", 0),
    ("dib-image-list", 0),
    # Nodepool would also erase nodes in use and on hold, so only west has such.
    ("erase east <n\n", 0),
    ("erase east", 1),
    ("erase east <Y\n", 0),
    ("erase nowhere --force", 0),
    ("info east", 0),
    ("list", 0),
    ("import-image-data backup.json", 0),
    ("import-image-data missing.json", 1),
    ("image-list", 0),
]


def test_commands_print_and_change_the_same(lab):
    def outcome(program):
        with closing(Site(lab)) as site:
            site.configure(site.provider([POD]), diskimages=DISKIMAGES)
            ours = node("used", site.name, pool=site.name, external_id=f"{site.name}-0000000105")
            more = {"/nodepool/nodes/0000000105": ours, "/nodepool/nodes/0000000106": node("ready")}
            seed(site, **more)
            results = run_all(site, program, [command for command, _ in COMMANDS])
            backup = site.dir / "backup.json"
            return {
                "statuses": [status for status, _ in results],
                "outputs": [text.replace(site.name, "s" * len(site.name)) for _, text in results],
                "backup": (json.loads(backup.read_text()), backup.stat().st_mode),
                "next upload": site.zuul.client.client.create(f"{UPLOADS}/", sequence=True),
            }

    with ThreadPoolExecutor() as threads:
        expected, found = threads.map(outcome, [Program.NODEPOOL, Program.SLIPWAY])
    assert (
        list(zip((command for command, _ in COMMANDS), found["statuses"], strict=True)) == COMMANDS
    )
    assert found["statuses"] == expected["statuses"]
    for (command, _), ours, theirs in zip(
        COMMANDS, found["outputs"], expected["outputs"], strict=True
    ):
        assert settled(ours) == settled(theirs), f"{command}\n{ours}\n{theirs}"
        assert TOKEN not in ours
    assert found["backup"] == expected["backup"]
    assert found["next upload"] > f"{UPLOADS}/0000000004"


def test_alien_images_are_found_in_openstack(site):
    """Nodepool 11 cannot be compared here: it starts no provider, warns, and lists nothing."""
    glance = Project(site).member.image
    known, alien, _ = (
        glance.post("/images", json={"name": name, "nodepool_build_id": build}).json()["id"]
        for name, build in [("known", "b0"), ("alien", "b0"), ("uploading", "b1")]
    )
    provider = {"name": "east", "cloud": "lab", "diskimages": [{"name": "debian-13"}], "pools": []}
    site.configure(provider, diskimages=DISKIMAGES)
    seed(site, **{f"{UPLOADS}/0000000002": record("ready", external_id=known)})
    commands = ["alien-image-list --json", "alien-image-list west --json"]
    results = run_all(site, Program.SLIPWAY, commands)
    expected = [(0, [{"provider": "east", "name": "alien", "image_id": alien}]), (0, [])]
    assert [(status, json.loads(text)) for status, text in results] == expected


LISTINGS = ["node-list", "request-list", "image-list", "dib-image-list", "image-status"]
ACCEPTS = [
    "*/*",
    "application/*",
    "text/html",
    "application/json, text/plain, */*",
    "text/*;q=0.5, APPLICATION/JSON;q=0.6",
    "application/json;q=0, */*",
    "nonsense",
]
REQUESTS = [
    *(
        (f"/{route}", headers)
        for route in [*LISTINGS, "label-list", "ready", "node-list?fields=state,id,unknown"]
        for headers in [{}, {"Accept": "application/json"}]
    ),
    *(("/label-list", {"Accept": accept}) for accept in ACCEPTS),
    ("/node-list?node_id=0000000102&fields=id%2Ccomment", {}),
    ("/node-list?node_id=7", {}),
    ("/node-list?node_id=7", {"Accept": "application/json"}),
    ("/node-list?node_id=&fields=", {}),
    ("/label-list", {"If-Modified-Since": "Fri, 01 Jan 2100 00:00:00 GMT"}),
    ("/label-list", {"If-Modified-Since": "Sat, 01 Jan 2000 00:00:00 GMT"}),
]


def test_routes_answer_the_same(site):
    def gist(page):
        names = ["content-type", "cache-control", "access-control-allow-origin"]
        dates = [re.sub(r"\w", "x", page.headers[name]) for name in ["last-modified", "expires"]]
        assert TOKEN not in page.body
        return page.status, [page.headers.get(name) for name in names], dates, settled(page.body)

    # Nodepool's /dib-image-list misses the pauses that its command shows.
    seed(site, **{f"{IMAGES}/fresh/pause": None})
    site.zuul.client.client.delete(f"{IMAGES}/resting/pause")
    provider = site.provider([POD])
    with (
        serving(site, Program.NODEPOOL, provider) as theirs,
        serving(site, Program.SLIPWAY, provider, details=True) as ours,
    ):
        for request in REQUESTS:
            assert gist(ours.get(*request)) == gist(theirs.get(*request)), request
        for path in ["/nodes", "/node-list/", "/node-list.json"]:
            assert ours.get(path).status == theirs.get(path).status == 404
