"""Parse Suricata rules, as far as making traffic for them needs."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

UNBOUNDED = 1 << 30
RAW = "payload"


@dataclass(frozen=True)
class Content:
    text: bytes
    negated: bool = False
    nocase: bool = False
    relative: bool = False
    skip: int = 0  # offset or distance
    span: int = UNBOUNDED  # depth or within
    at_end: bool = False


@dataclass(frozen=True)
class Pcre:
    pattern: str
    flags: str
    negated: bool = False
    relative: bool = False
    spoiled: bool = False  # wanted: a sample with one wrong byte


@dataclass(frozen=True)
class Size:
    """bsize, dsize and urilen, or isdataat, which may count from the last match."""

    low: int
    high: int
    relative: bool = False


@dataclass(frozen=True)
class Number:
    """byte_test, or with the operator "jump" or "extract" byte_jump or byte_extract."""

    width: int
    operator: str
    value: int  # for a jump, its post_offset
    skip: int
    words: frozenset[str]
    negated: bool = False
    relative: bool = False


Check = Content | Pcre | Size | Number
Buffers = dict[str, list[Check]]


@dataclass
class Rule:
    proto: str
    source: tuple[str, str]  # addresses and ports
    target: tuple[str, str]
    buffers: Buffers = field(default_factory=dict)
    options: dict[str, str] = field(default_factory=dict)
    needs: list[str] = field(default_factory=list)  # flowbits and xbits
    sets: list[str] = field(default_factory=list)

    @property
    def sid(self) -> int:
        return int(self.options["sid"])

    @property
    def repeats(self) -> int:
        """How many matches it takes to get an alert."""
        text = self.options.get("threshold", "") + self.options.get("detection_filter", "")
        count = re.search(r"count\s+(\d+)", text)
        return int(count[1]) + ("detection_filter" in self.options) if count and "limit" not in text else 1


OPTION = re.compile(r"\s*([\w.\-]+)\s*(?::((?:\\.|[^;\\])*))?;")
MODIFIERS = {
    **{f"http_{name}": f"http.{name}" for name in ("uri", "header", "method", "cookie", "host", "user_agent")},
    **{f"http_{name}": f"http.{name}" for name in ("stat_code", "stat_msg")},
    **{f"http_raw_{name}": f"http.{name}.raw" for name in ("uri", "header", "host")},
    "http_client_body": "http.request_body",
    "http_server_body": "file.data",
}
PCRE_BUFFERS = {
    "U": "http.uri",
    "I": "http.uri.raw",
    "P": "http.request_body",
    "Q": "file.data",
    "H": "http.header",
    "D": "http.header.raw",
    "M": "http.method",
    "C": "http.cookie",
    "S": "http.stat_code",
    "Y": "http.stat_msg",
    "V": "http.user_agent",
    "W": "http.host",
    "Z": "http.host.raw",
}
STICKY = re.compile(r"(http|tls|dns|ja3s?|ssh|file|base64|pkt)[._](?!version|decode)(.+)")
SYNONYMS = {"http.response_body": "file.data", "pkt.data": RAW}


def integer(text: str) -> int:
    """A number, or 0 for a byte_extract variable."""
    text = text.strip().lower()
    return int(text, 16) if text.startswith("0x") else int(text) if re.fullmatch(r"[-+]?\d+", text) else 0


def quoted(value: str) -> tuple[str, bool]:
    return value[value.index('"') + 1 : value.rindex('"')], value.startswith("!")


def parse_content(value: str) -> Content:
    text, negated = quoted(value)
    parts = (
        bytes.fromhex(part.replace(" ", "")) if odd % 2 else re.sub(r"\\(.)", r"\1", part).encode("latin1")
        for odd, part in enumerate(text.split("|"))
    )
    return Content(b"".join(parts), negated)


def parse_size(value: str) -> Size:
    numbers = [int(number) for number in re.findall(r"\d+", value)]
    if len(numbers) == 2:
        return Size(numbers[0] + 1, numbers[1] - 1)
    if value[0] == ">":
        return Size(numbers[0] + ("=" not in value), UNBOUNDED)
    return Size(0, numbers[0] - ("=" not in value)) if value[0] == "<" else Size(numbers[0], numbers[0])


def parse_number(name: str, value: str) -> Number:
    width, *rest = (word.strip() for word in value.split(","))
    number = Number(integer(width), name[5:], 0, 0, frozenset(rest), relative="relative" in rest)
    if name == "byte_test":
        operator = rest[0].lstrip("!") or "="
        return replace(number, operator=operator, negated="!" in rest[0], value=integer(rest[1]), skip=integer(rest[2]))
    after = re.search(r"post_offset\s+(\S+?)\s*(,|$)", value)
    return replace(number, skip=integer(rest[0]), value=integer(after[1]) if after else 0)


def modified(content: Content, name: str, value: str) -> Content:
    if name in ("offset", "distance"):
        return replace(content, skip=integer(value), relative=name == "distance")
    if name in ("depth", "within"):
        return replace(content, span=integer(value) or UNBOUNDED, relative=name == "within")
    if name == "startswith":
        return replace(content, span=len(content.text))
    return replace(content, nocase=True) if name == "nocase" else replace(content, at_end=True)


def parse_rule(line: str) -> Rule:
    header, body = line.split("(", 1)
    _, proto, source, source_ports, _, target, target_ports = re.sub(r",\s+", ",", header).split()
    rule = Rule(proto, (source, source_ports), (target, target_ports))
    current = RAW
    last: tuple[list[Check], int] | None = None  # where the latest content is

    def add(buffer: str, check: Check) -> tuple[list[Check], int]:
        checks = rule.buffers.setdefault(buffer, [])
        checks.append(check)
        return checks, len(checks) - 1

    for name, value in OPTION.findall(body):
        name, value = name.lower(), value.strip()
        rule.options[name] = value
        if name in ("content", "uricontent"):
            last = add(current if name == "content" else "http.uri", parse_content(value))
        elif name in ("offset", "distance", "depth", "within", "startswith", "endswith", "nocase") and last:
            content = last[0][last[1]]
            if isinstance(content, Content):
                last[0][last[1]] = modified(content, name, value)
        elif name in MODIFIERS and last:
            last = add(MODIFIERS[name], last[0].pop(last[1]))
        elif sticky := STICKY.fullmatch(name):
            current = SYNONYMS.get(f"{sticky[1]}.{sticky[2]}", f"{sticky[1]}.{sticky[2]}")
        elif name == "pcre":
            text, negated = quoted(value)
            pattern, _, flags = text[1:].rpartition("/")
            buffer = next((PCRE_BUFFERS[flag] for flag in flags if flag in PCRE_BUFFERS), current)
            add(buffer, Pcre(pattern, flags, negated, "R" in flags))
        elif name in ("bsize", "dsize", "urilen"):
            uri = "http.uri.raw" if "raw" in value else "http.uri"
            add({"bsize": current, "dsize": RAW, "urilen": uri}[name], parse_size(value))
        elif name == "isdataat":
            relative = "relative" in value
            # The byte asked for counts from 1 after a match, and from 0 in the buffer.
            needed = integer(value.lstrip("!").split(",")[0]) + (not relative)
            add(current, Size(0, needed - 1, relative) if "!" in value else Size(needed, UNBOUNDED, relative))
        elif name in ("byte_test", "byte_jump", "byte_extract"):
            add(current, parse_number(name, value))
        elif name == "dotprefix":
            rule.options[name] = current
        elif name == "base64_decode":
            rule.options["base64_source"] = current
        elif name in ("flowbits", "xbits") and "," in value:
            verb, bit, *_ = (word.strip() for word in value.split(","))
            if verb in ("isset", "set"):
                (rule.needs if verb == "isset" else rule.sets).append(bit.split("|")[0])
        elif name == "flowbits":
            rule.options[value] = ""
    rule.buffers = {name: checks for name, checks in rule.buffers.items() if checks}
    return rule


def read_rules(path: Path) -> list[Rule]:
    rules = []
    for number, line in enumerate(path.read_text(encoding="latin1").split("\n"), 1):
        if line.startswith(("alert ", "drop ", "reject ")):
            try:
                rule = parse_rule(line)
                if rule.sid:
                    rules.append(rule)
            except (ValueError, IndexError, KeyError) as error:
                raise ValueError(f"{path}, line {number}: cannot parse the rule: {error!r}") from error
    return rules
