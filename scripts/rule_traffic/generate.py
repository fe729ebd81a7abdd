"""Write the four captures and their index.

A rule's bytes, addresses and times depend only on the seed and the rule file, not on which rules are selected.
"""

import struct
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from random import Random

from builders import best_draft, goes_to_server, protocol, transport
from draft import Draft, Message
from endpoints import pick_address, pick_port
from near import near_draft
from rules import Rule, parse_size, read_rules
from wire import PCAP_HEADER, Conversation, End, records

CAPTURES = ("trigger", "near", "trigger-cut", "near-cut")
INDEX, ORACLE = "index.tsv", "suricata.tsv"
START_MICROSECONDS, MICROSECONDS_A_RULE = 1_700_000_000_000_000, 20_000
MAX_REPEATS, MAX_SETTER_DEPTH = 1000, 4


def setters_for(rule: Rule, setters: dict[str, list[Rule]], depth: int = 0) -> list[Rule]:
    """The rules to play first, in order, so that the rule's flowbits are set."""
    chain: list[Rule] = []
    for bit in rule.needs if depth < MAX_SETTER_DEPTH else []:
        usable = [other for other in setters[bit] if transport(other) == transport(rule) and bit not in other.needs]
        if usable:
            setter = min(usable, key=lambda other: (protocol(other) != protocol(rule), len(other.needs)))
            chain += [*setters_for(setter, setters, depth + 1), setter]
    return chain


def script(drafts: list[Draft], repeats: int) -> list[Message]:
    opening = next((draft.opening for draft in drafts if draft.opening), [])
    return opening + [message for draft in drafts[:-1] for message in draft.exchange] + drafts[-1].exchange * repeats


def scripts(chain: list[Rule], rng: Random) -> tuple[list[Message], list[Message], str]:
    """The trigger, the near miss, and what differs."""
    drafts = [best_draft(rule, rng) for rule in chain]
    repeats = min(chain[-1].repeats, MAX_REPEATS)
    trigger = script(drafts, repeats)
    if repeats > 1 and rng.random() < 0.5:
        return trigger, script(drafts, repeats - 1), "one-match-short"
    if len(chain) > 1 and rng.random() < 0.3:
        return trigger, script(drafts[-1:], repeats), "no-flowbit"
    change, near = near_draft(drafts[-1], rng)
    return trigger, script([*drafts[:-1], near], repeats), change


def conversation_for(chain: list[Rule], number: int, rng: Random) -> Conversation:
    sides = [(rule.source, rule.target) if goes_to_server(rule) else (rule.target, rule.source) for rule in chain[::-1]]
    client, server = (
        End(
            pick_address([ends[side][0] for ends in sides], 2 * number + side, prefer_home=not side),
            pick_port([ends[side][1] for ends in sides], rng, protocol(chain[-1]) * side),
        )
        for side in (0, 1)
    )
    return Conversation(transport(chain[-1]), client, server)


def icmp_header(rule: Rule) -> bytes:
    fields = {"itype": "8", "icode": "0", "icmp_id": "1", "icmp_seq": "1"}
    return struct.pack(">BBxxHH", *(parse_size(rule.options.get(name, usual)).low for name, usual in fields.items()))


def generate(rules_path: Path, folder: Path, seed: int, every: int, sids: list[int]) -> None:
    rules = read_rules(rules_path)
    if unknown := set(sids) - {rule.sid for rule in rules}:
        raise ValueError(f"{rules_path}: no enabled rule has sid {min(unknown)}")
    setters = defaultdict(list)
    for rule in rules:
        for bit in rule.sets:
            setters[bit].append(rule)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / ORACLE).unlink(missing_ok=True)  # it describes the captures that are being replaced
    with ExitStack() as stack:
        index = stack.enter_context((folder / INDEX).open("w"))
        pcaps = [stack.enter_context((folder / f"{name}.pcap").open("wb")) for name in CAPTURES]
        print("capture", "sid", "conversation", "note", sep="\t", file=index)
        for pcap in pcaps:
            pcap.write(PCAP_HEADER)
        for position, rule in enumerate(rules):
            if (rule.sid not in sids) if sids else position % every:
                continue
            rng = Random(f"{seed} {rule.sid}")
            chain = [*setters_for(rule, setters), rule]
            trigger, near, change = scripts(chain, rng)
            for kind, (capture, pcap) in enumerate(zip(CAPTURES, pcaps, strict=True)):
                number = kind * len(rules) + position
                conversation = conversation_for(chain, number, Random(f"{seed} {rule.sid} ports"))
                messages, note = (near, change) if capture.startswith("near") else (trigger, "")
                if conversation.proto == "TCP":
                    cutting = rng.choice(("ack-each", "ack-last")) if capture.endswith("cut") else ""
                    frames, note = conversation.stream(messages, rng, cutting), f"{note} {cutting}"
                else:
                    frames = conversation.datagrams(messages, icmp_header(rule))
                pcap.write(records(frames, START_MICROSECONDS + number * MICROSECONDS_A_RULE))
                note += " noalert" * ("noalert" in rule.options)
                print(capture, rule.sid, conversation.name(), " ".join(note.split()), sep="\t", file=index)
