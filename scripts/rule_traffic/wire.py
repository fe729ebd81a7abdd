"""Turn messages into Ethernet frames in a pcap. Checksums are left at zero."""

import struct
from collections.abc import Iterator
from ipaddress import IPv4Address
from itertools import pairwise
from random import Random
from typing import NamedTuple

from draft import Message

PCAP_HEADER = struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1)
FIN, SYN, PSH, ACK = 1, 2, 8, 16
MAX_SEGMENT = 16_000  # as with receive offload, so that an uncut message is one packet
PROTOCOL_NUMBERS = {"ICMP": 1, "TCP": 6, "UDP": 17}


class End(NamedTuple):
    address: int
    port: int


def conversation_name(proto: str, *ends: tuple[str, object]) -> str:
    return " ".join([proto, *sorted(f"{host}:{port}" if proto in ("TCP", "UDP") else host for host, port in ends)])


class Conversation(NamedTuple):
    proto: str
    client: End
    server: End

    def name(self) -> str:
        return conversation_name(self.proto, *((str(IPv4Address(host)), port) for host, port in self[1:]))

    def ends(self, to_server: bool) -> tuple[End, End]:
        return (self.client, self.server) if to_server else (self.server, self.client)

    def frame(self, to_server: bool, data: bytes) -> bytes:
        source, target = self.ends(to_server)
        if self.proto != "ICMP":
            data = struct.pack(">HH", source.port, target.port) + data
        ethernet = struct.pack(">HIHIH", 0x200, target.address, 0x200, source.address, 0x800)
        ip = struct.pack(">BxHxxHBBxx", 0x45, 20 + len(data), 0x4000, 64, PROTOCOL_NUMBERS[self.proto])
        return ethernet + ip + struct.pack(">II", source.address, target.address) + data

    def datagrams(self, messages: list[Message], icmp_header: bytes) -> Iterator[bytes]:
        for to_server, data in messages:
            data = data[:MAX_SEGMENT]
            header = icmp_header if self.proto == "ICMP" else struct.pack(">Hxx", 8 + len(data))
            yield self.frame(to_server, header + data)

    def stream(self, messages: list[Message], rng: Random, cutting: str) -> Iterator[bytes]:
        """`cutting` is empty, "ack-each" (segment) or "ack-last" (segment of a message)."""
        next_byte = [rng.randrange(1 << 32), rng.randrange(1 << 32)]

        def segment(to_server: bool, flags: int, data: bytes = b"") -> bytes:
            sequence, acknowledged = next_byte[to_server], next_byte[not to_server] if flags & ACK else 0
            next_byte[to_server] = (sequence + len(data) + bool(flags & (SYN | FIN))) % (1 << 32)
            return self.frame(to_server, struct.pack(">IIBBH4x", sequence, acknowledged, 0x50, flags, 65535) + data)

        yield from (segment(True, SYN), segment(False, SYN | ACK), segment(True, ACK))
        for to_server, data in messages:
            cuts = {*range(0, len(data), MAX_SEGMENT), len(data)}
            if cutting and data:
                cuts.update(rng.sample(range(1, len(data)), min(len(data) - 1, rng.choice((1, 1, 2, 3, 5, 12)))))
            for start, end in pairwise(sorted(cuts)):
                yield segment(to_server, PSH | ACK, data[start:end])
                if cutting != "ack-last" or end == len(data) or end % MAX_SEGMENT == 0:
                    yield segment(not to_server, ACK)
        yield from (segment(True, FIN | ACK), segment(False, FIN | ACK), segment(True, ACK))


def records(frames: Iterator[bytes], microseconds: int) -> bytes:
    return b"".join(
        struct.pack("<IIII", *divmod(time, 1_000_000), len(frame), len(frame)) + frame
        for time, frame in enumerate(frames, microseconds)
    )
