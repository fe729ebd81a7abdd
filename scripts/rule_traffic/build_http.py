"""One HTTP/1 transaction. A rule's buffers overlap, so each is solved alone and the results are merged."""

import re
from urllib.parse import quote_from_bytes, unquote_to_bytes

from draft import Draft, Message
from rules import RAW

Headers = list[tuple[bytes, bytes]]
CRLF = b"\r\n"
URI_SAFE = bytes(byte for byte in range(33, 127) if byte not in b"#")
SHARED_FIELDS = {"http.content_type": b"Content-Type", "http.connection": b"Connection"}
REQUEST_FIELDS = SHARED_FIELDS | {
    "http.user_agent": b"User-Agent",
    "http.accept": b"Accept",
    "http.accept_enc": b"Accept-Encoding",
    "http.accept_lang": b"Accept-Language",
    "http.referer": b"Referer",
    "http.cookie": b"Cookie",
    "http.host.raw": b"Host",
}
RESPONSE_FIELDS = SHARED_FIELDS | {"http.server": b"Server", "http.location": b"Location", "http.cookie": b"Set-Cookie"}
LENGTH = b"Content-Length"
DEFAULTS = {b"host": b"www.example.com", b"transfer-encoding": b"chunked", b"content-encoding": b"identity"}


def get(headers: Headers, name: bytes) -> bytes | None:
    return next((value for key, value in headers if key.lower() == name.lower()), None)


def put(headers: Headers, name: bytes, value: bytes) -> None:
    for position, (key, _) in enumerate(headers):
        if key.lower() == name.lower():
            headers[position] = key, value
            return
    headers.append((name, value))


def block(headers: Headers) -> bytes:
    return b"".join(name + b": " + value + CRLF for name, value in headers)


def parse_headers(text: bytes) -> Headers:
    """Complete a fragment of a header block."""
    headers: Headers = []
    lines = re.split(rb"\r?\n|\r$", text)
    for number, line in enumerate(lines):
        if whole := re.fullmatch(rb"([\w-]+):\s?(.*)", line, re.DOTALL):
            headers.append((whole[1], whole[2] or b""))
        elif number == len(lines) - 1 > 0 and re.fullmatch(rb"[\w-]+", line):
            headers.append((line, b""))
        elif line or number == 0 < len(lines) - 1:
            headers.append((b"X-Pad%d" % number, b"x" + line))
    return headers


def parse_head(draft: Draft, text: bytes) -> tuple[list[bytes], Headers, bytes]:
    """The three words of the first line (empty if not there), the headers and the body, of a fragment of a message."""
    head, _, body = text.partition(CRLF * 2)
    line, _, rest = head.partition(CRLF)
    if draft.to_server:
        words = re.fullmatch(rb"(?:([A-Z]+) )?(.*?) ?(HTTP/\d?\.?\d?)", line) or re.fullmatch(rb"([A-Z]+) (.*)()", line)
    else:
        words = re.fullmatch(rb"(HTTP/1\.\d)? ?(\d{3}) ?(.*)", line)
    if words:
        return [word or b"" for word in words.groups()], parse_headers(rest), body
    return [b"", b"", b""], parse_headers(head), body


def extended(draft: Draft, buffer: str, known: bytes, default: bytes = b"", lead: bytes = b"") -> bytes:
    """A value for a buffer, of which another buffer has given all or part."""
    if not known:
        return draft.value(buffer, default, lead)
    if draft.attempt % 2 and not draft.accepts(buffer, known):
        return draft.value(buffer, lead=lead) + known
    return draft.value(buffer, known, lead=known)


def guarded(draft: Draft, buffer: str, value: bytes) -> bytes:
    """Keep the white space at the ends of a header's value from being trimmed."""
    padded = b"x" * value[:1].isspace() + value + b"x" * value[-1:].isspace()
    return padded if draft.accepts(buffer, padded) else value


def normal_uri(uri: bytes) -> bytes:
    path, mark, query = unquote_to_bytes(uri).partition(b"?")
    return re.sub(rb"/\.{0,2}(?=/)", b"", path) + mark + query


def request_line(draft: Draft, words: list[bytes], has_body: bool) -> list[bytes]:
    method = draft.value("http.method", words[0] or (b"POST" if has_body else b"GET"))
    lead = b"/?" if draft.attempt % 3 == 2 else b"/"  # a query keeps its dot segments and double slashes
    uri = extended(draft, "http.uri.raw", words[1], b"" if draft.wants("http.uri") else b"/", lead)
    if draft.wants("http.uri") and not (uri and draft.accepts("http.uri", normal_uri(uri))):
        wanted = extended(draft, "http.uri", uri, lead=lead)
        if not (uri and wanted.startswith(uri)) or draft.attempt > 3:
            wanted = re.sub(rb"%(?=[0-9a-fA-FuU][0-9a-fA-F])", b"%25", wanted)
        uri = quote_from_bytes(wanted, URI_SAFE).encode()
    version = words[2] + b"HTTP/1.1"[len(words[2]) :]
    return [method, uri, draft.value("http.protocol", version)]


def status_line(draft: Draft, words: list[bytes]) -> list[bytes]:
    code = draft.value("http.stat_code", words[1] or b"200").ljust(3, b"0")
    return [
        draft.value("http.protocol", words[0] or b"HTTP/1.1"),
        code,
        draft.value("http.stat_msg", words[2] or b"OK"),
    ]


def names_of(headers: Headers) -> bytes:
    return CRLF + b"".join(name + CRLF for name, _ in headers) + CRLF


def in_order(draft: Draft, headers: Headers) -> Headers:
    """Add and sort headers to suit http.header_names."""
    if draft.accepts("http.header_names", names_of(headers)):
        return headers
    text = draft.value("http.header_names", separator=CRLF)
    names = list(dict.fromkeys(text.split()))
    listed = [(name, get(headers, name) or DEFAULTS.get(name.lower(), b"")) for name in names]
    others = [header for header in headers if get(listed, header[0]) is None]
    needed = [header for header in others if header != (b"Host", DEFAULTS[b"host"])]
    orders = [listed + others, others + listed, listed + needed, needed + listed]
    orders.insert(draft.attempt % 2 * 4, headers + [header for header in listed if get(headers, header[0]) is None])
    return next((order for order in orders if draft.accepts("http.header_names", names_of(order))), listed)


def frame(draft: Draft, headers: Headers, body: bytes) -> bytes:
    """Make the body and its declared length agree."""
    declared = draft.value("http.content_len", get(headers, LENGTH) or b"%d" % len(body))
    if declared.isdigit() and len(body) <= int(declared) < 200_000:
        body = body.ljust(int(declared), b"x")
    elif not draft.wants("http.content_len"):
        declared = b"%d" % len(body)
    if body or draft.wants("http.content_len") or not draft.to_server or get(headers, LENGTH) is not None:
        put(headers, LENGTH, declared)
    return body


def fragments(draft: Draft) -> tuple[list[bytes], Headers, bytes]:
    """What the buffers that span several parts of the message ask for."""
    line = "http.request_line" if draft.to_server else "http.response_line"
    words, headers, body = parse_head(draft, draft.value("http.start", separator=CRLF))
    if draft.wants(RAW):
        raw = draft.value(RAW, separator=CRLF)
        place = (draft.attempt + (not re.search(rb"HTTP/1|^[A-Z]+ /|\r\n\r\n|^(\r\n)?[\w-]+: ", raw))) % 4
        if place == 0:
            words, headers, body = parse_head(draft, raw)
        elif place == 1:
            body = raw
        elif place == 2 and draft.to_server:
            words[1] = b"/" + draft.value(RAW).lstrip(b"/")
    if draft.wants(line):
        text = draft.value(line, lead=b"GET /" if draft.attempt % 2 and draft.to_server else b"")
        parsed = parse_head(draft, text)[0]
        words = parsed if any(parsed) else [b"", text.strip(), b""]
    for buffer in ("http.header", "http.header.raw"):
        more = parse_headers(draft.value(buffer, separator=CRLF))
        headers += [header for header in more if get(headers, header[0]) is None]
    return words, headers, body


def build_http(draft: Draft) -> None:
    words, headers, body = fragments(draft)
    fields = REQUEST_FIELDS if draft.to_server else RESPONSE_FIELDS
    body_buffer = "http.request_body" if draft.wants("http.request_body") else "file.data"
    body = extended(draft, body_buffer, body)
    for buffer, name in fields.items():
        if draft.wants(buffer):
            put(headers, name, guarded(draft, buffer, extended(draft, buffer, get(headers, name) or b"")))
    if draft.to_server and not draft.accepts("http.host", get(headers, b"Host") or b""):
        put(headers, b"Host", draft.host_name("http.host"))
    elif draft.to_server and not get(headers, b"Host") and (draft.attempt % 3 != 2 or draft.wants("http.host")):
        put(headers, b"Host", draft.host_name("http.host"))
        if draft.attempt % 3 == 1:
            headers.insert(0, headers.pop())
    body = frame(draft, headers, body)
    headers = in_order(draft, headers)
    headers = [(name, value or (b"0" if name == LENGTH else b"x")) for name, value in headers]
    words = request_line(draft, words, bool(body)) if draft.to_server else status_line(draft, words)
    head = b" ".join(words) + CRLF + block(headers) + CRLF
    chunked = get(headers, b"Transfer-Encoding") == b"chunked"
    message = head + ((b"%x\r\n%s\r\n" % (len(body), body) if body else b"") + b"0\r\n\r\n" if chunked else body)

    views = draft.views
    views |= {buffer: value.strip() for buffer, name in fields.items() if (value := get(headers, name))}
    views |= {RAW: message, "http.start": head, "http.header_names": names_of(headers)}
    views["http.content_len"] = get(headers, LENGTH) or b""
    views["http.header.raw"] = block(headers) + CRLF
    views["http.header"] = block([header for header in headers if header[0].lower() not in (b"cookie", b"set-cookie")])
    if get(headers, LENGTH) or chunked or not draft.to_server:
        views[body_buffer] = body
    if draft.to_server:
        views |= {"http.method": words[0], "http.uri.raw": words[1], "http.uri": normal_uri(words[1])}
        views |= {"http.protocol": words[2], "http.request_line": b" ".join(words)}
        draft.show_host("http.host", re.sub(rb":\d+$", b"", get(headers, b"Host") or b"").lower())
        request, response = message, b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
    else:
        views |= {"http.protocol": words[0], "http.stat_code": words[1], "http.stat_msg": words[2]}
        views["http.response_line"] = b" ".join(words)
        request, response = b"GET / HTTP/1.1\r\nHost: www.example.com\r\n\r\n", message
    draft.exchange = [Message(True, request), Message(False, response)]
