"""Has the built programs make samples of what they store and offer.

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

from support import BIN, TIMEOUT, Programs, free_port, wait_for

WORKER = BIN.parent / "tests/v1_worker"
# What these leave open is as it would be by default.
SETTINGS = {"job": "sample", "partitions": 2, "lanes": 1, "share-memory": "false"}


def flags(**settings):
    return [f"--{name}={value}" for name, value in (SETTINGS | settings).items()]


class Job:
    def __init__(self, programs, servers, **settings):
        self.programs, self.scheduler_address = programs, f"127.0.0.1:{free_port()}"
        self.flags = flags(servers=servers, scheduler=self.scheduler_address, **settings)
        self.http = free_port()
        self.scheduler = programs.start(
            "gradwire", "scheduler", *self.flags, "--http-port", self.http
        )
        for rank in range(servers):
            self.start_server(rank)

    def start_server(self, rank):
        self.programs.start("gradwire", "server", *self.flags, "--rank", rank)

    def start_worker(self, *arguments):
        return self.programs.start(
            "gradwire", "exec", *self.flags, "--role=worker", "--", WORKER, *arguments
        )

    def command(self, *words):
        return self.programs.succeeds("gradwire", *words, "--scheduler", self.scheduler_address)

    def get(self, path):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{self.http}{path}", timeout=TIMEOUT) as answer:
            return answer.read().decode()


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
    job = Job(programs, servers=2, **settings)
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
    return offered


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
    offered = run_eventful_job(programs, folder)
    offered = {name: sorted(each) for name, each in (offered | describe_programs(programs)).items()}
    (folder / "names.json").write_text(json.dumps(offered, indent=1, sort_keys=True) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, closing(Programs(Path(scratch))) as started:
        make_samples(started, Path(sys.argv[1]).resolve())
