"""Check the signatures filter against Suricata, on traffic made from the rules themselves. Files only: nothing is sent.

Each rule gets a conversation that should trigger it and one that nearly does, both whole and cut into random TCP
segments. compare exits with 1 unless 90% of the rules alert in Suricata on their trigger, and pktsieve raises the same
set of sids on 99.5% of all conversations. Any command exits with 2 if it cannot do its work.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from alerts import read_eve
from compare import run_pktsieve, score
from generate import generate
from oracle import run_suricata


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="rule_traffic", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    make = commands.add_parser("generate", help="write four captures and index.tsv")
    oracle = commands.add_parser("suricata", help="store Suricata's alerts on them in suricata.tsv")
    compare = commands.add_parser("compare", help="score pktsieve, and write differences.tsv")
    stored = commands.add_parser("score", help="as compare, for an EVE file that covers all four captures")
    for command in (oracle, compare):
        command.add_argument("program", type=Path)
        command.add_argument("--external-any", action="store_true", help="set EXTERNAL_NET to any; give it to both")
    for command in (make, oracle, compare):
        command.add_argument("rules", type=Path)
    stored.add_argument("eve", type=Path)
    for command in (make, oracle, compare, stored):
        command.add_argument("folder", type=Path)
    make.add_argument("--seed", type=int, default=0)
    make.add_argument("--every", type=int, default=1, metavar="N", help="only every Nth rule")
    make.add_argument("--sid", type=int, action="append", default=[], help="only this rule, same bytes; repeatable")
    oracle.add_argument("--config", type=Path, help="default: suricata.yaml beside the program")
    return parser.parse_args()


def main(args: argparse.Namespace) -> bool:
    if args.command == "score":
        return score(args.folder, read_eve(args.eve))
    if args.command == "compare":
        return score(args.folder, run_pktsieve(args.program, args.rules, args.folder, args.external_any))
    if args.command == "suricata":
        config = args.config or args.program.with_name("suricata.yaml")
        run_suricata(args.program, config, args.rules, args.folder, args.external_any)
    else:
        generate(args.rules, args.folder, args.seed, max(args.every, 1), args.sid)
    return True


if __name__ == "__main__":
    try:
        sys.exit(0 if main(arguments()) else 1)
    except (OSError, ValueError, subprocess.CalledProcessError) as problem:
        print(f"rule_traffic: {problem}", file=sys.stderr)
        sys.exit(2)
