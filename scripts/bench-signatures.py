#!/usr/bin/env python3
"""Time the signatures filter beside Suricata, on the corpus's mix and on the same cores. Files only: nothing is sent.

PKTSIEVE_CORPUS names the corpus. Suricata reads a file with one thread, so it runs in two ways: as one process for each
core, each with its share of the bytes, which is its fastest; and as one process with all its threads, its smallest.
Both programs take any address for EXTERNAL_NET, log only alerts, and check no checksums.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

OUTPUTS = "outputs:\n  - eve-log: {enabled: yes, filename: eve.json, types: [alert]}\n"


@dataclass
class Result:
    bits_per_second: float
    load_seconds: float | None
    peak_mib: int
    alerts: int


@dataclass
class Capture:
    path: Path
    bits: int


def start(command: Sequence[str | Path], folder: Path) -> subprocess.Popen[bytes]:
    folder.mkdir(exist_ok=True)
    (folder / "eve.json").write_bytes(b"")
    with (folder / "out").open("w") as out, (folder / "errors").open("w") as errors:
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=out, stderr=errors)


def finish(process: subprocess.Popen[bytes], folder: Path) -> tuple[str, int, int]:
    """What it printed, its peak memory in MiB, and how many alerts it logged."""
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise OSError(f"{process.args!r} failed:\n{(folder / 'errors').read_text()[-2000:]}")
    return (folder / "out").read_text(), usage.ru_maxrss >> 10, (folder / "eve.json").read_bytes().count(b"\n")


def multiply(pktsieve: Path, size: int, folder: Path) -> Capture:
    flags = ["--workload", "mix-no-filter", "--files-only", "--bytes", str(size), "--folder", str(folder)]
    subprocess.run([pktsieve, "bench", *flags], check=True, stdout=subprocess.DEVNULL)
    process = start([pktsieve, "replay", folder / "mix.pcap", "--json"], folder)
    return Capture(folder / "mix.pcap", 8 * json.loads(finish(process, folder)[0])["bytes"])


def replay(args: argparse.Namespace, capture: Capture, device: str, has_rules: bool) -> tuple[str, Result]:
    folder = capture.path.parent
    command = [args.pktsieve, "replay", capture.path, "--json", "--device", device]
    if has_rules:
        command += ["--filter", "signatures", "--arg", f"rules={args.rules}", "--arg", 'vars={EXTERNAL_NET="any"}']
        command += ["--eve", folder / "eve.json"]
    printed, peak, alerts = finish(start(command, folder), folder)
    summary = json.loads(printed)
    return summary["device"], Result(capture.bits / summary["seconds"], summary["startup_seconds"], peak, alerts)


def suricata(args: argparse.Namespace, capture: Capture, mode: str, processes: int) -> Result:
    config = capture.path.with_name("suricata.yaml")
    config.write_text(re.sub(r"(?m)^outputs:\n(?:[ #].*\n|\n)*", OUTPUTS, args.config.read_text()))
    command = [args.suricata, "-c", config, "-S", args.rules, "-r", capture.path, "-k", "none", "-v", "--runmode", mode]
    command += ["--set", "vars.address-groups.EXTERNAL_NET=any"]
    folders = [capture.path.with_name(f"suricata-{number}") for number in range(processes)]
    started = [start([*command, "-l", folder], folder) for folder in folders]
    printed, peaks, alerts = zip(*map(finish, started, folders))
    seconds = [float(time) for text in printed for time in re.findall(r"time elapsed ([\d.]+)s", text)]
    if len(seconds) != processes:
        raise OSError(f"Suricata did not say how long it took:\n{printed[0][-2000:]}")
    return Result(sum(capture.bits / time for time in seconds), None, sum(peaks), sum(alerts))


def show(name: str, runs: list[Result], peer: list[Result]) -> None:
    rate, theirs = (statistics.median(run.bits_per_second for run in results) for results in (runs, peer))
    last, each = runs[-1], " ".join(f"{run.bits_per_second / 1e9:.1f}" for run in runs)
    load = "-" if last.load_seconds is None else f"{last.load_seconds:.2f}"
    cells = [f"{rate / 1e9:.2f}", f"{rate / theirs:.2f}", load, max(run.peak_mib for run in runs), last.alerts]
    print("".join(f"{cell:>10}" for cell in cells), f" {name} ({each})", flush=True)


def main(args: argparse.Namespace) -> None:
    cores = len(os.sched_getaffinity(0))
    with TemporaryDirectory() as name:
        whole = multiply(args.pktsieve, int(args.gigabytes * 1e9), Path(name, "whole"))
        share = multiply(args.pktsieve, int(args.gigabytes * 1e9 / cores), Path(name, "share"))
        print("".join(f"{title:>10}" for title in ("Gb/s", "to peer", "load, s", "peak MiB", "alerts")), " program")
        peer = [suricata(args, share, "single", cores) for _ in range(args.peer_runs)]
        show(f"Suricata, {cores} processes", peer, peer)
        for device in args.device or ["auto"]:
            for has_rules in (False, True):
                # The first run fills the kernel cache.
                devices, runs = zip(*[replay(args, whole, device, has_rules) for _ in range(args.runs + 1)][1:])
                show(f"pktsieve on {devices[0]}{'' if has_rules else ', no filter'}", list(runs), peer)
        show("Suricata, one process", [suricata(args, whole, "autofp", 1)], peer)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for path in ("pktsieve", "suricata", "config", "rules"):
        parser.add_argument(path, type=Path, help="Suricata's YAML file" if path == "config" else None)
    parser.add_argument("--gigabytes", type=float, default=2, help="of traffic; keep it within free memory")
    parser.add_argument("--device", action="append", help="repeat it for several")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--peer-runs", type=int, default=3)
    try:
        main(parser.parse_args())
    except (OSError, subprocess.CalledProcessError) as problem:
        sys.exit(f"bench-signatures: {problem}")
