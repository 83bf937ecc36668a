"""The files in config/ are valid, those at its top for both launchers."""

import subprocess

import pytest

from harness.lab import ROOT
from harness.launchers import Program


@pytest.mark.parametrize("validator", Program)
@pytest.mark.parametrize("example", sorted(path.name for path in ROOT.glob("config/*.yaml")))
def test_example_is_valid(lab, example, validator):
    env = {f"NODEPOOL_{name}": value for name, value in lab.env.items() if name.startswith("ZK_")}
    command = [validator.cli, "-c", ROOT / "config" / example, "config-validate"]
    assert subprocess.run(command, env=env).returncode == 0


def test_environment_example_is_valid_for_slipway():
    """Nodepool has no `manifests`."""
    example = ROOT / "config/environment/nodepool.yaml"
    assert subprocess.run([Program.SLIPWAY.cli, "-c", example, "config-validate"]).returncode == 0
