"""Pick addresses and ports that fit rule headers, under Suricata's default variables."""

import re
from collections.abc import Callable
from functools import cache
from ipaddress import IPv4Address, ip_network
from random import Random

HOME = "[192.168.0.0/16,10.0.0.0/8,172.16.0.0/12]"
VARIABLES = {
    "$EXTERNAL_NET": "!" + HOME,
    "$AIM_SERVERS": "!" + HOME,
    "$HTTP_PORTS": "80",
    "$SHELLCODE_PORTS": "!80",
    "$ORACLE_PORTS": "1521",
    "$SSH_PORTS": "22",
    "$DNP3_PORTS": "20000",
    "$MODBUS_PORTS": "502",
    "$FILE_DATA_PORTS": "[80,110,143]",
    "$FTP_PORTS": "21",
    "$SIP_PORTS": "[5060,5061]",
}
HOME_BASE, EXTERNAL_BASE = int(IPv4Address("10.1.0.0")), int(IPv4Address("100.64.0.0"))
SERVICE_PORTS = {"http": 80, "tls": 443, "dns": 53, "ftp": 21, "smtp": 25, "smb": 445, "ssh": 22}


@cache
def members(spec: str) -> list[str]:
    parts, depth = [""], 0
    for character in spec[1:-1]:
        depth += (character == "[") - (character == "]")
        if character == "," and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return parts


@cache
def address_range(text: str) -> range:
    network = ip_network(text, strict=False)
    return range(int(network[0]), int(network[-1]) + 1)


def port_range(text: str) -> range:
    low, colon, high = text.partition(":")
    return range(int(low or 0), int(high or 65535 if colon else low) + 1)


def contains(spec: str, value: int, leaf: Callable[[str], range]) -> bool:
    if spec.startswith("$"):
        return contains(VARIABLES.get(spec, "any" if leaf is port_range else HOME), value, leaf)
    if spec.startswith("!"):
        return not contains(spec[1:], value, leaf)
    if spec.startswith("["):
        wanted = [contains(part, value, leaf) for part in members(spec) if part[0] != "!"]
        return any(wanted or [True]) and all(contains(part, value, leaf) for part in members(spec) if part[0] == "!")
    return spec == "any" or value in leaf(spec)


def best(specs: list[str], candidates: list[int], leaf: Callable[[str], range]) -> int:
    """The first candidate that fits most. The first spec is the rule's own, the others are its flowbit setters'."""
    return max(candidates, key=lambda value: [contains(spec, value, leaf) for spec in specs])


def pick_address(specs: list[str], host: int, prefer_home: bool) -> int:
    """`host` is a number that no other end has."""
    own = [HOME_BASE + host, EXTERNAL_BASE + host][:: 1 if prefer_home else -1]
    named = [address_range(text) for text in re.findall(r"\d+\.[\d./]+", specs[0])]
    return best(specs, own + [block[host % len(block)] for block in named], address_range)


def pick_port(specs: list[str], rng: Random, service: str = "") -> int:
    text = " ".join(VARIABLES.get(word, word) for spec in specs for word in re.findall(r"[$\w]+", spec))
    named = [int(port) for port in re.findall(r"\b\d+\b", text)]
    rng.shuffle(named)
    usual = [SERVICE_PORTS[service]] if service in SERVICE_PORTS else []
    return best(specs, [*usual, rng.randrange(49152, 65000), *filter(None, named), 999, 65500], port_range)
