"""Has the built programs make samples of what they store, send and offer.

Usage: PYTHONPATH=tests/e2e python tests/compatibility/make_samples.py FOLDER
A release's samples are made once. Those of a later version go beside them, not in their place.
"""

import json
import re
import shutil
import sys
import tempfile
import urllib.request
from contextlib import closing
from pathlib import Path

from protocol import decode, entries, to_text
from support import BIN, ROOT, TIMEOUT, Programs, free_port, wait_for
from zmtp import Recorder

SCHEMAS = ROOT / "schemas"
WORKER = BIN.parent / "tests/v1_worker"
# What these leave open is as it would be by default.
SETTINGS = {"job": "sample", "partitions": 2, "lanes": 1, "share-memory": "false"}
# The tables in each method's head and payload: of the request, and then of the reply.
CALL = "control.CallHead"
TABLES = {
    "Register": (CALL, "control.Registration", None, "control.Welcome"),
    "Heartbeat": (CALL, "control.Heartbeat", None, "control.HeartbeatReply"),
    "Collective": (CALL, "control.Arrival", None, "control.Gathered"),
    "PutMetadata": (CALL, "control.Item", None, None),
    "LookupRoute": (CALL, "control.Item", None, "control.RouteFound"),
    "Drain": (CALL, "control.Item", None, None),
    "ReportCopy": (CALL, "control.CopyReport", None, None),
    "GetStatus": (CALL, "control.Item", None, "control.StatusReply"),
    "AwaitSave": (CALL, "control.SaveProgress", None, "control.SaveProgress"),
    "OrderLogs": (CALL, "control.LogOrder", None, None),
    "Table": ("table.TableRequest", None, "table.TableReply", None),
    "Greet": ("table.Replication", None, "table.Replication", None),
    "Install": ("table.Replication", None, None, None),
    "Append": ("table.Replication", None, None, None),
}


def flags(**settings):
    return [f"--{name}={value}" for name, value in (SETTINGS | settings).items()]


class RecordedJob:
    """Nodes that listen on 127.0.0.1 and advertise 127.0.0.2, where the recorder is."""

    def __init__(self, programs, servers, spare=0, **settings):
        self.programs, self.port = programs, free_port()
        self.server_ports = [free_port(2) for _ in range(servers + spare)]
        self.names = {self.port: "scheduler"}
        for port in self.server_ports:
            self.names |= {port: "inbox", port + 1: "lane"}
        self.recorder = Recorder(self.names)
        self.flags = flags(servers=servers, scheduler=f"127.0.0.2:{self.port}", **settings)
        self.flags += ["--bind-host=127.0.0.1"]
        self.http = free_port()
        self.scheduler = programs.start(
            "gradwire", "scheduler", *self.flags, "--http-port", self.http
        )
        for rank in range(servers):
            self.start_server(rank)

    def start_server(self, rank):
        place = ["--rank", rank, "--port", self.server_ports[rank], "--advertise-host=127.0.0.2"]
        self.programs.start("gradwire", "server", *self.flags, *place)

    def start_worker(self, *arguments):
        return self.programs.start(
            "gradwire", "exec", *self.flags, "--role=worker", "--", WORKER, *arguments
        )

    def command(self, *words):
        return self.programs.succeeds("gradwire", *words, "--scheduler", f"127.0.0.2:{self.port}")

    def get(self, path):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{self.http}{path}", timeout=TIMEOUT) as answer:
            return answer.read().decode()

    def messages(self):
        """Ends the recording. Yields each message's listener, connection, direction and parts."""
        self.recorder.close()
        records = self.recorder.records.copy()
        headers = decode(SCHEMAS, "frame.Header", [frames[0] for *_, frames in records])
        for (port, connection, asks, frames), header in zip(records, headers, strict=True):
            yield self.names[port], connection, asks, frames, header


def record_conversation(programs):
    """All that a worker says to a scheduler and one server, and all that they answer, in order."""
    job = RecordedJob(programs, servers=1)
    job.start_worker().succeeds()
    job.scheduler.succeeds()
    connections = {}
    for listener, connection, asks, frames, header in job.messages():
        if asks and header["sender"] >> 24 == 2:
            connections.setdefault(connection, len(connections))
        if connection in connections:
            label = {"listener": listener, "connection": connections[connection], "asks": asks}
            yield label | {"frames": [to_text(frame) for frame in frames]}


def pick_tables(job):
    """The longest buffer of each table in each method and operation, with what it says."""
    methods, buffers = {}, {"frame.Header": []}
    for _, connection, asks, frames, header in job.messages():
        buffers["frame.Header"].append(("", frames[0]))
        for entry in entries(header, frames):
            method = methods.setdefault((connection, entry["request_id"]), entry["method"])
            tables = TABLES.get(method, 4 * [None])[slice(0, 2) if asks else slice(2, 4)]
            for table, data in zip(tables, (entry["head"], entry["piece"]), strict=True):
                if table and data and entry["code"] == 0:
                    buffers.setdefault(table, []).append((method, data))
    for table, found in sorted(buffers.items()):
        found.sort(key=lambda each: len(each[1]))
        meanings = decode(SCHEMAS, table, [data for _, data in found])
        yield from {
            (method, fields.get("op", {}).get("kind")): {
                "table": table,
                "bytes": to_text(data),
                "fields": fields,
            }
            for (method, data), fields in zip(found, meanings, strict=True)
        }.values()


def key_paths(value, prefix=""):
    """Such as "nodes.counters.rows", for every key at any depth."""
    if isinstance(value, list):
        return {path for each in value for path in key_paths(each, prefix)}
    if not isinstance(value, dict):
        return set()
    return {
        path for key in value for path in (prefix + key, *key_paths(value[key], f"{prefix}{key}."))
    }


def flags_by_command(programs, *command):
    text = programs.succeeds(*command, "--help")
    found = {" ".join(command): set(re.findall(r"^ +(?:-\w, ?)?(--[\w-]+)", text, re.MULTILINE))}
    below = re.split(r"(?i)subcommands:\n", text)[1:]
    for name in re.findall(r"^  ([a-z]+) ", "".join(below), re.MULTILINE):
        found |= flags_by_command(programs, *command, name)
    return found


def run_eventful_job(programs, folder):
    """A job with replicas, a save, an operator and a resize, whose worker is killed in the end."""
    settings = {"replicas": 2, "log-dir": "logs", "verbosity": 1, "recovery-path": "recovery"}
    job = RecordedJob(programs, servers=2, spare=1, **settings)
    worker = job.start_worker("saved")
    wait_for(lambda: worker.stdout or worker.returncode is not None, "the worker to save")
    assert worker.stdout == "saved\n", worker.stderr
    job.command("log", "level", 0)
    job.start_server(2)
    wait_for(lambda: len(json.loads(job.get("/nodes"))) == 5, "the third server")
    job.command("drain", "server/1")
    shutil.copytree(programs.folder / "recovery", folder / "recovery")

    offered = {
        "status --json": key_paths(json.loads(job.command("status", "--json"))),
        "/state": key_paths(json.loads(job.get("/state"))),
        "/nodes": key_paths(json.loads(job.get("/nodes"))),
        "/metrics": set(re.findall(r"^# TYPE (.*)", job.get("/metrics"), re.MULTILINE)),
        "/healthz": {job.get("/healthz").strip()},
    }
    job.get("/readyz")
    worker.kill()
    job.scheduler.fails()
    shutil.copytree(programs.folder / "logs", folder / "logs")
    return job, offered


def describe_programs(programs):
    def keys(*command):
        return key_paths(json.loads(programs.succeeds(*command, "--json")))

    reference = programs.succeeds("gradwire", "config", "--reference")
    offered = {
        "settings": set(re.findall(r"`(\w+)`<br>`(\S+)`<br>`(\w+)`", reference)),
        "checkpoint info --json": keys("gradwire", "checkpoint", "info", "saved"),
        "log why --json": keys("gradwire", "log", "why", "logs"),
        "topology --json": keys("gradwire", "topology"),
        "gradwire-train --json": keys("gradwire-train", "--rows", 100, "--epochs", 1),
    }
    offered["settings"] = {" ".join(names) for names in offered["settings"]}
    for program in "gradwire", "gradwire-train":
        offered |= flags_by_command(programs, program)
    return offered


def make_samples(programs, folder):
    def write_lines(name, records):
        (folder / name).write_text("".join(json.dumps(record) + "\n" for record in records))

    shutil.copytree(SCHEMAS, folder / "schemas", ignore=shutil.ignore_patterns("*.txt"))
    write_lines("conversation.jsonl", record_conversation(programs))
    job, offered = run_eventful_job(programs, folder)
    write_lines("tables.jsonl", pick_tables(job))
    offered = {name: sorted(each) for name, each in (offered | describe_programs(programs)).items()}
    (folder / "names.json").write_text(json.dumps(offered, indent=1, sort_keys=True) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, closing(Programs(Path(scratch))) as started:
        make_samples(started, Path(sys.argv[1]).resolve())
