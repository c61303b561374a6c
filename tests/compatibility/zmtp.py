"""Enough of ZeroMQ's own protocol (ZMTP 3.0, no security) to send stored frames."""

import contextlib
import socket

from support import TIMEOUT

MORE, LONG, COMMAND = 1, 2, 4
GREETING = b"\xff" + bytes(8) + b"\x7f\x03\x00" + b"NULL".ljust(52, b"\0")
READY = b"\x05READY\x0bSocket-Type\0\0\0\x06DEALER"


def encode(frames, kind=0):
    flags = [MORE] * (len(frames) - 1) + [0]
    return b"".join(
        bytes([kind | LONG | more]) + len(frame).to_bytes(8, "big") + frame
        for more, frame in zip(flags, frames, strict=True)
    )


def read_frame(read):
    flags = read(1)[0]
    return flags, read(int.from_bytes(read(8 if flags & LONG else 1), "big"))


def read_handshake(read):
    read(len(GREETING))
    assert read_frame(read)[1].startswith(b"\x05READY")


def read_message(read):
    """Its frames. `read(size)` gives that many bytes, or raises EOFError."""
    flags, frame = read_frame(read)
    return [frame, *read_message(read)] if flags & MORE else [frame]


def receive(connection, most):
    with contextlib.suppress(ConnectionError):
        if data := connection.recv(most):
            return data
    raise EOFError


class Dealer:
    def __init__(self, port):
        self._socket = socket.create_connection(("127.0.0.1", port), TIMEOUT)
        self._socket.sendall(GREETING + encode([READY], COMMAND))
        read_handshake(self._read)

    def _read(self, size):
        data = bytearray()
        while len(data) < size:
            data += receive(self._socket, size - len(data))
        return bytes(data)

    def send(self, frames):
        self._socket.sendall(encode(frames))

    def next_message(self):
        return read_message(self._read)

    def close(self):
        self._socket.close()
