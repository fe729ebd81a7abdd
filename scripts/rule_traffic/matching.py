"""A rough matcher, by which the generator judges its own drafts. It has no say in the comparison."""

import re

from patterns import compiled
from rules import Buffers, Check, Content, Number, Pcre, Size

MAX_OCCURRENCES = 6  # bounds the backtracking


def holds(test: Number, value: int) -> bool:
    wanted = test.value
    results = {"<": value < wanted, ">": value > wanted, "<=": value <= wanted, ">=": value >= wanted}
    results |= {"=": value == wanted, "&": bool(value & wanted), "^": value != wanted}
    return results.get(test.operator, True) != test.negated


def after_number(number: Number, data: bytes, cursor: int) -> list[int]:
    start = number.skip + cursor * number.relative
    end = start + number.width if number.width else len(data)
    if start < 0 or end > len(data):
        return []
    if "string" in number.words:
        digits = re.match(rb"[0-9a-fA-F]{1,20}" if "hex" in number.words else rb"\d{1,20}", data[start:end])
        if not digits:
            return []
        value = int(digits[0], 16 if "hex" in number.words else 10)
    else:
        value = int.from_bytes(data[start:end], "little" if "little" in number.words else "big")
    if number.operator == "jump":
        value += -value % 4 if "align" in number.words else 0
        target = value + number.value + (0 if "from_beginning" in number.words else end)
        return [target] if 0 <= target <= len(data) else []
    return [end] if number.operator == "extract" else [cursor] * holds(number, value)


def after_content(content: Content, data: bytes, cursor: int) -> list[int]:
    text, data = (content.text.lower(), data.lower()) if content.nocase else (content.text, data)
    start = content.skip + cursor * content.relative
    end = max(start + content.span, 0)
    start = max(start, len(data) - len(text) if content.at_end else 0, 0)
    found: list[int] = []
    while len(found) < MAX_OCCURRENCES and (start := data.find(text, start, end) + 1):
        found.append(start - 1 + len(text))
    return [cursor] * (not found) if content.negated else found


def after(check: Check, data: bytes, cursor: int) -> list[int]:
    """Where the cursor may be once the check has passed."""
    base = cursor * check.relative
    match check:
        case Content():
            return after_content(check, data, cursor)
        case Number():
            return after_number(check, data, cursor)
        case Size():
            return [cursor] * (check.low <= len(data) - base <= check.high)
        case Pcre():
            regex = compiled(check.pattern, check.flags)
            if regex is None:
                return [cursor]
            found = regex.search(data[base:])
            return [cursor] * (not found) if check.negated or check.spoiled else [base + found.end()] if found else []


def matches(checks: list[Check], data: bytes) -> bool:
    cursors = [0]
    for check in checks:
        moves = not isinstance(check, Size) and not check.negated and not isinstance(check, Number)
        starts = cursors[:1] if moves and not check.relative else cursors
        cursors = sorted({end for start in starts for end in after(check, data, start)})[:MAX_OCCURRENCES]
        if not cursors:
            return False
    return True


def misses(buffers: Buffers, views: dict[str, bytes]) -> int:
    """How many of a rule's buffers are absent or do not match."""
    return sum(name not in views or not matches(checks, views[name]) for name, checks in buffers.items())
