"""A running job outlives whatever else connects to its ports, and its sum is exact."""

import contextlib
import json
import os
import random
import re
import resource
import socket
import struct
from functools import partial
from pathlib import Path

import pytest
from support import ROOT, SOAK, TIMEOUT, free_port, usage_of, wait_for

# ZMTP 3.0 without security, as a DEALER speaks it.
GREETING = b"\xff" + bytes(8) + b"\x7f\x03\x00" + b"NULL".ljust(52, b"\0")
MORE, LONG, COMMAND = 1, 2, 4


def frame(body, flags=0):
    return struct.pack(">BQ", flags | LONG, len(body)) + body


def handshake(kind=b"DEALER"):
    ready = b"\x05READY\x0bSocket-Type" + struct.pack(">I", len(kind)) + kind
    return GREETING + frame(ready, COMMAND)


def listening_ports(pid):
    held = set()
    for fd in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            held.add(os.readlink(fd))
    rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines())
    listening = (row for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in held)
    return sorted(int(row[1].partition(":")[2], 16) for row in listening)


class Job:
    """A scheduler, two servers with a copy each, and a worker that pushes ones."""

    def __init__(self, programs, sockets, secret):
        self.programs = programs
        self.sockets = sockets
        self.port = free_port()
        self.env = {"GRADWIRE_SCHEDULER": f"127.0.0.1:{self.port}", "GRADWIRE_LANES": 1}
        self.env |= {"GRADWIRE_SERVERS": 2, "GRADWIRE_REPLICAS": 2}
        # Shared memory has no port, and so nothing for a stranger to reach.
        self.env |= {"GRADWIRE_SHARE_MEMORY": 0, "GRADWIRE_DIRECT_LINKS": "all"}
        if secret:
            programs.succeeds("gradwire", "secret", "secret")
        self.env |= {"GRADWIRE_SECRET_FILE": "secret"} if secret else {"GRADWIRE_INSECURE": 1}
        commands = [("gradwire", role) for role in ("scheduler", "server", "server")]
        commands.append((SOAK, "slow-sum"))
        self.processes = [programs.start(*command, env=self.env) for command in commands]
        self.see_progress()
        wait_for(
            lambda: (
                [len(listening_ports(process.pid)) for process in self.processes] == [2, 2, 2, 1]
            ),
            "the direct links to be made, and their ports to close",
        )
        self.ports = [port for process in self.processes for port in listening_ports(process.pid)]
        assert self.port in self.ports

    def see_progress(self):
        file = self.programs.folder / "progress-0"
        wait_for(file.exists, "the worker to start")
        before = file.stat().st_size

        def moved():
            assert [p.stderr for p in self.processes if p.returncode is not None] == []
            return file.stat().st_size > before + 5

        wait_for(moved, "the worker to go on")

    def connect(self, port, data=b""):
        """The connection stays open, and unread, until the job has ended."""
        peer = self.sockets.enter_context(socket.create_connection(("127.0.0.1", port), TIMEOUT))
        with contextlib.suppress(ConnectionError):
            peer.sendall(data)
        return peer

    def shake_hands(self, port, data):
        """Sends `data` once the port has said that it is ready, or has refused."""
        peer, heard = self.connect(port, handshake()), b""
        with contextlib.suppress(ConnectionError):
            while b"ROUTER" not in heard and (more := peer.recv(1 << 10)):
                heard += more
            peer.sendall(data)
        assert (b"ROUTER" in heard) == ("GRADWIRE_SECRET_FILE" not in self.env)
        return peer

    def finish(self):
        status = json.loads(self.programs.succeeds("gradwire", "status", "--json", env=self.env))
        assert [node["state"] for node in status["nodes"]] == ["alive"] * 4
        (self.programs.folder / "stop").touch()
        outputs = [process.succeeds() for process in self.processes]
        assert int(re.match(r"total=(\d+)", outputs[-1])[1]) > 5


def see_closed(peer):
    with contextlib.suppress(ConnectionError):
        while peer.recv(1 << 16):
            pass


def random_bytes(job):
    noise = random.Random(1).randbytes
    for port in job.ports:
        for size in (1, 11, 64, 100_000):
            job.connect(port, noise(size))
            job.connect(port, GREETING + noise(size))
            job.shake_hands(port, noise(size))
            job.shake_hands(port, frame(noise(size), MORE) + frame(noise(size)))
        job.connect(port, b"GET / HTTP/1.1\r\n\r\n")


def half_open_and_silent_connections(job):
    unfinished = frame(b"first", MORE) + frame(bytes(100_000))[:50_000]
    for port in job.ports:
        starts = [partial(job.connect, port, handshake()[:length]) for length in (0, 5, 64, 70)]
        starts += [partial(job.shake_hands, port, data) for data in (b"", unfinished)]
        for start in starts:
            start()
            with contextlib.suppress(OSError):
                start().shutdown(socket.SHUT_WR)
            with start() as reset:
                reset.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def oversized_frames(job):
    for port in job.ports:
        for size in (5 << 20, 1 << 40, (1 << 64) - 1):
            see_closed(job.connect(port, GREETING + struct.pack(">BQ", COMMAND | LONG, size)))
            see_closed(job.shake_hands(port, struct.pack(">BQ", LONG, size)))


def status_request(programs):
    """The frames that `gradwire status` sends."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(TIMEOUT)
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        asker = programs.start("gradwire", "status", "--scheduler", address, "--insecure")
        with listener.accept()[0] as peer, peer.makefile("rb") as stream:
            peer.sendall(handshake(b"ROUTER"))
            stream.read(len(GREETING))
            frames, flags = [], MORE
            while flags & (MORE | COMMAND):
                flags = stream.read(1)[0]
                body = stream.read(int.from_bytes(stream.read(8 if flags & LONG else 1)))
                frames += [] if flags & COMMAND else [body]
    asker.kill()
    return frames


def with_field(header, name, layout):
    """A function that gives the header with another value in that field."""
    schema = (ROOT / "schemas/frame.fbs").read_text().partition("table Header")[2]
    field = re.findall(r"^  (\w+):", schema, re.MULTILINE).index(name)
    table = struct.unpack_from("<I", header)[0]
    vtable = table - struct.unpack_from("<i", header, table)[0]
    at = table + struct.unpack_from("<H", header, vtable + 4 + 2 * field)[0]
    end = at + struct.calcsize(layout)
    return lambda value: header[:at] + struct.pack(layout, value) + header[end:]


def a_peer_of_protocol_version_1(job):
    header, body = status_request(job.programs)
    request = frame(with_field(header, "version", "<H")(1), MORE) + frame(body)
    for port in job.ports:
        peer, heard = job.shake_hands(port, request), b""
        refusal = b"protocol version 1 and the receiver version 2"
        while "GRADWIRE_SECRET_FILE" not in job.env and refusal not in heard:
            more = peer.recv(1 << 10)
            assert more, heard
            heard += more


def a_peer_that_never_reads(job):
    header, body = status_request(job.programs)
    numbered = with_field(header, "sequence", "<Q")
    # The scheduler's answers fill more than a window. The other ports answer with refusals.
    requests = [frame(numbered(n), MORE) + frame(body) for n in range(1, 6000)]
    for port in job.ports:
        job.shake_hands(port, b"".join(requests if port == job.port else requests[:2000]))
    if "GRADWIRE_SECRET_FILE" in job.env:
        return

    def answered():
        status = json.loads(job.programs.succeeds("gradwire", "status", "--json", env=job.env))
        return status["nodes"][0]["counters"]["requests_received"] >= len(requests)

    wait_for(answered, "the scheduler to take the requests")


def running_out_of_descriptors(job):
    for process in job.processes:
        limits = resource.prlimit(process.pid, resource.RLIMIT_NOFILE)
        most = max(map(int, os.listdir(f"/proc/{process.pid}/fd"))) + 5
        resource.prlimit(process.pid, resource.RLIMIT_NOFILE, (most, limits[1]))

        def spare(process=process, most=most):
            return most - usage_of(process.pid)["descriptors"]

        crowd = [job.connect(port) for port in listening_ports(process.pid) for _ in range(most)]
        wait_for(lambda: spare() == 0, "the descriptors to run out")
        job.see_progress()
        for peer in crowd:
            peer.close()
        wait_for(lambda: spare() >= 4, "the descriptors to come back")
        resource.prlimit(process.pid, resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize("secret", [False, True], ids=["open", "secret"])
@pytest.mark.parametrize(
    "disturb",
    [
        random_bytes,
        half_open_and_silent_connections,
        oversized_frames,
        a_peer_of_protocol_version_1,
        a_peer_that_never_reads,
        running_out_of_descriptors,
    ],
)
def test_the_sum_is_exact_despite(programs, disturb, secret):
    with contextlib.ExitStack() as sockets:
        job = Job(programs, sockets, secret)
        disturb(job)
        job.see_progress()
        assert max(usage_of(process.pid)["resident_kib"] for process in job.processes) < 128 << 10
        job.finish()
