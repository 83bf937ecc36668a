"""The .deb, unpacked and never installed, is all that a site needs."""

import gzip

from harness.lab import ROOT, output
from harness.launchers import Program
from harness.site import POD


def test_packaged_program_launches_a_pod(site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLIPWAY", str(Program.SLIPWAY.cli))
    monkeypatch.setenv("DPKG_DEB_COMPRESSOR_TYPE", "none")  # A debug build is large.
    output(ROOT / "dev", "package", ".")
    (deb,) = tmp_path.glob("slipway_*.deb")
    output("dpkg", "-x", deb, "root")
    usr = tmp_path / "root/usr"

    assert "libc6 (>= " in output("dpkg-deb", "--field", deb, "Depends")
    assert [each.name for each in (usr / "bin").iterdir()] == ["slipway"]
    assert b".TH " in gzip.decompress((usr / "share/man/man1/slipway.1.gz").read_bytes())
    for completions in [
        "bash-completion/completions/slipway",
        "zsh/vendor-completions/_slipway",
        "fish/vendor_completions.d/slipway.fish",
    ]:
        assert "config-validate" in (usr / "share" / completions).read_text()
    unit = (usr / "lib/systemd/system/slipway.service").read_text()
    assert "ExecStart=/usr/bin/slipway launcher -f" in unit
    names = usr / "lib/slipway/bin"
    assert "--no-webapp" in output(names / "nodepool-launcher", "--help")
    example = usr / "share/doc/slipway/examples/kubernetes.yaml"
    output(names / "nodepool", "-c", example, "config-validate")
    for file in "rbac/environments.yaml", "aws-policy.json", "nodepool.schema.json":
        assert (example.parent / file).read_text() == (ROOT / "config" / file).read_text()

    monkeypatch.setenv("SLIPWAY", str(usr / "bin/slipway"))
    site.configure(site.provider([POD]))
    with site.launcher(Program.SLIPWAY) as launcher:
        assert launcher.process.args[0] == usr / "bin/slipway"
        (node,) = site.take("pod").nodes
        (pod,) = site.lab.objects("pods", f"--namespace={site.name}-{node.id}")
        assert pod["status"]["phase"] == "Running"
