"""Synchronous training gives the model of an undisturbed run, whatever happens to the job."""

import json
import os
import shutil
import signal

import pytest
from support import is_running, wait_for
from training import command, files, train

FOR_EVER = 10**9
WORKERS = 2
HEARTBEAT = "2s"
# Small batches keep the table small however long a test takes.
ROWS, BATCH = 401, 8
FLAGS = ["--consistency", "sync", "--rows", ROWS, "--batch", BATCH]


class Job:
    """A job under `gradwire run`, watched through `gradwire status`."""

    def __init__(self, programs, flags, *job, servers=3, epochs=FOR_EVER):
        self.programs = programs
        self.flags = flags
        job = ["--job-dir", "job", "--replicas", 2, "--heartbeat-timeout", HEARTBEAT, *job]
        job += ["--checkpoint-dir", "saved"]
        words = command(*flags, "--epochs", epochs, workers=WORKERS, servers=servers, job=job)
        self.process = programs.start(*words)
        self.see_training()

    def ask(self):
        return self.programs.status("job")

    def wait_for(self, condition, what):
        """Returns the first true value of condition(state, living nodes by name)."""

        def check():
            assert self.process.returncode is None, f"the job ended:\n{self.process.stderr}"
            status = self.ask() or {"nodes": []}
            nodes = {node["name"]: node for node in status["nodes"] if node["alive"]}
            return nodes and condition(status["state"], nodes)

        return wait_for(check, what)

    def see_training(self):
        """Returns once every worker is past an epoch of FLAGS, and has stepped during this call."""

        def steps_past(earlier):
            def check(_, nodes):
                workers = [nodes.get(f"worker/{rank}") for rank in range(WORKERS)]
                steps = all(workers) and [worker["counters"]["step"] for worker in workers]
                return steps and min(steps) > earlier and max(steps)

            return self.wait_for(check, f"the workers to pass step {earlier}")

        # The first rise may be in a heartbeat that was already on its way.
        steps_past(steps_past(steps_past(ROWS // BATCH)))

    def see_servers(self, count):
        """Returns once this many servers share two whole copies of every partition."""

        def check(state, nodes):
            servers = [node for name, node in nodes.items() if name.startswith("server/")]
            serving = all(server["primaries"] for server in servers) and len(servers) == count
            copies = [sum(server[kind] for server in servers) for kind in ("primaries", "backups")]
            return state != "scaling" and serving and copies[0] == copies[1]

        self.wait_for(check, f"{count} servers to hold every copy")
        self.see_training()

    def signal(self, name, number):
        pid = self.wait_for(lambda _, nodes: nodes.get(name), name)["pid"]
        os.kill(pid, number)
        return pid

    def see_gone(self, name):
        self.wait_for(lambda _, nodes: name not in nodes, f"{name} to be given up")

    def assert_undisturbed(self):
        """Ends the job, which saves, and compares the checkpoint with a run of the same length."""
        self.process.send_signal(signal.SIGTERM)
        self.process.wait()
        assert_checkpoint_is_exact(self.programs, self.flags)


def assert_checkpoint_is_exact(programs, flags):
    def run(*more):
        return train(programs, *flags, *more, workers=WORKERS, servers=1)

    epochs = run("--restore", "saved", "--epochs", 0)["epochs"] + 1
    assert epochs > 1
    resumed = run("--restore", "saved", "--epochs", epochs)
    assert resumed["model_digest"] == run("--epochs", epochs)["model_digest"]


def kill_two_servers(job):
    job.signal("server/1", signal.SIGKILL)
    job.see_gone("server/1")
    job.see_servers(2)
    job.signal("server/0", signal.SIGKILL)
    job.see_gone("server/0")
    job.see_training()


def freeze_a_server(job):
    pid = job.signal("server/2", signal.SIGSTOP)
    try:
        job.see_gone("server/2")
        job.see_training()
    finally:
        os.kill(pid, signal.SIGCONT)
    job.see_servers(3)


def restart(name):
    def disturb(job):
        pid = job.signal(name, signal.SIGKILL)
        job.wait_for(lambda _, nodes: name in nodes and nodes[name]["pid"] != pid, "the restart")
        job.see_training()

    return disturb


def resize(job):
    for servers in (4, 2):
        job.programs.succeeds("gradwire", "scale", "--job-dir", "job", "--servers", servers)
        job.see_servers(servers)


RESTARTS = ["--max-restarts", 1, "--on-worker-loss", "wait"]
OVER_TCP = ["--share-memory=false"]
disturbances = pytest.mark.parametrize(
    ("disturb", "servers", "job_flags"),
    [
        pytest.param(kill_two_servers, 3, [], id="two servers killed"),
        pytest.param(kill_two_servers, 3, OVER_TCP, id="two servers killed, over TCP"),
        pytest.param(freeze_a_server, 3, [], id="server frozen"),
        pytest.param(restart("scheduler"), 3, RESTARTS, id="scheduler restarted"),
        pytest.param(restart("worker/0"), 3, RESTARTS, id="worker restarted"),
        pytest.param(resize, 2, [], id="resized"),
    ],
)


@disturbances
def test_the_model_is_kept(programs, disturb, servers, job_flags):
    # It trains until it is told to stop, so no speed of the machine lets it escape the disturbance.
    job = Job(programs, FLAGS, *job_flags, servers=servers)
    disturb(job)
    job.assert_undisturbed()


@pytest.mark.long
@disturbances
def test_a9a_trains_to_the_end(programs, a9a, disturb, servers, job_flags):
    flags, epochs = ["--consistency", "sync", *files(a9a)], 60
    job = Job(programs, flags, *job_flags, servers=servers, epochs=epochs)
    disturb(job)
    digest = json.loads(job.process.succeeds())["model_digest"]
    assert digest == train(programs, *flags, "--epochs", epochs, workers=WORKERS)["model_digest"]


def test_a_checkpoint_on_an_interval_outlasts_the_job(programs):
    job = Job(programs, FLAGS, "--checkpoint-interval", "300ms")
    seen = set()
    wait_for(lambda: seen.add(job.ask()["last_checkpoint"]) or len(seen) > 2, "two checkpoints")
    pids = job.wait_for(lambda _, nodes: [node["pid"] for node in nodes.values()], "the nodes")
    job.process.kill()
    wait_for(lambda: not any(map(is_running, pids)), "the nodes to end")
    assert_checkpoint_is_exact(programs, FLAGS)


class JobOnHosts(Job):
    """The scheduler and the workers on the host `main`, and each server on a host of its own."""

    def __init__(self, programs, network, flags):
        self.programs = programs
        self.flags = flags
        self._network = network
        programs.succeeds("gradwire", "secret", "secret")
        self._env = {
            "GRADWIRE_SCHEDULER": "10.0.0.1:7000",
            "GRADWIRE_SECRET_FILE": "secret",
            "GRADWIRE_WORKERS": WORKERS,
            "GRADWIRE_SERVERS": 3,
            "GRADWIRE_REPLICAS": 2,
            "GRADWIRE_HEARTBEAT_TIMEOUT": HEARTBEAT,
            "GRADWIRE_CHECKPOINT_DIR": "saved",
        }
        network.connect("main", "10.0.0.1/24")
        self.process = self.start("main", "gradwire", "scheduler")
        for rank in range(3):
            network.connect(f"host{rank}", f"10.0.0.{10 + rank}/24")
            self.start(f"host{rank}", "gradwire", "server", "--rank", rank)
        for _ in range(WORKERS):
            self.start("main", "gradwire-train", *flags, "--epochs", FOR_EVER)
        self.see_training()

    def start(self, host, *argv):
        return self.programs.start(*self._network.on(host), *argv, env=self._env)

    def ask(self):
        return json.loads(self.start("main", "gradwire", "status", "--json").succeeds())


@pytest.mark.skipif(not shutil.which("nft"), reason="needs nftables")
@pytest.mark.parametrize(
    "hooks", [["input", "output"], pytest.param(["output"], marks=pytest.mark.long)]
)
def test_a_server_is_cut_off_and_returns(programs, network, hooks):
    job = JobOnHosts(programs, network, FLAGS)
    chains = " ".join(
        f"chain {hook} {{ type filter hook {hook} priority 0; policy drop; }};" for hook in hooks
    )
    job.start("host1", "nft", f"table inet cut {{ {chains} }}").succeeds()
    job.see_gone("server/1")
    job.see_servers(2)
    job.start("host1", "nft", "delete table inet cut").succeeds()
    job.see_servers(3)
    job.assert_undisturbed()
