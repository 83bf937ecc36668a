"""Certificates as admins make them, TLS fronts that use them, and who can log in through those."""

import ssl
import subprocess
from collections.abc import Mapping
from pathlib import Path

from harness.launchers import Program
from harness.site import Site

NAMED = "-addext subjectAltName=IP:127.0.0.1"


def make_certificates(folder: Path) -> None:
    """`ca` signs `server` and the v1 `client`. `own` and `other` sign themselves."""

    def openssl(arguments: str) -> bool:
        done = subprocess.run(["openssl", *arguments.split()], cwd=folder, capture_output=True)
        return done.returncode == 0

    for name, options in {
        "ca": "-x509 -addext keyUsage=keyCertSign",
        "own": f"-x509 {NAMED}",
        "other": f"-x509 {NAMED}",
        "server": f"-x509 {NAMED} -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE",
        "client": "-new -out client.csr",
    }.items():
        key = f"-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key"
        if not openssl(f"req {key} -subj /CN={name} -out {name}.pem {options}"):
            raise RuntimeError(f"openssl cannot make {name}")
    # From 3.2 on, OpenSSL needs to be told.
    sign = "x509 -req -in client.csr -CA ca.pem -CAkey ca.key -out client.pem"
    if not (openssl(f"{sign} -x509v1") or openssl(sign)):
        raise RuntimeError("openssl cannot sign the client's certificate")


def front(folder: Path, name: str, wants_client: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / f"{name}.pem", folder / f"{name}.key")
    if wants_client:
        context.load_verify_locations(folder / "ca.pem")
        context.verify_mode = ssl.CERT_REQUIRED
    return context


def attempts(site: Site, script: str, variables: Mapping[str, str]) -> tuple[bool, bool, str]:
    """Whether Slipway logs in, whether `script` does in Nodepool's Python, and what they say."""
    python = Program.NODEPOOL.cli.with_name("python")
    commands: list[list[str | Path]] = [
        [Program.SLIPWAY.cli, "-c", site.config, "doctor"],
        [python, "-c", script],
    ]
    env = {"HOME": str(site.dir), "PATH": "/usr/bin:/bin", **variables}
    ours, theirs = (
        subprocess.run(it, env=env, cwd=site.dir, capture_output=True, text=True) for it in commands
    )
    said = ours.stdout + ours.stderr + theirs.stderr[-1000:]
    return " accepts it" in ours.stdout, theirs.returncode == 0, said
