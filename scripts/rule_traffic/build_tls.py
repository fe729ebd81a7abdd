"""A TLS 1.2 handshake as far as the server's certificate, which is well formed but not validly signed."""

import re

from draft import Draft, Message
from rules import RAW

ATTRIBUTES = {
    b"CN": "550403",
    b"C": "550406",
    b"L": "550407",
    b"ST": "550408",
    b"O": "55040a",
    b"OU": "55040b",
    b"serialNumber": "550405",
    b"Email": "2a864886f70d010901",
    b"DC": "0992268993f22c640119",
}
SHA256_WITH_RSA = bytes.fromhex("300d06092a864886f70d01010b0500")
RSA = bytes.fromhex("300d06092a864886f70d0101010500")
MAX_RECORD = 1 << 14


def sized(width: int, data: bytes) -> bytes:
    return len(data).to_bytes(width) + data


def der(tag: int, *parts: bytes) -> bytes:
    data = b"".join(parts)
    return bytes([tag]) + (sized(1, data) if len(data) < 128 else b"\x82" + sized(2, data))


def whole_name(text: bytes) -> bytes:
    return text if text.partition(b"=")[0] in ATTRIBUTES and b"=" in text else b"CN=" + text


def encode_name(text: bytes) -> bytes:
    parts = (part.split(b"=", 1) for part in re.split(rb", (?=(?:%s)=)" % b"|".join(ATTRIBUTES), text))
    pairs = (der(0x30, der(6, bytes.fromhex(ATTRIBUTES[key])), der(12, value)) for key, value in parts)
    return der(0x30, *(der(0x31, pair) for pair in pairs))


def certificate(draft: Draft) -> bytes:
    views = draft.views
    for buffer in ("tls.cert_subject", "tls.cert_issuer"):
        views[buffer] = whole_name(draft.value(buffer, b"CN=www.example.com", separator=b", "))
    digits = re.sub(rb"[^0-9A-Fa-f]", b"", draft.value("tls.cert_serial", b"12:34"))
    serial = bytes.fromhex(digits.decode() + "0" * (len(digits) % 2))
    views["tls.cert_serial"] = serial.hex(":").upper().encode()
    key = der(0x30, RSA, der(3, b"\0", der(0x30, der(2, b"\x41" * 64), der(2, b"\1\0\1"))))
    validity = der(0x30, der(0x17, b"200101000000Z"), der(0x17, b"400101000000Z"))
    issuer, subject = encode_name(views["tls.cert_issuer"]), encode_name(views["tls.cert_subject"])
    signed = der(0x30, der(0xA0, der(2, b"\2")), der(2, serial), SHA256_WITH_RSA, issuer, validity, subject, key)
    # The signature is free space for the checks that look at the encoded bytes.
    signature = draft.value("tls.certs") + draft.value(RAW) * (not draft.to_server) or b"\x41" * 64
    views["tls.certs"] = der(0x30, signed, SHA256_WITH_RSA, der(3, b"\0", signature))
    return views["tls.certs"]


def handshake(kind: int, body: bytes) -> bytes:
    data = bytes([kind]) + sized(3, body)
    return b"".join(b"\x16\3\3" + sized(2, data[at : at + MAX_RECORD]) for at in range(0, len(data), MAX_RECORD))


def build_tls(draft: Draft) -> None:
    name = draft.host_name("tls.sni")
    draft.show_host("tls.sni", name)
    version = {"1.0": b"\3\1", "1.1": b"\3\2"}.get(draft.rule.options.get("tls.version", ""), b"\3\3")
    start = version + draft.rng.randbytes(32) + b"\0"
    extensions = b"\0\0" + sized(2, sized(2, b"\0" + sized(2, name)))
    if draft.to_server and draft.wants(RAW):
        extensions += b"\xff\x77" + sized(2, draft.value(RAW))
    client = handshake(1, start + b"\0\2\0\x2f\1\0" + sized(2, extensions))
    server = handshake(2, start + b"\0\x2f\0\0\0") + handshake(11, sized(3, sized(3, certificate(draft))))
    server += handshake(14, b"")
    draft.exchange = [Message(True, client), Message(False, server)]
    draft.views[RAW] = client if draft.to_server else server
    if draft.attempt > 1 and not draft.accepts(RAW, draft.views[RAW]):
        # Fixed offsets leave no room for a real handshake, so the bytes follow one.
        draft.views[RAW] = draft.value(RAW)
        draft.exchange.append(Message(draft.to_server, draft.views[RAW]))
