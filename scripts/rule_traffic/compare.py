"""Run pktsieve on the captures, and score it against Suricata's stored alerts."""

import subprocess
from collections import Counter, defaultdict
from pathlib import Path

from alerts import Alerts, listed, read_alerts, read_eve, read_rows
from generate import CAPTURES, INDEX, ORACLE

MIN_TRIGGERED, MIN_AGREEMENT = 0.90, 0.995


def run_pktsieve(pktsieve: Path, rules: Path, folder: Path, external_any: bool) -> Alerts:
    alerts: Alerts = defaultdict(set)
    for capture in CAPTURES:
        eve = folder / f"{capture}.pktsieve.json"
        eve.unlink(missing_ok=True)
        command: list[str | Path] = [pktsieve, "replay", folder / f"{capture}.pcap", "--filter", "signatures"]
        command += ["--arg", f"rules={rules}", "--eve", eve]
        if external_any:
            command += ["--arg", 'vars={EXTERNAL_NET="any"}']
        subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=True)
        for conversation, sids in read_eve(eve).items():
            alerts[conversation] |= sids
    return alerts


def score(folder: Path, found: Alerts) -> bool:
    expected, index = read_alerts(folder / ORACLE), read_rows(folder / INDEX)
    if not index:
        raise ValueError(f"{folder / INDEX}: no conversations")
    strays = sorted((expected.keys() | found.keys()) - {row[2] for row in index})  # inside tunnels, for one
    tallies: dict[str, Counter[str]] = {capture: Counter() for capture in (*CAPTURES, "all")}
    with (folder / "differences.tsv").open("w") as out:
        print("capture", "sid", "conversation", "missing", "extra", "note", sep="\t", file=out)
        for capture, sid, conversation, note in index + [["all", "0", name, "not in the index"] for name in strays]:
            theirs, ours = expected[conversation], found[conversation]
            for tally in {capture, "all"}:
                tallies[tally].update(total=1, alerts=int(int(sid) in theirs), whole=int(theirs == ours))
                tallies[tally].update(own=int(int(sid) not in theirs ^ ours))
            if theirs != ours:
                print(
                    capture, sid, conversation, listed(theirs - ours), listed(ours - theirs), note, sep="\t", file=out
                )
    print(f"{'capture':12}{'conversations':>14}{'Suricata alerts':>18}{'own sid agrees':>18}{'all sids agree':>18}")
    for capture, counts in tallies.items():
        shares = (f"{counts[column] / counts['total']:18.3%}" for column in ("alerts", "own", "whole"))
        print(f"{capture:12}{counts['total']:14}", *shares, sep="")
    trigger, overall = tallies["trigger"], tallies["all"]
    print(f"{overall['total'] - overall['whole']} conversations differ: {folder / 'differences.tsv'}")
    return (
        trigger["alerts"] >= MIN_TRIGGERED * trigger["total"] and overall["whole"] >= MIN_AGREEMENT * overall["total"]
    )
