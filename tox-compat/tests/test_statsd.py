"""A dashboard finds the same keys after one launch, but for what doc/migrating.md excepts."""

import re
import socket
from contextlib import closing, suppress

from harness.lab import until
from harness.launchers import Program
from harness.site import NAMESPACE, Site

NO_COUNTERPART = re.compile(r"nodepool\.launcher\..*\.zk\.(image_cache\..*|.*\.playback_queue)")
IN_USE = {f"nodepool.{of}nodes.in-use" for of in ("", "provider.site.", "label.namespace.")}
# One of each group of keys that is sent on its own.
ENDINGS = (
    ".launch.ready",
    ".addressable_requests",
    ".node_cache.event_queue",
    ".max_servers",
    ".cores",
)
UNSTEADY = re.compile(r"\.zk\.|addressable_requests")


class Statsd:
    """Keeps the last value of each key and type, with the site's name made the same for all."""

    def __init__(self, site):
        self.site = site
        self.values = {}
        self.socket = socket.socket(type=socket.SOCK_DGRAM)
        self.socket.bind(("127.0.0.1", 0))
        self.socket.setblocking(False)

    def close(self):
        self.socket.close()

    def read(self):
        with suppress(BlockingIOError):
            while True:
                for line in self.socket.recv(65536).decode().splitlines():
                    key, value, kind = re.split("[:|]", line.replace(self.site.name, "site"))
                    self.values[key, kind] = value
        return self.values

    def has_seen_a_whole_launch(self):
        values = self.read()
        nodes = {key for (key, _), value in values.items() if ".nodes." in key and value != "0"}
        return nodes == IN_USE and all(
            any(key.endswith(end) for key, _ in values) for end in ENDINGS
        )


def one_launch(lab, program):
    with closing(Site(lab)) as site, closing(Statsd(site)) as statsd:
        limits = [{"tenant-name": "example.org", "max-servers": 3, "max-cores": 8}]
        provider = site.provider([NAMESPACE], {"max-servers": 5})
        site.configure(provider, **{"tenant-resource-limits": limits})
        host, port = statsd.socket.getsockname()
        site.start(program, STATSD_HOST=host, STATSD_PORT=str(port))
        site.take("namespace")
        until(f"{program}'s figures", statsd.has_seen_a_whole_launch)
        return statsd.read()


def test_one_launch_sends_the_same_keys(lab):
    ours = one_launch(lab, Program.SLIPWAY)
    theirs = {
        (key, kind): value
        for (key, kind), value in one_launch(lab, Program.NODEPOOL).items()
        if value != "inf" and not NO_COUNTERPART.fullmatch(key)
    }
    assert ours.keys() == theirs.keys()

    # Timers and the lengths of queues differ from run to run.
    steady = [(key, kind) for key, kind in theirs if kind != "ms" and not UNSTEADY.search(key)]
    assert {each: ours[each] for each in steady} == {each: theirs[each] for each in steady}
