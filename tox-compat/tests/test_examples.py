"""The files in config/ are valid, those at its top for both launchers."""

import subprocess

import pytest
import yaml

from harness.lab import ROOT
from harness.launchers import Program


@pytest.mark.parametrize("validator", Program)
@pytest.mark.parametrize("example", sorted(path.name for path in ROOT.glob("config/*.yaml")))
def test_example_is_valid(lab, example, validator, tmp_path):
    env = {f"NODEPOOL_{name}": value for name, value in lab.env.items() if name.startswith("ZK_")}
    path = ROOT / "config" / example
    if (example, validator) == ("azure.yaml", Program.NODEPOOL):
        # Nodepool has no container groups.
        config = yaml.safe_load(path.read_text())
        config["providers"] = [it for it in config["providers"] if it["name"] != "azure-groups"]
        path = tmp_path / example
        path.write_text(yaml.safe_dump(config))
    command = [validator.cli, "-c", path, "config-validate"]
    assert subprocess.run(command, env=env).returncode == 0


def test_environment_example_is_valid_for_slipway():
    """Nodepool has no `manifests`."""
    example = ROOT / "config/environment/nodepool.yaml"
    assert subprocess.run([Program.SLIPWAY.cli, "-c", example, "config-validate"]).returncode == 0
