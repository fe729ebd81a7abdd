"""Alerts as sets of sids by conversation, from EVE or from the stored TSV."""

import json
from collections import defaultdict
from pathlib import Path

from wire import conversation_name

Alerts = defaultdict[str, set[int]]


def read_eve(path: Path) -> Alerts:
    alerts: Alerts = defaultdict(set)
    with path.open(errors="replace") as lines:
        for event in map(json.loads, lines):
            if event["event_type"] == "alert":
                ends = ((event[f"{side}_ip"], event.get(f"{side}_port")) for side in ("src", "dest"))
                alerts[conversation_name(event["proto"].upper(), *ends)].add(event["alert"]["signature_id"])
    return alerts


def read_rows(path: Path) -> list[list[str]]:
    return [line.split("\t") for line in path.read_text().splitlines()[1:]]


def listed(sids: set[int]) -> str:
    return ",".join(map(str, sorted(sids)))


def write_alerts(path: Path, alerts: Alerts) -> None:
    path.write_text("conversation\tsids\n" + "".join(f"{name}\t{listed(alerts[name])}\n" for name in sorted(alerts)))


def read_alerts(path: Path) -> Alerts:
    return defaultdict(set, {name: set(map(int, sids.split(","))) for name, sids in read_rows(path)})
