#!/usr/bin/env python3
"""Fails if files in src/ use each other in a circle, or a top-level module uses one that it may not.

Usage: check-layers.py [SRC]

A file uses the files that define what it names, found through re-exports, and those that add a method which it calls to
a type which it names. A re-export is a use too, so a mod.rs may not define what its children use. Tests do not count.
"""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path

# Each may use only those before it. Those joined by a comma may not use each other.
ORDER = """
error text decompress frame quic process batch table config port expression signatures filter kernel device flow engine
daemon,tools cli,library
"""
RANKS = {name: rank for rank, names in enumerate(ORDER.split()) for name in names.split(",")}
OPENCL_USER = "device"

NOT_CODE = re.compile(r"""//[^\n]*|/\*.*?\*/|\b[bc]?r(#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.[^']*|[^'\\])'""", re.DOTALL)
USE = re.compile(r"\buse\s+([^;<]+);")

Name = tuple[str, ...]


def item_end(code: str, start: int) -> int:
    """Where the item, field or statement that begins at `start` ends."""
    is_item = re.match(r"\s*(#\[.*\]\s*)*(pub\S*\s+)?(fn|impl|struct|enum|type|const|static)\b", code[start:])
    depth = 0
    for at in range(start, len(code)):
        depth += (code[at] in "([{") - (code[at] in ")]}")
        if depth < 0:
            return at
        if depth == 0 and code[at] in (";}" if is_item else ";},"):
            return at + 1
    return len(code)


def use_paths(tree: str) -> Iterator[tuple[str, Name]]:
    """Each path in a `use`, with the name that it gets."""
    outer: list[Name] = [()]
    for text, sign in re.findall(r"([^{},]*)([{},])", tree + ","):
        written, _, alias = text.partition(" as ")
        path = outer[-1] + tuple(re.findall(r"\w+|\*", written))
        if sign == "{":
            outer.append(path)
        elif text.strip():
            path = path[:-1] if path[-1] == "self" else path
            yield alias.strip() or path[-1], path
        if sign == "}":
            outer.pop()


class Module:
    def __init__(self, file: Path) -> None:
        self.file = file
        code = NOT_CODE.sub(" ", file.read_text())
        while test := re.search(r"#\[cfg\(test\)\]", code):
            code = code[: test.start()] + code[item_end(code, test.end()) :]
        self.imports = [pair for tree in USE.findall(code) for pair in use_paths(tree)]
        self.code = USE.sub("", code)
        self.items = set(re.findall(r"\b(?:struct|enum|trait|type|fn|const|static)\s+(?=(\w+))", self.code))

    def paths(self) -> list[Name]:
        inline = re.findall(r"(?<![\w:])\w+(?:::\w+)+", self.code)
        return [path for _, path in self.imports] + [tuple(path.split("::")) for path in inline]

    def added_methods(self) -> Iterator[tuple[str, str]]:
        """The methods that it offers on types from other files, each after its type."""
        for impl in re.finditer(r"^impl(?:<.*?>)? (\w+)(?:<.*>)? \{", self.code, re.MULTILINE):
            if impl[1] not in self.items:
                body = self.code[impl.start() : item_end(self.code, impl.start())]
                yield from ((impl[1], method) for method in re.findall(r"\bpub\S* (?:\w+ )?fn (\w+)", body))

    def calls(self, owner: str, method: str) -> bool:
        """A guess, since only the compiler knows a receiver's type."""
        found = re.search(rf"\b{owner}\b", self.code) and re.search(rf"\.{method}\(|::{method}\b", self.code)
        return bool(found) and method not in self.items


Crate = dict[Name, Module]


def read_modules(file: Path, name: Name = ()) -> Crate:
    crate = {name: Module(file)}
    folder = file.parent if file.stem in ("lib", "mod") else file.with_suffix("")
    for child in re.findall(r"\bmod (\w+);", crate[name].code):
        for path in filter(Path.exists, [folder / f"{child}.rs", folder / child / "mod.rs"]):
            crate |= read_modules(path, (*name, child))
    return crate


def resolve(crate: Crate, at: Name, path: Name, seen: frozenset[tuple[Name, str]] = frozenset()) -> Name | None:
    """The module that defines what `path` means in the module `at`. None for a whole module, or a foreign item."""
    if not path or (at, path[0]) in seen:
        return None
    first, rest = path[0], path[1:]
    step = {"crate": (), "super": at[:-1], "self": at}.get(first, (*at, first))
    # A function may share a module's name.
    if step in crate and (rest or first not in crate[at].items):
        return resolve(crate, step, rest, seen)
    if first == "*" or (first in crate[at].items and not (rest and first.islower())):
        return at
    named = [target + rest for alias, target in crate[at].imports if alias == first]
    globbed = [target[:-1] + path for alias, target in crate[at].imports if alias == "*"]
    found = (resolve(crate, at, target, seen | {(at, first)}) for target in named or globbed)
    return next((home for home in found if home is not None), None)


def uses_of(crate: Crate) -> dict[Name, set[Name]]:
    added = [(home, *pair) for home, module in crate.items() for pair in module.added_methods()]
    uses = {}
    for name, module in crate.items():
        homes = {resolve(crate, name, path) for path in module.paths()}
        homes |= {home for home, owner, method in added if home[:1] == name[:1] and module.calls(owner, method)}
        uses[name] = {home for home in homes if home is not None and home != name}
    return uses


def faults(crate: Crate) -> Iterator[str]:
    def is_ranked(name: Name) -> bool:
        return bool(name) and name[0] in RANKS

    uses = {name: set(filter(is_ranked, used)) for name, used in uses_of(crate).items() if is_ranked(name)}
    for name, used in uses.items():
        if name[0] != OPENCL_USER and any(path[0] == "opencl3" for path in crate[name].paths()):
            yield f"{crate[name].file} names opencl3, which only {OPENCL_USER} may"
        for other in sorted(used):
            if other[0] != name[0] and RANKS[other[0]] >= RANKS[name[0]]:
                yield f"{crate[name].file} uses {crate[other].file}, but {name[0]} may not use {other[0]}"
    while True:
        try:
            TopologicalSorter({name: sorted(used) for name, used in uses.items()}).prepare()
            return
        except CycleError as error:
            circle = error.args[1][::-1]
            yield "circle: " + " -> ".join(str(crate[name].file) for name in circle)
            for name, other in pairwise(circle):
                uses[name].remove(other)


if __name__ == "__main__":
    src = Path(sys.argv[1] if len(sys.argv) > 1 else "src")
    sys.exit("\n".join(faults(read_modules(src / "lib.rs"))) or 0)
