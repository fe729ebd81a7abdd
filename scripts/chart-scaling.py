#!/usr/bin/env python3
"""Draw bench-scaling.py's packet rates by lanes: its lines on standard input, and SVG on standard output."""

import json
import math
import sys
from collections import defaultdict

LEFT, RIGHT, TOP, BOTTOM = 50, 530, 50, 330
COLOURS = {"packet": "#0072b2", "xdp": "#d55e00"}
SOCKETS = {"packet": "AF_PACKET", "xdp": "AF_XDP"}


def text(x: float, y: float, words: object, anchor: str = "start", colour: str = "black") -> str:
    return f'<text x="{x:.0f}" y="{y + 4:.0f}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def line(points: list[tuple[float, float]], colour: str, is_dashed: bool = False) -> str:
    where = " ".join(f"{x:.0f},{y:.0f}" for x, y in points)
    dashes = ' stroke-dasharray="6 4"' if is_dashed else ""
    return f'<polyline points="{where}" fill="none" stroke="{colour}" stroke-width="2"{dashes}/>'


def draw(rates: dict[str, float]) -> list[str]:
    most = 2 * math.ceil(max(rates.values()) / 2)
    kernel = rates.pop("kernel")
    curves: dict[tuple[str, str], dict[int, float]] = defaultdict(dict)
    for bridge, rate in rates.items():
        device, mode, lanes = bridge.split()
        curves[device, mode][int(lanes)] = rate
    counts = sorted({count for curve in curves.values() for count in curve})

    def at(count: float, rate: float) -> tuple[float, float]:
        return LEFT + (RIGHT - LEFT) * count / counts[-1], BOTTOM - (BOTTOM - TOP) * rate / most

    def across(rate: float, colour: str) -> str:
        return line([at(0, rate), at(counts[-1], rate)], colour)

    parts = [text(16, 20, "Million packets a second, of 60 bytes"), text((LEFT + RIGHT) / 2, BOTTOM + 36, "lanes")]
    for tick in range(0, most + 1, 2):
        parts += [across(tick, "#eee"), text(LEFT - 8, at(0, tick)[1], tick, "end")]
    parts += [text(at(count, 0)[0], BOTTOM + 16, count, "middle") for count in counts]
    parts += [across(kernel, "#777"), text(RIGHT + 10, at(0, kernel)[1], "the kernel's bridge, with no filter")]
    label = 0.0
    for (device, mode), curve in sorted(curves.items(), key=lambda item: -item[1][counts[-1]]):
        points = [at(count, rate) for count, rate in sorted(curve.items())]
        label = max(points[-1][1], label + 15)
        name = f"{SOCKETS[mode]}, {device.upper()}" + (" (dashed)" if device == "gpu" else "")
        parts += [line(points, COLOURS[mode], device == "gpu"), text(RIGHT + 10, label, name, colour=COLOURS[mode])]
    return parts


if __name__ == "__main__":
    rows = map(json.loads, sys.stdin)
    print('<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 780 380" width="780" role="img"', end=" ")
    print('font-family="sans-serif" font-size="13">\n<title>Packet rate by lanes</title>')
    print('<rect width="100%" height="100%" fill="white"/>')
    print(*draw({row["bridge"]: row["Mpps"] for row in rows if row["work"] == "packets"}), "</svg>", sep="\n")
