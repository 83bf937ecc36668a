"""Checks the layers: which crates a crate may import, and that no modules import each other."""

import re
import sys
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path, PurePath

ROOT = Path(__file__).resolve().parents[1]

# The first pattern that matches a crate's folder gives the folders that it may import.
MAY_IMPORT = {
    "libs/*": ["libs/*"],
    "core/types": ["libs/yaml"],
    "core/model": ["core/types", "libs/*"],
    "core/planner": ["core/types", "core/model"],
    "core/zookeeper": ["core/types", "core/model", "libs/http", "libs/yaml"],
    "core/launcher": ["core/*", "drivers/api"],
    "drivers/api": ["core/types", "libs/*"],
    "drivers/kube": ["drivers/api", "libs/*"],
    "drivers/cloud": ["drivers/api", "libs/*"],
    "drivers/*": ["drivers/api", "drivers/kube", "drivers/cloud", "libs/*"],
    "simulation": ["core/*", "drivers/api"],
    "src": ["*/*"],
}
# Decisions are made without a runtime, so that they can be tested and explained without one.
WITHOUT_TOKIO = ["slipway-model", "slipway-planner"]


def broken_layers() -> Iterator[str]:
    workspace = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["dependencies"]
    folders = {name: PurePath(it["path"]) for name, it in workspace.items() if "slipway" in name}
    for folder in [*folders.values(), PurePath("simulation"), PurePath("src")]:
        allowed = next(rule for pattern, rule in MAY_IMPORT.items() if folder.match(pattern))
        manifest = ROOT / ("" if folder.match("src") else folder) / "Cargo.toml"
        for name in tomllib.loads(manifest.read_text())["dependencies"]:
            if name in folders and not any(map(folders[name].match, allowed)):
                yield f"{folder} may not import {folders[name]}"
            if name == "zookeeper-client" and not folder.match("core/zookeeper"):
                yield f"{folder} may not import {name}"


def runtimes() -> Iterator[str]:
    needs: dict[str, list[str]] = defaultdict(list)
    for package in tomllib.loads((ROOT / "Cargo.lock").read_text())["package"]:
        needs[package["name"]] += [it.split()[0] for it in package.get("dependencies", [])]
    for name in WITHOUT_TOKIO:
        reached, unread = set[str](), [name]
        while unread:
            new = set(needs[unread.pop()]) - reached
            reached |= new
            unread += new
        if "tokio" in reached:
            yield f"{name} depends on tokio"


def module_cycles(source: Path) -> Iterator[str]:
    """Follows `crate::` and `super::` paths between modules that have the same parent."""
    modules = {
        file: tuple(
            part for part in file.relative_to(source).with_suffix("").parts if part != "mod"
        )
        for file in source.rglob("*.rs")
        if "tests" not in file.with_suffix("").parts[len(source.parts) :]
    }
    imports = defaultdict(set)
    for file, module in modules.items():
        code = re.sub(r"//.*", "", file.read_text().split("#[cfg(test)]\nmod tests {")[0])
        for base, path, group in re.findall(
            r"\b(crate|super)((?:::\w+)*)(?:::\{([^;]*)\};)?", code
        ):
            start = (() if base == "crate" else module[:-1]) + tuple(path.split("::")[1:])
            for target in [start, *((*start, name) for name in re.findall(r"\w+", group))]:
                for depth in range(1, len(module) + 1):
                    one, other = module[:depth], target[:depth]
                    if one != other and one[:-1] == other[:-1] and other in modules.values():
                        imports["::".join(one)].add("::".join(other))
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        yield f"{source.relative_to(ROOT)}: {' is imported by '.join(error.args[1])}"


def main() -> None:
    sources = [ROOT / "src", *ROOT.glob("[cdl]*/*/src"), ROOT / "simulation/src"]
    cycles = [cycle for source in sources for cycle in module_cycles(source)]
    sys.exit("\n".join([*broken_layers(), *runtimes(), *cycles]) or None)


if __name__ == "__main__":
    main()
