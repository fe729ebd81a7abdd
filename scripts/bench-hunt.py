#!/usr/bin/env python3
"""Measures `hunt` with 1,000 indicators beside its peers, and compares its conversations with tshark's.

The capture is cut into an archive in the work folder, which needs room for it twice.
"""

import argparse
import csv
import filecmp
import json
import os
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROWS = ["warm", "tshark", "cold", "gzip", "zstd", "small"]
NAME_FIELDS = ["dns.qry.name", "tls.handshake.extensions_server_name", "http.host", "dns.cname"]
CORES = len(os.sched_getaffinity(0))
Conversation = tuple[str, frozenset[tuple[str, str]]]


def run(*command: object) -> str:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{command[0]} failed: {done.stderr[-2000:]}")
    return done.stdout


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def on_all_cores(work: Callable[[Path], object], files: Sequence[Path]) -> None:
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(work, files))


@dataclass
class Indicators:
    """Taken evenly from published lists, and the last few of each kind from a capture, so that some are found."""

    addresses: list[str]
    names: list[str]
    hashes: list[str]
    strings: list[str]

    @staticmethod
    def of(corpus: Path, capture: Path) -> "Indicators":
        def some(count: int, pattern: str, text: str) -> list[str]:
            found = sorted(set(re.findall(pattern, text, re.MULTILINE)))
            return [found[index * len(found) // count] for index in range(count)]

        def read(name: str) -> str:
            return (corpus / name).read_text()

        def rare(field: str, pattern: str) -> list[str]:
            counts = Counter(run("tshark", "-nr", capture, "-c60000", "-Tfields", f"-e{field}").split())
            return some(3, pattern, "\n".join(value for value, count in counts.items() if count <= 10))

        name = r"^[a-z][a-z0-9-]+\.[a-z0-9-]+\.[a-z]+$"
        rules = run("zstd", "-dc", corpus / "rules/et-open.rules.zst")
        return Indicators(
            some(597, r"^[\d.]+", read("lists/ipsum-level3.txt"))
            + some(50, r"^[\d.]+/2\d", read("lists/x4b-datacenter-v4.txt"))
            + rare("ip.dst", r"^[\d.]+$"),
            some(191, r"^0\.0\.0\.0 ([a-z0-9.-]+)", read("lists/wsb-hosts.txt"))
            + [it for field in NAME_FIELDS[:3] for it in rare(field, name)],
            some(47, r'ja3[._]hash; content:"([0-9a-f]{32})"', rules) + rare("tls.handshake.ja3", r"^\w{32}$"),
            some(100, r"^[\w /.=-]{16,40}$", read("rules/et-literals-8.txt")),
        )

    def text(self) -> str:
        return "\n".join([*self.addresses, *self.names, *self.hashes, *(f'"{it}"' for it in self.strings)])

    def display_filter(self) -> str:
        names = "(^|[.])(" + "|".join(name.replace(".", "[.]") for name in self.names) + ")(:[0-9]+)?$"
        terms = [f"ip.addr in {{{','.join(self.addresses)}}}", *(f'{field} matches "{names}"' for field in NAME_FIELDS)]
        terms.append("tls.handshake.ja3 in {" + ",".join(f'"{it}"' for it in self.hashes) + "}")
        return " or ".join(terms + [f'frame contains "{it}"' for it in self.strings])


class Bench:
    def __init__(self, args: argparse.Namespace, work: Path) -> None:
        self.args, self.work, self.hunts = args, work, 0
        (work / "old").mkdir()
        self.files = self.cut("archive", args.file_size, [args.capture])
        self.indicators = Indicators.of(args.corpus, self.files[0])
        (work / "indicators.txt").write_text(self.indicators.text())
        self.bytes = sum(file.stat().st_size for file in self.files)
        self.hunt("archive")
        shutil.copytree(work / "out", work / "expected")
        print(f"{self.bytes / 1e9:.1f} GB in {len(self.files)} files, {CORES} cores, {len(self.found())} conversations")

    def cut(self, name: str, size: int, captures: Sequence[Path]) -> list[Path]:
        config = self.work / "cut.toml"
        config.write_text(
            f"ports.all = {{ interface = 'none', to = 'cut' }}\nports.cut = {{ file = 'a.pcapng', rotate_size = {size} }}"
        )
        subprocess.run(
            [
                self.args.pktsieve,
                "replay",
                *captures,
                "-c",
                config,
                "--as-port",
                "all",
                "--output-dir",
                self.work / name,
            ],
            check=True,
            stderr=subprocess.DEVNULL,
        )
        *numbered, last = sorted((self.work / name).iterdir(), key=lambda file: (file.name == "a.pcapng", file))
        return [*numbered, last.rename(last.with_name("a.part999999.pcapng"))]

    def hunt(self, name: str) -> None:
        # Writing over the last run's files would count the time that it takes to free them.
        self.hunts += 1
        if (self.work / "out").exists():
            (self.work / "out").rename(self.work / "old" / str(self.hunts))
        flags = ["--indicators", self.work / "indicators.txt", "--out", self.work / "out", "--device", self.args.device]
        run(self.args.pktsieve, "hunt", self.work / name, *flags, *self.args.flags.split())

    def found(self, folder: str = "expected") -> set[Conversation]:
        with (self.work / folder / "report.csv").open() as report:
            rows = list(csv.DictReader(report))
        return {(it["protocol"], frozenset((it[end], it[f"{end}_port"]) for end in ("src", "dst"))) for it in rows}

    def compare(self, row: str, ours: Callable[[], object], peer: str, theirs: Callable[[], object], size: int) -> None:
        times = []
        for _ in range(self.args.runs):
            for old in (self.work / "old").iterdir():
                shutil.rmtree(old)
            os.sync()
            times.append((timed(ours), timed(theirs)))
        own, other = (8 * size / 1e9 / statistics.median(column) for column in zip(*times))
        print(f"{row}: hunt {own:.1f} Gb/s, {peer} {other:.1f} Gb/s, ratio {own / other:.2f}", flush=True)

    def check_same_hits(self) -> None:
        if not filecmp.cmp(self.work / "out/hits.pcapng", self.work / "expected/hits.pcapng", shallow=False):
            raise SystemExit("hits.pcapng differs from the first hunt's")

    def warm(self) -> None:
        def replay() -> str:
            return run(self.args.pktsieve, "replay", *self.files, "--device", self.args.device, "--json")

        print("device:", json.loads(replay())["device"])
        self.compare("warm", lambda: self.hunt("archive"), "no filter", replay, self.bytes)
        self.check_same_hits()

    def tshark(self) -> None:
        theirs: set[Conversation] = set()
        seconds: list[float] = []
        fields = [
            "ip.src",
            "ipv6.src",
            "tcp.srcport",
            "udp.srcport",
            "ip.dst",
            "ipv6.dst",
            "tcp.dstport",
            "udp.dstport",
            "icmp.type",
        ]

        def search(file: Path) -> None:
            options = ["-nr", file, "-Y", self.indicators.display_filter(), "-Tfields", "-Eoccurrence=l"]
            started = time.perf_counter()
            lines = run("tshark", *options, *(f"-e{field}" for field in fields)).splitlines()
            seconds.append(time.perf_counter() - started)
            for cells in (line.split("\t") for line in lines):
                protocol = "icmp" if cells[8] else "tcp" if cells[2] else "udp"
                ends = ((it[0] or it[1], "" if cells[8] else it[2] or it[3]) for it in (cells[:4], cells[4:]))
                theirs.add((protocol, frozenset(ends)))

        wall, own = timed(lambda: on_all_cores(search, self.files)), timed(lambda: self.hunt("archive"))
        print(
            f"tshark: hunt is {sum(seconds) / own:.0f} times one process, and {wall / own:.0f} times one on each core"
        )
        ours = self.found()
        print(f"conversations: {len(ours & theirs)} of tshark's {len(theirs)} found, and {len(ours - theirs)} more")
        for name, only in ("tshark", theirs - ours), ("hunt", ours - theirs):
            for protocol, ends in list(only)[:5]:
                print(f"  only {name}: {protocol} {sorted(ends)}")

    def cold(self) -> None:
        def read() -> None:
            subprocess.run(["cat", *self.files], stdout=subprocess.DEVNULL, check=True)

        def uncached(work: Callable[[], object]) -> None:
            for file in self.files:
                with file.open() as opened:
                    os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            work()

        self.compare("cold", lambda: uncached(lambda: self.hunt("archive")), "cat", lambda: uncached(read), self.bytes)
        self.check_same_hits()

    def packed(self, tool: str) -> None:
        def pack(file: Path) -> None:
            with (self.work / tool / file.name).open("wb") as out:
                subprocess.run([tool, "-1c", file], stdout=out, check=True)

        def unpack(file: Path) -> None:
            subprocess.run([tool, "-dc", self.work / tool / file.name], stdout=subprocess.DEVNULL, check=True)

        (self.work / tool).mkdir()
        on_all_cores(pack, self.files)
        self.compare(tool, lambda: self.hunt(tool), f"{tool} -d", lambda: on_all_cores(unpack, self.files), self.bytes)
        # The parts are cut elsewhere, which can add a comment to a packet.
        if self.found("out") != self.found():
            raise SystemExit("the conversations differ from the first hunt's")
        shutil.rmtree(self.work / tool)

    def small(self) -> None:
        some = self.files[: max(1, 10**9 // self.args.file_size)]
        size = sum(file.stat().st_size for file in some)
        count = len(self.cut("small", size // 10_000, some))
        self.cut("one", 2 * size, some)
        self.compare(f"{count} files", lambda: self.hunt("small"), "in one file", lambda: self.hunt("one"), size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pktsieve", type=os.path.abspath)
    parser.add_argument("capture", type=Path, help="- is stdin")
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--work", type=Path, default=Path("target"), help="a folder on the disk to be measured")
    parser.add_argument("--file-size", type=int, default=50_000_000)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--flags", default="", help="more for hunt")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.work) as work:
        bench = Bench(args, Path(work))
        for row in args.rows:
            bench.packed(row) if row in ("gzip", "zstd") else getattr(bench, row)()


if __name__ == "__main__":
    main()
