"""UDP and TCP between the sides' own sockets."""

import random
import socket
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from .daemon import MARK
from .rig import PATIENCE, SIDES, Failure, inside, require

RIGHT = "192.0.2.2"
SO_RCVBUFFORCE = 33
ETH_P_ALL = 3
HEADERS_LEN = 14 + 20 + 8
FLOWS = 16
# So few are under way at a time that no ring overflows.
WINDOW = 32

# No letters, and so no mark.
NOISE = random.Random(1).randbytes(1 << 20).translate(bytes(byte | 0x80 for byte in range(256)))


def open_socket(stack: ExitStack, side: str | None, kind: int, family: int = socket.AF_INET) -> socket.socket:
    with inside(side):
        made = stack.enter_context(socket.socket(family, kind))
    made.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 8 << 20)
    made.settimeout(PATIENCE)
    return made


def exchange(frame_lens: Sequence[int], right: str = RIGHT) -> int:
    """Sends a datagram in a frame of each length, each way. Returns how many more it sent that end in the mark."""
    marked = 0
    for sides, address in ((SIDES, right), (SIDES[::-1], right[:-1] + "1")):
        with ExitStack() as stack:
            senders = [open_socket(stack, sides[0], socket.SOCK_DGRAM) for _ in range(FLOWS)]
            receiver = open_socket(stack, sides[1], socket.SOCK_DGRAM)
            receiver.bind((address, 0))
            for sender in senders:
                sender.connect(receiver.getsockname())
            for start in range(0, len(frame_lens), WINDOW):
                payloads = [NOISE[length:][: length - HEADERS_LEN] for length in frame_lens[start : start + WINDOW]]
                senders[0].send(payloads[-1][: -len(MARK)] + MARK)
                marked += 1
                send_window(senders, receiver, payloads)
    return marked


def send_window(senders: list[socket.socket], receiver: socket.socket, payloads: list[bytes]) -> None:
    awaited = {sender.getsockname(): payloads[flow::FLOWS] for flow, sender in enumerate(senders)}
    for index, payload in enumerate(payloads):
        senders[index % FLOWS].send(payload)
    for _ in payloads:
        try:
            payload, source = receiver.recvfrom(1 << 14)
        except TimeoutError:
            shortest = min(len(payload) for flow in awaited.values() for payload in flow)
            raise Failure(f"a frame of {shortest + HEADERS_LEN} bytes did not arrive") from None
        require(not payload.endswith(MARK), f"a marked frame of {len(payload) + HEADERS_LEN} bytes got through")
        flow = awaited[source]
        require(flow, "a frame arrived twice")
        require(payload == flow[0], f"a frame of {len(flow[0]) + HEADERS_LEN} bytes was changed, lost or overtaken")
        del flow[0]


def download(right: str = RIGHT, size: int = len(NOISE)) -> None:
    """From the right to the left. Resending would hide a port that discards super-frames, so little is allowed."""
    with ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor())
        listener, client = (open_socket(stack, side, socket.SOCK_STREAM) for side in SIDES[::-1])
        listener.bind((right, 0))
        listener.listen()
        client.connect(listener.getsockname())
        server = stack.enter_context(listener.accept()[0])
        server.settimeout(PATIENCE)
        pool.submit(server.sendall, NOISE[:size])
        got, deadline = bytearray(), time.monotonic() + 2 * PATIENCE
        with suppress(TimeoutError):
            while len(got) < size and time.monotonic() < deadline and (part := client.recv(1 << 16)):
                got += part
        require(len(got) == size, f"TCP stalled after {len(got)} of {size} bytes")
        require(got == NOISE[:size], "the download was changed")
        # tcpi_total_retrans
        resent = memoryview(server.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 104)).cast("I")[25]
        require(resent <= 10, f"TCP had to resend {resent} segments")


def download_merged(port: str, right: str = RIGHT, size: int = len(NOISE)) -> None:
    """The same, which proves something only if GRO merges frames at that port."""
    with ExitStack() as stack:
        tap = open_socket(stack, None, socket.SOCK_RAW, socket.AF_PACKET)
        tap.bind((port, ETH_P_ALL))
        download(right, size)
        tap.setblocking(False)
        with suppress(BlockingIOError):
            while True:
                if len(tap.recv(2000)) == 2000:
                    return
        raise Failure(f"GRO merged nothing at {port}")
