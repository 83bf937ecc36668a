"""Slipway reads YAML as PyYAML does, and fills format strings as Python does.

The cases come from a seed. SLIPWAY_SEED picks another, and SLIPWAY_SCALE multiplies their number.
"""

import copy
import json
import math
import os
import re
import subprocess
import textwrap
from types import SimpleNamespace

import pytest
import yaml

from harness.launchers import Program
from harness.samples import Samples

SEED = int(os.environ.get("SLIPWAY_SEED", "1"))
SCALE = int(os.environ.get("SLIPWAY_SCALE", "1"))
REFUSED = "refused"
# The manual lists both kinds of difference. What only Slipway refuses, by its message:
STRICTER = {
    "an invisible line break": r"[\x85\u2028\u2029]",
    "a BOM must not appear": r"\ufeff",
    "disagree on a second <<": r"<<((?!k\d: &)[\s\S])*<<",
    "wrongly indented line in block scalar": r"[|>][-+\d]*( #.*)?\n\s*#",
    "comments must be separated": r"""["'\]}]#|[|>][-+\d]*#""",
    "cannot start with '-'": r"[\s,\[{]-[,\[\]{}]",
    "simple key expected": r"\n *[|>]",
    "an anchor's name takes only": r"&[\w-]*[:?,\]}%@`]",
    "text that starts with ? or : in quotes": r"[\[{,]\s*([!&]\S+\s+)?[?:]\S",
}
# What only PyYAML refuses:
LAXER = (
    r"\t|[\s\[,](=|<<)[\s\],}]|[\s\[{,]:|:[\],}]|!!int [-+]?0[BX]|0[bx]_+\b"
    r"|[{,][^:]*[\r\n][^:]*:|&[\w-]+[\[{]"
)


@pytest.fixture
def samples():
    return Samples(SEED)


@pytest.fixture
def preview(tmp_path):
    """Runs `resource-template` on a label with these templates, for a request given as YAML."""

    def run(request, *flags, templates=None):
        label = {"name": "l", "cloud-image": "i", "flavor-name": "f"}
        label["dynamic-instance-properties"] = templates or {}
        provider = {"name": "p", "cloud": "c", "cloud-images": [{"name": "i"}]}
        provider["pools"] = [{"name": "main", "labels": [label]}]
        config = {"labels": [{"name": "l"}], "providers": [provider]}
        (tmp_path / "nodepool.yaml").write_text(json.dumps(config, ensure_ascii=False))
        (tmp_path / "request.yaml").write_bytes(request.encode())
        command = [Program.SLIPWAY.cli, "-c", "nodepool.yaml", "resource-template", "l", "--json"]
        command += ["--request", "request.yaml", *flags]
        done = subprocess.run(command, cwd=tmp_path, env={}, capture_output=True, timeout=60)
        if done.returncode == 1 and re.search(rb"request\.yaml:\d+:\d+: ", done.stderr):
            return REFUSED, done.stderr.decode()
        assert done.returncode == 0, (request, done.stderr)
        return json.loads(done.stdout), ""

    return run


class Loader(yaml.CSafeLoader):
    """Nodepool's loader, with the manual's rules for what JSON cannot hold."""

    def construct_mapping(self, node, deep=False):
        if not isinstance(node, yaml.MappingNode):
            raise yaml.YAMLError("expected a mapping")
        self.flatten_mapping(node)
        pairs = self.construct_pairs(node, deep=True)
        if any(isinstance(key, list | dict) for key, _ in pairs):
            raise yaml.YAMLError("unhashable key")
        return {key if isinstance(key, str) else json.dumps(key): value for key, value in pairs}

    def flatten_mapping(self, node):
        """Copies keys, or PyYAML 6.0.5 lets the later in a list win if it merges the earlier."""
        super().flatten_mapping(node)
        node.value = [(copy.copy(key), value) for key, value in node.value]

    def finite(self, node):
        number = self.construct_yaml_float(node)
        return number if math.isfinite(number) else node.value

    def of_64_bits(self, node):
        number = self.construct_yaml_int(node)
        return number if -(2**63) <= number < 2**64 else node.value


Loader.add_constructor("tag:yaml.org,2002:timestamp", Loader.construct_scalar)
Loader.add_constructor("tag:yaml.org,2002:float", Loader.finite)
Loader.add_constructor("tag:yaml.org,2002:int", Loader.of_64_bits)


def as_request(documents):
    """Anchors are renamed, since a name may be defined only once in a file."""
    parts = []
    for index, document in enumerate(documents):
        document = re.sub(r"([&*])(?=a\d|id\d)", rf"\1n{index}", document)
        parts.append(f" case{index}:\n{textwrap.indent(document, '  ')}")
    return "requestor_data:\n" + "\n".join(parts)


def by_pyyaml(request):
    try:
        return json.dumps(yaml.load(request, Loader).get("requestor_data"), sort_keys=True)
    except (yaml.YAMLError, ValueError, KeyError, IndexError):
        return REFUSED


def differences(preview, documents):
    """Reads all in one process, and halves them only to find those that differ."""
    request = as_request(documents)
    expected, (found, why) = by_pyyaml(request), preview(request, "--print-vars")
    if found != REFUSED:
        found = json.dumps(found["request"]["requestor_data"], sort_keys=True)
    if len(documents) == 1:
        stricter = any(
            words in why and re.search(form, request) for words, form in STRICTER.items()
        )
        laxer = expected == REFUSED and re.search(LAXER, request)
        return [] if found == expected or stricter or laxer else [(request, expected, found, why)]
    if found == expected != REFUSED:
        return []
    half = len(documents) // 2
    return differences(preview, documents[:half]) + differences(preview, documents[half:])


def compare(preview, documents):
    """A document that may be refused needs a process of its own, so only some are tried."""
    together, apart = [], []
    for document in documents:
        request = as_request([document])
        doubtful = by_pyyaml(request) == REFUSED or re.search("|".join(STRICTER.values()), request)
        (apart if doubtful else together).append(document)
    assert len(together) > len(documents) / 5
    batches = [together[start : start + 100] for start in range(0, len(together), 100)]
    batches += [[document] for document in apart[: 30 * SCALE]]
    return [difference for batch in batches for difference in differences(preview, batch)]


@pytest.mark.parametrize("kind", ["dumped", "typed", "block", "merging"])
def test_yaml_is_read_as_pyyaml_reads_it(preview, samples, kind):
    assert compare(preview, [getattr(samples, kind)() for _ in range(500 * SCALE)]) == []


def test_damaged_yaml_is_never_misread(preview, samples):
    kinds = [samples.dumped, samples.typed, samples.block, samples.merging]
    documents = [samples.mutated(samples.choice(kinds)()) for _ in range(500 * SCALE)]
    assert compare(preview, documents) == []


def by_python(template, request):
    """None where Nodepool leaves the value out. A server's metadata is cut at 255 characters."""
    try:
        text = template.format(request=SimpleNamespace(**request))
        return text.encode().decode()[:255]
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError):
        return None


def test_format_strings_are_filled_as_python_fills_them(preview, samples):
    wrong, filled = [], 0
    for _ in range(5 * SCALE):
        data = [samples.choice([samples.number(), samples.value(2)]) for _ in range(200)]
        request = {"labels": ["9"], "requestor_data": data}
        templates = {f"t{index}": samples.template(len(data)) for index in range(900)}
        shown, _ = preview(yaml.safe_dump(request, sort_keys=False), templates=templates)
        metadata = shown[0]["server"]["metadata"]
        for key, template in templates.items():
            expected = by_python(template, request)
            filled += expected is not None
            if metadata.get(key) != expected:
                wrong.append((template, expected, metadata.get(key)))
    assert wrong == []
    assert filled > 1000 * SCALE
