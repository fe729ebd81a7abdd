"""Compile a rule's PCRE with Python's re, and draw samples of it.

A sample is a list of cells, and a cell is the set of bytes allowed at one position, as a 256-bit mask. Keeping the
choice open lets a content and a pattern share bytes.
"""

import importlib
import re
import warnings
from collections.abc import Iterable
from functools import cache
from random import Random
from typing import Any

PARSER: Any = importlib.import_module("re._parser")  # private, so it has no type stubs
ANY = (1 << 256) - 1
FLAGS = {"i": re.IGNORECASE, "s": re.DOTALL, "m": re.MULTILINE, "x": re.VERBOSE}
ESCAPES = {r"\h": r"[ \t]", r"\R": r"(?:\r\n|\n|\r)", r"\z": r"\Z", r"\e": r"\x1b", r"\K": ""}


def mask(allowed: Iterable[int]) -> int:
    return sum(1 << byte for byte in set(allowed))


LETTERS = mask(range(97, 123))
PLAIN = LETTERS | mask(range(65, 91)) | mask(range(48, 58))
VISIBLE = mask(range(33, 127))
CATEGORIES = {"DIGIT": mask(range(48, 58)), "WORD": PLAIN | 1 << 95, "SPACE": mask(b" \t\r\n\f\v")}


def either_case(cell: int) -> int:
    return cell | (cell & LETTERS) >> 32 | (cell << 32) & LETTERS


@cache
def choices(cell: int) -> list[int]:
    """The bytes of a cell that are least likely to upset a protocol parser."""
    best = cell & LETTERS or cell & PLAIN or cell & VISIBLE or cell & 1 << 32 or cell & 1 << 10 or cell or ANY
    return [byte for byte in range(256) if best >> byte & 1]


def cells_of(text: bytes, nocase: bool = False) -> list[int]:
    return [either_case(1 << byte) if nocase else 1 << byte for byte in text]


@cache
def compiled(pattern: str, flags: str) -> re.Pattern[bytes] | None:
    """None if Python does not know the syntax."""
    pattern = re.sub(r"\\x\{(\w\w)\}", r"\\x\1", pattern)
    pattern = re.sub(r"(?<!\\)\\x([0-9a-fA-F])(?![0-9a-fA-F])", r"\\x0\1", pattern)
    pattern = re.sub(r"\\.", lambda escape: ESCAPES.get(escape[0], escape[0]), pattern)
    pattern = re.sub(r"\(\?<(?=\w)", "(?P<", pattern)
    pattern = re.sub(r"(\\[wds])-(?!\])", r"\1\\-", pattern)
    if "(?i)" in pattern:
        pattern, flags = pattern.replace("(?i)", ""), flags + "i"
    with warnings.catch_warnings(action="ignore"):
        try:
            return re.compile(pattern.encode("latin1"), sum({FLAGS.get(flag, 0) for flag in flags}))
        except (re.error, OverflowError):
            return None


@cache
def tree(regex: re.Pattern[bytes]) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return PARSER.parse(regex.pattern, regex.flags)


class Sample:
    """`stretch` is the most repeats to add to a quantifier's minimum."""

    def __init__(self, regex: re.Pattern[bytes], rng: Random, stretch: int) -> None:
        self.rng, self.stretch, self.flags = rng, stretch, regex.flags
        self.cells: list[int] = []
        self.at_start = self.at_end = False
        self.groups: dict[int, range] = {}
        self.ahead: list[tuple[int, list[int]]] = []
        self.walk(tree(regex))
        for start, cells in self.ahead:
            self.cells += [ANY] * (start + len(cells) - len(self.cells))
            for position, cell in enumerate(cells, start):
                self.cells[position] = self.cells[position] & cell or self.cells[position]

    def cell(self, kind: str, value: Any) -> int:
        if kind == "ANY":
            return ANY if self.flags & re.DOTALL else ANY ^ 1 << 10
        if kind == "IN":
            members = 0
            for member, argument in value:
                members |= 0 if member.name == "NEGATE" else self.cell(member.name, argument)
            return ANY ^ members if value[0][0].name == "NEGATE" else members
        if kind == "CATEGORY":
            return CATEGORIES[value.name.rpartition("_")[2]] ^ (ANY if "NOT" in value.name else 0)
        cell: int = (2 << value[1]) - (1 << value[0]) if kind == "RANGE" else 1 << value
        cell = either_case(cell) if self.flags & re.IGNORECASE else cell
        return ANY ^ cell if kind == "NOT_LITERAL" else cell

    def walk(self, nodes: Any) -> None:
        for code, value in nodes:
            kind, start = code.name, len(self.cells)
            if kind in ("LITERAL", "NOT_LITERAL", "ANY", "IN"):
                self.cells.append(self.cell(kind, value))
            elif kind == "BRANCH":
                self.walk(self.rng.choice(value[1]))
            elif kind == "SUBPATTERN":
                self.walk(value[3])
                self.groups[value[0]] = range(start, len(self.cells))
            elif kind == "ATOMIC_GROUP":
                self.walk(value)
            elif kind.endswith("_REPEAT"):
                extra = self.rng.randint(0, self.stretch) if start < 1000 else 0
                for _ in range(min(value[0] + extra, value[1])):
                    self.walk(value[2])
            elif kind == "GROUPREF":
                for position in self.groups.get(value, ()):
                    self.cells[position] = 1 << self.rng.choice(choices(self.cells[position]))
                    self.cells.append(self.cells[position])
            elif kind == "ASSERT" and value[0] > 0:
                self.walk(value[1])
                self.ahead.append((start, self.cells[start:]))
                del self.cells[start:]
            elif kind == "AT":
                self.at_start |= "BEGINNING" in value.name and not start
                self.at_end |= "END" in value.name
