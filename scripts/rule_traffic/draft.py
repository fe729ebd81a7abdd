"""What a protocol builder is given, and what it returns."""

from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

from matching import matches
from rules import Rule
from solver import solve


class Message(NamedTuple):
    to_server: bool
    data: bytes


@dataclass
class Draft:
    rule: Rule
    to_server: bool  # the direction that the rule inspects
    rng: Random
    attempt: int
    opening: list[Message] = field(default_factory=list)  # played once a conversation
    exchange: list[Message] = field(default_factory=list)  # repeated to reach a threshold
    views: dict[str, bytes] = field(default_factory=dict)  # the buffers that Suricata should see

    def wants(self, buffer: str) -> bool:
        return buffer in self.rule.buffers

    def accepts(self, buffer: str, data: bytes) -> bool:
        return matches(self.rule.buffers.get(buffer, []), data)

    def value(self, buffer: str, default: bytes = b"", lead: bytes = b"", separator: bytes = b"") -> bytes:
        """The default if the rule is content with it, or else a solution."""
        if not self.wants(buffer) or (default and self.accepts(buffer, default)):
            return default
        return solve(self.rule.buffers[buffer], self.rng, lead, separator)

    def host_name(self, buffer: str, default: bytes = b"www.example.com") -> bytes:
        if self.rule.options.get("dotprefix") == buffer:
            return self.value(buffer, b"." + default, lead=b".").removeprefix(b".")
        name = self.value(buffer, default)
        for whole in (b"www" * name.startswith(b".") + name + b"com" * name.endswith(b"."), b"www" + name):
            if (name.startswith(b".") or name.endswith(b".")) and self.accepts(buffer, whole):
                return whole
        return name

    def show_host(self, buffer: str, name: bytes) -> None:
        self.views[buffer] = b"." * (self.rule.options.get("dotprefix") == buffer) + name
