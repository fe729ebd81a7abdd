"""Make a draft that misses its rule by one thing."""

from collections.abc import Iterator
from dataclasses import replace
from random import Random

from builders import best_draft
from draft import Draft, Message
from matching import misses
from rules import UNBOUNDED, Check, Content, Number, Pcre, Size

TRIES = 2


def neighbours(check: Check) -> Iterator[tuple[str, list[Check]]]:
    """Checks that ask for what this one just fails to accept."""
    if isinstance(check, Size):
        if check.low > 0:
            yield "too-short", [replace(check, low=check.low - 1, high=check.low - 1)]
        if check.high < UNBOUNDED:
            yield "too-long", [replace(check, low=check.high + 1, high=check.high + 1)]
    elif isinstance(check, Number):
        if check.operator not in ("jump", "extract"):
            yield "byte-test", [replace(check, negated=not check.negated)]
    elif check.negated:
        yield "negated-present", [replace(check, negated=False)]
    elif isinstance(check, Pcre):
        yield "pcre-byte", [replace(check, spoiled=True)]
    else:
        size = len(check.text)
        if check.span != UNBOUNDED:
            yield "too-late", [replace(check, skip=check.skip + check.span - size + 1, span=size)]
        if check.skip > 0:
            yield "too-early", [replace(check, skip=check.skip - 1, span=size)]
        if check.at_end:
            yield "not-at-end", [replace(check, at_end=False), Size(1, 1, relative=True)]


def rebuilt(trigger: Draft, rng: Random) -> tuple[str, Draft] | None:
    buffers = trigger.rule.buffers
    edits = [
        (f"{kind} {name}", {name: checks[:position] + new + checks[position + 1 :]})
        for name, checks in buffers.items()
        for position, check in enumerate(checks)
        for kind, new in neighbours(check)
    ]
    for change, edit in rng.sample(edits, min(TRIES, len(edits))):
        draft = best_draft(replace(trigger.rule, buffers=buffers | edit), rng, attempts=2)
        if not misses(draft.rule.buffers, draft.views) and misses(buffers, draft.views):
            return change, draft
    return None


def flipped(trigger: Draft, rng: Random) -> tuple[str, Draft] | None:
    """Change one byte of a positive content where it lies on the wire."""
    buffers = trigger.rule.buffers.items()
    contents = [(name, c) for name, checks in buffers for c in checks if isinstance(c, Content) and not c.negated]
    rng.shuffle(contents)
    # A short content may be found in the wrong place.
    for name, content in sorted(contents, key=lambda pair: len(pair[1].text) < 3):
        # DNS and X.509 do not carry the dots and attribute names that Suricata shows.
        separator = b"." if name == "dns.query" else b"=" if name.startswith("tls.cert_") else None
        text = max(content.text.split(separator), key=len) if separator else content.text
        for number, (to_server, data) in enumerate(trigger.exchange):
            start = data.lower().rfind(text.lower()) if content.nocase else data.rfind(text)
            if to_server != trigger.to_server or start < 0 or not text:
                continue
            words = [at for at in range(len(text)) if text[at : at + 1].isalnum()]  # these keep the framing whole
            at = start + rng.choice(words or range(len(text)))
            old = data[at : at + 1]
            recase = old.isalpha() and not content.nocase and name != "http.host" and rng.random() < 0.25
            new = old.swapcase() if recase else bytes([data[at] - 1 if old in b"9zZ\xff" else data[at] + 1])
            exchange = list(trigger.exchange)
            exchange[number] = Message(to_server, data[:at] + new + data[at + 1 :])
            return f"{'case' if recase else 'byte'} {name}", replace(trigger, exchange=exchange)
    return None


def near_draft(trigger: Draft, rng: Random) -> tuple[str, Draft]:
    for way in (rebuilt, flipped) if rng.random() < 0.65 else (flipped, rebuilt):
        if found := way(trigger, rng):
            return found
    return "direction", replace(trigger, exchange=[Message(not way, data) for way, data in trigger.exchange])
