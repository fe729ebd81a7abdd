"""Find bytes that pass one buffer's checks: lay them out at random, and keep the first layout that matches."""

from random import Random

from matching import holds, matches
from patterns import ANY, PLAIN, Sample, cells_of, choices, compiled, mask
from rules import UNBOUNDED, Check, Content, Number, Pcre, Size

ATTEMPTS = 24
MAX_SIZE = 60_000


class Layout:
    def __init__(self, checks: list[Check], rng: Random, attempt: int, lead: bytes, separator: bytes) -> None:
        self.rng, self.attempt, self.separator = rng, attempt, separator
        self.cells = cells_of(lead)
        self.spelling: dict[int, int] = {}  # nocase contents as the rule spells them
        self.jumps_to_end: list[tuple[Number, int]] = []
        self.cursor, self.lead = 0, len(lead)
        sizes = [check for check in checks if isinstance(check, Size) and not check.relative]
        self.low = max((size.low for size in sizes), default=0)
        self.high = min([size.high for size in sizes] + [MAX_SIZE])
        for chain in sorted(chains(checks), key=self.rank):
            self.cursor = 0
            for check, following in zip(chain, [*chain[1:], None], strict=True):
                self.add(check, following)

    def rank(self, chain: list[Check]) -> int:
        """Fixed positions go first and ends last. Patterns often spell the contents out, so try them first too."""
        first = chain[0]
        if isinstance(first, Pcre):
            return 0 if self.attempt % 3 != 2 else 4
        if isinstance(first, Number) or (isinstance(first, Content) and first.span != UNBOUNDED):
            return 1
        return 3 if any(ends_buffer(check) for check in chain) else 2

    def fits(self, cells: list[int], start: int) -> bool:
        return all(old & new for old, new in zip(self.cells[start : start + len(cells)], cells, strict=False))

    def put(self, cells: list[int], start: int) -> None:
        start = min(max(start, 0), MAX_SIZE)
        self.cells += [ANY] * (start + len(cells) - len(self.cells))
        for position, cell in enumerate(cells, start):
            self.cells[position] = self.cells[position] & cell or cell
        self.cursor = start + len(cells)

    def place(self, cells: list[int], first: int, last: int, at_end: bool, floating: bool) -> None:
        """Put the cells at a start from `first` to `last`."""
        used, size = len(self.cells), len(cells)
        first, last = max(first, 0), min(last, self.high - size)
        if at_end:
            first = max(first, min(last, max(used, self.low) - size))
        if floating and self.separator and used > self.lead and self.attempt % 4 == 0 and self.high == MAX_SIZE:
            if not any(self.fits(cells, start) for start in range(first, used - size + 1)):
                self.put(cells_of(self.separator), used)
                first = max(first, self.cursor)
        elif self.attempt > 2 and self.rng.random() < 0.4:
            first = max(first, min(last, first + self.rng.choice((1, 2, 4, 8, 20, min(used, 200)))))
        starts = (start for start in range(first, min(last, max(first, used + 2)) + 1) if self.fits(cells, start))
        self.put(cells, next(starts, first))
        if at_end:
            self.high = self.cursor

    def add(self, check: Check, following: Check | None) -> None:
        base = self.cursor * check.relative
        closes = isinstance(following, Size) and following.high == 0
        if base == UNBOUNDED:  # after a jump to the end, which render() fills in
            return
        if isinstance(check, Size):
            self.low, self.high = max(self.low, base + check.low), min(self.high, base + check.high)
        elif isinstance(check, Number):
            self.add_number(check, base + check.skip, following)
        elif isinstance(check, Content) and not check.negated:
            first, size = base + check.skip, len(check.text)
            floating = not check.relative and check.span == UNBOUNDED
            last = first + check.span - size
            self.place(cells_of(check.text, check.nocase), first, last, check.at_end or closes, floating)
            self.spelling.update(enumerate(check.text, self.cursor - size))
        elif isinstance(check, Pcre) and not check.negated and (regex := compiled(check.pattern, check.flags)):
            sample = Sample(regex, self.rng, self.rng.choice((0, 1, 3, 8, 30)) if self.attempt else 2)
            narrow = [position for position, cell in enumerate(sample.cells) if cell != ANY]
            if check.spoiled and narrow:
                sample.cells[self.rng.choice(narrow)] ^= ANY
            lines = "m" in check.flags and self.attempt % 2 == 1
            if lines and sample.at_start and not check.relative:
                sample.cells.insert(0, 1 << 10)
            if lines and sample.at_end:
                sample.cells.append(1 << 10)
            last = base if sample.at_start and (check.relative or not lines) else UNBOUNDED
            self.place(sample.cells, base, last, sample.at_end and not lines, last != base and not check.relative)

    def add_number(self, number: Number, start: int, following: Check | None) -> None:
        cursor = self.cursor
        if number.operator == "extract":
            self.put([ANY] * number.width, start)
        elif number.operator == "jump":
            origin = number.value + (0 if "from_beginning" in number.words else start + number.width)
            if isinstance(following, Size) and following.high < UNBOUNDED:
                self.put([ANY] * number.width, start)
                self.jumps_to_end.append((number, start))
                self.cursor = UNBOUNDED
                return
            back = -min(following.skip, 0) if isinstance(following, Content) else 0
            value = max(max(len(self.cells), start + number.width) + back - origin, 0)
            value += -value % 4 if "align" in number.words else 0
            self.put(cells_of(encode(number, value)), start)
            self.cursor = origin + value
            self.low = max(self.low, self.cursor)
        elif number.width == 1 and "string" not in number.words:
            self.put([mask(byte for byte in range(256) if holds(number, byte))], start)
            self.cursor = cursor
        else:
            values = [number.value + step for step in (0, 1, -1) if number.value + step >= 0] + [0]
            value = self.rng.choice([value for value in values if holds(number, value)] or values)
            self.put(cells_of(encode(number, value)), start)
            self.cursor = cursor
            self.high = self.high if number.width else len(self.cells)

    def render(self) -> bytes:
        self.cells += [ANY] * (min(max(self.low, 1), self.high) - len(self.cells))
        for number, start in self.jumps_to_end:
            origin = 0 if "from_beginning" in number.words else start + number.width
            self.put(cells_of(encode(number, max(len(self.cells) - origin + max(-number.value - 1, 0), 0))), start)
        data = bytearray()
        for position, cell in enumerate(self.cells):
            spelt = self.spelling.get(position, 256)
            cell = cell & PLAIN or cell
            data.append(spelt if cell >> spelt & 1 else self.rng.choice(choices(cell)))
        return bytes(data)


def encode(number: Number, value: int) -> bytes:
    if "string" in number.words:
        return format(value, "x" if "hex" in number.words else "d").zfill(number.width).encode()
    return (value % (1 << 8 * number.width)).to_bytes(number.width, "little" if "little" in number.words else "big")


def ends_buffer(check: Check) -> bool:
    if isinstance(check, Content):
        return check.at_end and not check.negated
    return check.pattern.endswith("$") if isinstance(check, Pcre) else isinstance(check, Size) and check.high < 9


def chains(checks: list[Check]) -> list[list[Check]]:
    """Split into runs in which each check is placed relative to the one before."""
    runs: list[list[Check]] = []
    for check in checks:
        if isinstance(check, Content | Pcre) and check.negated or isinstance(check, Size) and not check.relative:
            continue
        if not runs or not (check.relative or isinstance(check, Number)):
            runs.append([])
        runs[-1].append(check)
    return runs


def solve(checks: list[Check], rng: Random, lead: bytes = b"", separator: bytes = b"") -> bytes:
    """Bytes that match, beginning with `lead` if they can; failing that, the first draft."""
    first = None
    for attempt in range(ATTEMPTS):
        data = Layout(checks, rng, attempt, lead if attempt < ATTEMPTS // 2 else b"", separator).render()
        if matches(checks, data):
            return data
        first = first or data
    return first or b""
