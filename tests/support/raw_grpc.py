"""gRPC over a bare socket, for what no real client would send."""

import socket
import struct
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import hpack

DATA, HEADERS, RST_STREAM, SETTINGS = 0, 1, 3, 4
PING, GOAWAY, WINDOW_UPDATE, CONTINUATION = 6, 7, 8, 9
END_STREAM, ACK, END_HEADERS = 1, 1, 4
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
FRAME_BYTES, FIRST_WINDOW, LARGEST_WINDOW = 16384, 65535, 2**31 - 1


def frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return struct.pack(">IBI", len(payload) << 8 | kind, flags, stream) + payload


def prefix(size: int, flag: int = 0) -> bytes:
    return struct.pack(">BI", flag, size)


def framed(message: Any, flag: int = 0) -> bytes:
    data = message if isinstance(message, bytes) else message.SerializeToString()
    return prefix(len(data), flag) + data


def head(path: str, metadata: dict[str, str] | None = None) -> list[tuple[str, str]]:
    usual = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "localhost"}
    return list((usual | {"content-type": "application/grpc"} | (metadata or {})).items())


@dataclass
class Stream:
    id: int
    window: int
    fields: dict[str, str] = field(default_factory=dict)  # headers and trailers
    data: bytearray = field(default_factory=bytearray)
    reset: int | None = None

    @property
    def has_ended(self) -> bool:
        return "grpc-status" in self.fields or self.reset is not None

    @property
    def status(self) -> int:
        return int(self.fields["grpc-status"])

    @property
    def reason(self) -> str:
        return unquote(self.fields["grpc-message"], errors="strict")

    def messages(self) -> list[bytes]:
        found, at = [], 0
        while at < len(self.data):
            end = at + 5 + int.from_bytes(self.data[at + 1 : at + 5], "big")
            found.append(bytes(self.data[at + 5 : end]))
            at = end
        return found


class Connection:
    """It reads only when told to, or to learn that it may send. `window` is each stream's."""

    def __init__(self, port: int, window: int = LARGEST_WINDOW, timeout: float = 120) -> None:
        self.socket = socket.socket()
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 17)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.settimeout(timeout)
        self.encoder, self.decoder = hpack.Encoder(), hpack.Decoder()
        self.streams: dict[int, Stream] = {}
        self.settings: dict[int, int] = {}
        self.goaways: list[int] = []  # the last stream of each
        self.window, self.pongs, self.answers_pings = FIRST_WINDOW, 0, True
        try:
            self.socket.connect(("127.0.0.1", port))
            self.socket.sendall(PREFACE + frame(SETTINGS, 0, 0, struct.pack(">HI", 4, window)))
            self.grant(0, LARGEST_WINDOW - FIRST_WINDOW)
            while not self.settings:
                self.read_frame()
        except OSError:
            self.socket.close()
            raise

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *_: object) -> None:
        self.socket.close()

    def grant(self, stream: int, size: int) -> None:
        self.socket.sendall(frame(WINDOW_UPDATE, 0, stream, struct.pack(">I", size)))

    def open(self, path: str, metadata: dict[str, str] | None = None, ends: bool = False) -> Stream:
        stream = Stream(2 * len(self.streams) + 1, self.settings[4])
        self.streams[stream.id] = stream
        block = self.encoder.encode(head(path, metadata), huffman=False)
        for at in range(0, len(block), FRAME_BYTES):
            flags = END_HEADERS * (at + FRAME_BYTES >= len(block)) | (END_STREAM * ends * (not at))
            kind = CONTINUATION if at else HEADERS
            self.socket.sendall(frame(kind, flags, stream.id, block[at : at + FRAME_BYTES]))
        return stream

    def send(self, stream: Stream, data: Any, ends: bool = False) -> None:
        """It stops early if the stream is ended."""
        rest = memoryview(data)
        while len(rest) and not stream.has_ended:
            if not (size := min(len(rest), FRAME_BYTES, self.window, stream.window)):
                self.read_frame()
                continue
            self.socket.sendall(frame(DATA, 0, stream.id, bytes(rest[:size])))
            rest = rest[size:]
            self.window -= size
            stream.window -= size
        if ends and not stream.has_ended:
            self.socket.sendall(frame(DATA, END_STREAM, stream.id))

    def cancel(self, stream: Stream) -> None:
        self.socket.sendall(frame(RST_STREAM, 0, stream.id, struct.pack(">I", 8)))

    def start(self, path: str, data: Any, metadata: dict[str, str] | None = None) -> Stream:
        stream = self.open(path, metadata)
        self.send(stream, data, ends=True)
        return stream

    def finish(self, stream: Stream) -> Stream:
        while not stream.has_ended:
            self.read_frame()
        return stream

    def call(self, path: str, data: Any, metadata: dict[str, str] | None = None) -> Stream:
        return self.finish(self.start(path, data, metadata))

    def ping(self) -> None:
        """Returns once the server has read all that was sent."""
        self.socket.sendall(frame(PING, 0, 0, bytes(8)))
        before = self.pongs
        while self.pongs == before:
            self.read_frame()

    def read_exactly(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := self.socket.recv(size - len(data))):
                raise ConnectionResetError("the server closed the connection")
            data += more
        return data

    def read_frame(self) -> None:
        word, flags, number = struct.unpack(">IBI", self.read_exactly(9))
        kind, payload = word & 255, self.read_exactly(word >> 8)
        stream, first = self.streams.get(number, Stream(0, 0)), int.from_bytes(payload[:4], "big")
        if kind == DATA:
            stream.data += payload
        elif kind == HEADERS:
            stream.fields |= {str(key): str(value) for key, value in self.decoder.decode(payload)}
        elif kind == RST_STREAM:
            stream.reset = first
        elif kind == GOAWAY:
            self.goaways.append(first)
        elif kind == WINDOW_UPDATE:
            self.window += first * (number == 0)
            stream.window += first
        elif kind == SETTINGS and not flags:
            self.settings |= dict(struct.iter_unpack(">HI", payload))
            self.socket.sendall(frame(SETTINGS, ACK, 0))
        elif kind == PING and flags:
            self.pongs += 1
        elif kind == PING and self.answers_pings:
            self.socket.sendall(frame(PING, ACK, 0, payload))
