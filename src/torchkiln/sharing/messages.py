"""The little that the relay must know of what sccache 0.16's client and server say to each other.

A message is its length, then its value in bincode: little-endian, with four bytes for a variant's number
and eight for a count.
"""

import io
import socket
import struct
from dataclasses import dataclass

STARTED = struct.pack("<II", 0, 0)  # a second answer follows, with the result
COMPILE_IT_YOURSELF = struct.pack("<II", 0, 1)

_COMPILE = struct.pack("<I", 4)
_EXIT_STATUS_0 = struct.pack("<?i", True, 0)


def receive(connection: socket.socket) -> bytes:
    (size,) = struct.unpack(">I", _exactly(connection, 4))
    return _exactly(connection, size)


def send(connection: socket.socket, message: bytes) -> None:
    connection.sendall(struct.pack(">I", len(message)) + message)


def is_compile(request: bytes) -> bool:
    return request.startswith(_COMPILE)


def is_failure(answers: list[bytes]) -> bool:
    return answers[0] == STARTED and not answers[1].startswith(_EXIT_STATUS_0, 4)


@dataclass(frozen=True)
class Compile:
    """A request from a client on Unix."""

    compiler: bytes
    folder: bytes
    arguments: list[bytes]
    env: dict[bytes, bytes]

    @classmethod
    def read(cls, request: bytes) -> "Compile":
        stream = io.BytesIO(request[len(_COMPILE) :])

        def count() -> int:
            return int.from_bytes(stream.read(8), "little")

        def text() -> bytes:
            stream.read(4)  # the variant for Unix
            return stream.read(count())

        return cls(text(), text(), [text() for _ in range(count())], {text(): text() for _ in range(count())})

    def written(self) -> bytes:
        def texts(*values: bytes) -> bytes:
            return b"".join(struct.pack("<IQ", 0, len(value)) + value for value in values)

        arguments = struct.pack("<Q", len(self.arguments)) + texts(*self.arguments)
        env = struct.pack("<Q", len(self.env)) + b"".join(texts(*pair) for pair in self.env.items())
        return _COMPILE + texts(self.compiler, self.folder) + arguments + env


def _exactly(connection: socket.socket, size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        if not (part := connection.recv(min(size - len(data), 1 << 20))):
            raise ConnectionAbortedError
        data += part
    return bytes(data)
