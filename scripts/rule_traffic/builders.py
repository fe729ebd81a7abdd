"""Choose the protocol for a rule, and draft messages until they match. The simpler protocols are here too."""

import base64
import struct
from dataclasses import replace
from random import Random

from build_http import build_http
from build_tls import build_tls
from draft import Draft, Message
from matching import misses
from rules import RAW, Content, Rule
from solver import solve

ATTEMPTS = 8
RESPONSE_BUFFERS = ("http.stat", "http.response", "http.server", "http.location", "file.data", "tls.cert", "ja3s")


def dialogue(*lines: bytes) -> list[Message]:
    """Lines by turns, the server first."""
    return [Message(bool(number % 2), line + b"\r\n") for number, line in enumerate(lines)]


def smb_negotiate(flags: int, body: bytes) -> bytes:
    data = b"\xffSMBr\0\0\0\0" + bytes([flags]) + bytes(22) + body
    return len(data).to_bytes(4) + data


OPENINGS = {
    "ftp": dialogue(b"220 FTP ready", b"USER alice", b"331 Go on", b"PASS wonder", b"230 Welcome"),
    "smtp": dialogue(b"220 mail.example.com ESMTP", b"EHLO example.org", b"250 OK"),
    "ssh": dialogue(b"SSH-2.0-OpenSSH_9.6", b"SSH-2.0-OpenSSH_9.6"),
    "smb": [
        Message(True, smb_negotiate(0x18, b"\0\x0c\0\2NT LM 0.12\0")),
        Message(False, smb_negotiate(0x98, b"\x11" + bytes(36))),
    ],
}
ENVELOPE = dialogue(
    b"", b"MAIL FROM:<a@example.org>", b"250 OK", b"RCPT TO:<b@example.com>", b"250 OK", b"DATA", b"354 Go"
)
ATTACHMENT = (
    b'MIME-Version: 1.0\r\nContent-Type: multipart/mixed; boundary="part"\r\n\r\n--part\r\n'
    b'Content-Disposition: attachment; filename="a.bin"\r\nContent-Transfer-Encoding: base64\r\n\r\n%s\r\n--part--'
)


def protocol(rule: Rule) -> str:
    if rule.proto in OPENINGS:
        return rule.proto
    for buffer in rule.buffers:
        family = buffer.partition(".")[0]
        if family in ("http", "file", "tls", "ja3", "ja3s", "dns"):
            return {"file": "http", "ja3": "tls", "ja3s": "tls"}.get(family, family)
    return rule.proto


def transport(rule: Rule) -> str:
    return {"dns": "UDP", "udp": "UDP", "ip": "UDP", "icmp": "ICMP"}.get(protocol(rule), "TCP")


def goes_to_server(rule: Rule) -> bool:
    flow = rule.options.get("flow", "")
    if "server" in flow or "client" in flow:
        return "to_server" in flow or "from_client" in flow
    if rule.buffers.keys() - {RAW}:
        return rule.proto == "smtp" or not any(buffer.startswith(RESPONSE_BUFFERS) for buffer in rule.buffers)
    return not (rule.source[1].isdigit() and not rule.target[1].isdigit())


def build_raw(draft: Draft) -> None:
    draft.opening = OPENINGS.get(draft.rule.proto, [])
    data = draft.views[RAW] = draft.value(RAW, b"" if draft.wants(RAW) else b"data")
    if draft.rule.proto in ("ftp", "smtp") and not data.endswith(b"\n") and draft.accepts(RAW, data + b"\r\n"):
        data += b"\r\n"
    draft.exchange = [Message(draft.to_server, data)]
    if transport(draft.rule) == "UDP" and (not draft.to_server or "established" in draft.rule.options.get("flow", "")):
        draft.opening = [Message(True, b"hello"), Message(False, b"hello")][: 1 + draft.to_server]


def build_smtp(draft: Draft) -> None:
    build_raw(draft)
    mail = b"Subject: test\r\n\r\n" + draft.views[RAW]
    if draft.wants("file.data"):
        draft.views["file.data"] = draft.value("file.data")
        mail = ATTACHMENT % base64.encodebytes(draft.views["file.data"]).replace(b"\n", b"\r\n")
        mail += b"\r\n" + draft.value(RAW)
    if draft.to_server and draft.accepts(RAW, mail + b"\r\n.\r\n"):
        draft.exchange = [*ENVELOPE[1:], Message(True, mail + b"\r\n.\r\n"), Message(False, b"250 OK\r\n")]


def build_dns(draft: Draft) -> None:
    name = draft.host_name("dns.query")
    labels = [label[at : at + 63] for label in name.split(b".") for at in range(0, len(label), 63)]
    draft.show_host("dns.query", b".".join(labels))
    question = b"".join(bytes([len(label)]) + label for label in labels) + b"\0\0"
    question += b"\x10\0\1" if draft.attempt % 2 else b"\1\0\1"  # TXT or A
    ident = draft.rng.randrange(1 << 16)
    query = struct.pack(">6H", ident, 0x100, 1, 0, 0, 0) + question
    answer = struct.pack(">6H", ident, 0x8180, 1, 0, 0, 0) + question
    data = query if draft.to_server else answer
    if not draft.accepts(RAW, data) and draft.attempt > 1:
        data = draft.value(RAW, lead=data if draft.attempt < 5 else data[:12])
    draft.views[RAW] = data
    if draft.wants(RAW):  # the flow is known as DNS even if those bytes are not
        draft.opening = [Message(True, struct.pack(">6H", ident ^ 1, 0x100, 1, 0, 0, 0) + b"\4test\0\0\1\0\1")]
    draft.exchange = [
        Message(True, data if draft.to_server else query),
        Message(False, answer if draft.to_server else data),
    ]


def with_base64_encoded(rule: Rule, rng: Random) -> Rule:
    """Turn the checks on decoded bytes into a content in the buffer that they are decoded from."""
    if "base64.data" not in rule.buffers or "base64_source" not in rule.options:
        return rule
    buffers, source = dict(rule.buffers), rule.options["base64_source"]
    text = base64.b64encode(solve(buffers.pop("base64.data"), rng))
    encoded = Content(text, relative="relative" in rule.options["base64_decode"], span=len(text))
    return replace(rule, buffers=buffers | {source: [*buffers.get(source, []), encoded]})


def best_draft(rule: Rule, rng: Random, attempts: int = ATTEMPTS) -> Draft:
    build = {"http": build_http, "tls": build_tls, "dns": build_dns, "smtp": build_smtp}.get(protocol(rule), build_raw)
    drafts = []
    for attempt in range(attempts):
        draft = Draft(with_base64_encoded(rule, rng), goes_to_server(rule), rng, attempt)
        build(draft)
        drafts.append((misses(draft.rule.buffers, draft.views), attempt, draft))
        if not drafts[-1][0]:
            break
    return min(drafts)[2]
