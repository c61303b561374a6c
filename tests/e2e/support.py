"""What the tests of whole programs share. conftest.py hands these out as fixtures."""

import contextlib
import json
import os
import random
import signal
import socket
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("GRADWIRE_BIN_DIR", ROOT / "build/bin")).resolve()
SCENARIO = BIN.parent / "tests/scenario"
SOAK = BIN.parent / "tests/soak"
# The variables that load tests/e2e/mishaps.cc.
MISHAPS = {"LD_PRELOAD": BIN.parent / "tests/libmishaps.so"}
# Only a test that is failing waits this long.
TIMEOUT = 120

# The variables of a job that happens to be running these tests must not reach the programs.
_JOB_PREFIXES = ("GRADWIRE_", "MS_", "DMLC_", "TF_CONFIG", "SLURM_", "OMPI_", "PMI", "GLOG_")
_JOB_NAMES = ("RANK", "WORLD_SIZE", "JOB_COMPLETION_INDEX")


def wait_for(condition, what, timeout=TIMEOUT):
    """Returns the first true value of condition()."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return value


_given_ports = set()


def requests_of(job, action):
    """How many requests `action` sends. It is repeated, since a heartbeat would count too."""
    counts = []
    for _ in range(5):
        before = job.counters()["requests_sent"]
        action()
        counts.append(job.counters()["requests_sent"] - before)
    return min(counts)


def free_port(count=1):
    """The first of `count` loopback ports below the ephemeral range, which no connection takes."""
    for first in random.SystemRandom().sample(range(10000, 32000), 100):
        ports = range(first, first + count)
        with contextlib.suppress(OSError):
            for port in ports:
                with socket.socket() as probe:
                    probe.bind(("127.0.0.1", port))
            if _given_ports.isdisjoint(ports):
                _given_ports.update(ports)
                return first
    raise AssertionError("found no free port")


def get(port, path, method="GET"):
    """The status and the body of an HTTP reply, or None if nothing listens."""
    request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", method=method)
    try:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(request, timeout=TIMEOUT) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()
    except urllib.error.URLError:
        return None


def is_running(pid):
    """False for a process that has exited, even if nobody has reaped it."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def checkpoints(folder):
    """The manifests of the whole checkpoints in a folder."""
    return [json.loads(path.read_text()) for path in sorted(folder.glob("*/manifest.json"))]


def _status_of(pid):
    return dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())


def parent_of(pid):
    return int(_status_of(pid)["PPid"])


def usage_of(pid):
    fields = _status_of(pid)
    return {
        "resident_kib": int(fields["VmRSS"].split()[0]),
        "descriptors": len(os.listdir(f"/proc/{pid}/fd")),
        "threads": int(fields["Threads"]),
    }


class Process:
    """A program in a session of its own. Its output goes to files, so it never blocks on a pipe."""

    def __init__(self, argv, env, cwd, stem):
        self.argv = [str(word) for word in argv]
        self._out, self._err = stem.with_suffix(".out"), stem.with_suffix(".err")
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self._popen = subprocess.Popen(
                self.argv,
                env=env,
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        self.pid = self._popen.pid

    @property
    def stdout(self):
        return self._out.read_text(errors="replace")

    @property
    def stderr(self):
        return self._err.read_text(errors="replace")

    @property
    def returncode(self):
        """None while it runs."""
        return self._popen.poll()

    def send_signal(self, number):
        self._popen.send_signal(number)

    def wait(self, timeout=TIMEOUT):
        """Returns the exit status."""
        try:
            return self._popen.wait(timeout)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"{self.argv} is still running:\n{self.stderr}") from None

    def succeeds(self, timeout=TIMEOUT):
        """Returns standard output."""
        assert self.wait(timeout) == 0, f"{self.argv} gave {self.returncode}:\n{self.stderr}"
        return self.stdout

    def fails(self, timeout=TIMEOUT):
        """Returns standard error."""
        assert self.wait(timeout) != 0, f"{self.argv} succeeded:\n{self.stdout}"
        return self.stderr

    def kill(self):
        """Ends it and its process group."""
        if self.returncode is None:
            os.killpg(self.pid, signal.SIGKILL)
            self._popen.wait(TIMEOUT)


class Programs:
    """Starts programs in one folder, with the built ones first on PATH."""

    def __init__(self, folder):
        self.folder = folder
        self._output = folder / ".output"
        self._output.mkdir()
        self._started = []

    def start(self, *argv, env=None):
        variables = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(_JOB_PREFIXES) and name not in _JOB_NAMES
        }
        variables["PATH"] = f"{BIN}{os.pathsep}{variables['PATH']}"
        variables["TMPDIR"] = str(self.folder)
        variables.update({name: str(value) for name, value in (env or {}).items()})
        process = Process(argv, variables, self.folder, self._output / str(len(self._started)))
        self._started.append(process)
        return process

    def succeeds(self, *argv, env=None, timeout=TIMEOUT):
        """Runs a program to its end and returns its standard output."""
        return self.start(*argv, env=env).succeeds(timeout)

    def fails(self, *argv, env=None, timeout=TIMEOUT):
        """Runs a program to its end and returns its standard error."""
        return self.start(*argv, env=env).fails(timeout)

    def status(self, job):
        """What `gradwire status --json` says, or None if the job does not answer.

        `job` is its folder, or its scheduler's address.
        """
        flag = "--scheduler" if ":" in str(job) else "--job-dir"
        process = self.start("gradwire", "status", flag, job, "--json", "--message-timeout", "2s")
        return json.loads(process.stdout) if process.wait() == 0 else None

    def wait_until_ready(self, job):
        """Returns the job's living nodes by name, once its state is `ready`."""

        def nodes():
            status = self.status(job)
            ready = status and status["state"] == "ready"
            return ready and {node["name"]: node for node in status["nodes"] if node["alive"]}

        return wait_for(nodes, f"the job at {job} to be ready")

    def wait_until_training(self, job):
        """The same, once worker/0 has ended some steps."""

        def nodes():
            ready = self.wait_until_ready(job)
            return ready["worker/0"]["counters"]["step"] > 1 and ready

        return wait_for(nodes, f"the job at {job} to train")

    def await_line(self, path, text):
        log = self.folder / path
        wait_for(lambda: log.exists() and text in log.read_text(), f"{text} in {log}")

    def why(self, folder):
        return json.loads(self.succeeds("gradwire", "log", "why", folder, "--json"))

    def root_cause(self, folder):
        """The node and the kind that `gradwire log why` names first, or None."""
        causes = self.why(folder)["causes"]
        return (causes[0]["node"], causes[0]["kind"]) if causes else None

    def close(self):
        for process in reversed(self._started):
            process.kill()


class Network:
    """Hosts that are network namespaces. They reach each other and nothing else."""

    def __init__(self):
        self._prefix = f"gradwire-{os.getpid()}-"
        self._hosts = []
        self._switches = set()
        self._links = 0

    def add_host(self, host):
        subprocess.run(["ip", "netns", "add", self._prefix + host], check=True, timeout=TIMEOUT)
        self._hosts.append(host)
        self.ip(host, "link", "set", "lo", "up")

    def connect(self, host, *addresses, interface="eth0", switch="lan"):
        """Gives a host, made on first use, an interface with addresses such as 10.0.0.1/24."""
        if switch not in self._switches:
            self._switches.add(switch)
            self.add_host(switch)
            self.ip(switch, "link", "add", "bridge0", "up", "type", "bridge")
        if host not in self._hosts:
            self.add_host(host)
        self._links += 1
        port = f"port{self._links}"
        peer = ["peer", "name", port, "netns", self._prefix + switch]
        self.ip(host, "link", "add", interface, "type", "veth", *peer)
        self.ip(switch, "link", "set", port, "master", "bridge0", "up")
        for address in addresses:
            at_once = ["nodad"] if ":" in address else []
            self.ip(host, "address", "add", address, "dev", interface, *at_once)
        self.ip(host, "link", "set", interface, "up")

    def ip(self, host, *arguments):
        subprocess.run(["ip", "-n", self._prefix + host, *arguments], check=True, timeout=TIMEOUT)

    def on(self, host):
        """The words to put before a command to run it on a host."""
        return ["ip", "netns", "exec", self._prefix + host]

    def close(self):
        for host in self._hosts:
            command = ["ip", "netns", "delete", self._prefix + host]
            subprocess.run(command, check=True, timeout=TIMEOUT)
