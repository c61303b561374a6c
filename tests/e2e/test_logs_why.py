"""Causes each fault for real, and asks `gradwire log why` about it."""

import os
import signal

import pytest
from support import SCENARIO, free_port, wait_for


class Job:
    """Nodes started one by one, as a launcher would, that log to one folder."""

    def __init__(self, programs):
        self.programs = programs
        self.logs = programs.folder / "logs"
        self.nodes = {}
        self.settings = {
            "scheduler": f"127.0.0.1:{free_port()}",
            "workers": 2,
            "servers": 2,
            "partitions": 4,
            "log_dir": self.logs,
        }

    def start(self, name, scenario="train", before=(), **own):
        role, _, rank = name.partition("/")
        settings = {**self.settings, "role": role, "rank": rank, **own}
        command = [SCENARIO, scenario] if role == "worker" else ["gradwire", role]
        env = {f"GRADWIRE_{key.upper()}": value for key, value in settings.items()}
        self.nodes[name] = self.programs.start(*before, *command, env=env)

    def start_all(self, scenario="train", without=(), **settings):
        self.settings.update(settings)
        names = ["scheduler"]
        for role in ("server", "worker"):
            names += [f"{role}/{rank}" for rank in range(self.settings[role + "s"])]
        for name in names:
            if name not in without:
                self.start(name, scenario)

    def train(self, **settings):
        self.start_all(**settings)
        wait_for(lambda: "training" in self.nodes["worker/1"].stdout, "training")

    def await_line(self, name, text):
        self.programs.await_line(self.logs / (name.replace("/", "-") + ".log"), text)

    def await_end(self):
        for node in self.nodes.values():
            node.wait()

    def why(self):
        return self.programs.why(self.logs)

    def assert_cause(self, node, kind, *words):
        why = self.why()
        assert not why["healthy"]
        assert [(c["node"], c["kind"]) for c in why["causes"]] == [(node, kind)], why
        for word in words:
            assert word in why["causes"][0]["message"]
        assert why["causes"][0]["lines"]
        return why


@pytest.fixture
def job(programs):
    return Job(programs)


def test_a_healthy_job_is_quiet_and_reported_as_such(job):
    job.start_all("healthy")
    job.await_end()
    why = job.why()
    assert (why["healthy"], why["finished"], why["causes"], why["survived"]) == (True, True, [], [])
    lengths = [len(log.read_text().splitlines()) for log in job.logs.iterdir()]
    assert len(lengths) == 5
    assert max(lengths) < 30


def test_a_clean_failover_is_reported_as_such(job):
    job.train(replicas=2)
    assert job.why()["healthy"]
    job.nodes["server/1"].kill()
    job.await_line("scheduler", "event=node_died")
    assert job.why()["healthy"]
    (job.programs.folder / "stop").touch()
    job.await_end()
    why = job.why()
    assert (why["healthy"], why["finished"], why["causes"]) == (True, True, [])
    (note,) = why["survived"]
    assert note.startswith("server/1")
    assert "failed over" in note


def test_a_worker_that_never_started(job):
    job.start_all(without=["worker/1"], start_timeout="2s")
    job.await_end()
    job.assert_cause("worker/1", "never_started")


def test_a_wrong_secret(job, programs):
    for name in ("right", "wrong"):
        programs.succeeds("gradwire", "secret", name)
    job.start_all(without=["server/1"], secret_file="right", start_timeout="2s")
    job.start("server/1", secret_file="wrong", start_timeout="1m")
    job.await_end()
    job.assert_cause("server/1", "wrong_secret")


def test_an_unreachable_advertised_address(job):
    job.start_all(without=["server/1"], heartbeat_timeout="2s", start_timeout="3s")
    job.start("server/1", bind_host="127.0.0.1", advertise_host="127.0.0.2")
    job.await_line("scheduler", "event=job_failed")
    job.assert_cause("server/1", "unreachable_address", "127.0.0.2")


def test_a_killed_server(job):
    job.train()
    job.nodes["server/1"].kill()
    job.await_end()
    why = job.assert_cause("server/1", "node_died", str(job.nodes["server/1"].pid))
    assert {"worker/0", "worker/1", "server/0"} <= {c["node"] for c in why["consequences"]}
    assert "event=dump node=worker/0 reason=failure" in (job.logs / "worker-0.log").read_text()

    (job.logs / "server-1.log").unlink()
    assert job.assert_cause("server/1", "node_died")["missing_logs"] == ["server/1"]
    (job.logs / "scheduler.log").unlink()
    job.assert_cause("server/1", "job_ended", "died")


def test_a_frozen_worker_in_synchronous_mode(job):
    job.train(heartbeat_timeout="2s")
    job.nodes["worker/1"].send_signal(signal.SIGSTOP)
    job.await_line("scheduler", "event=node_silent node=scheduler peer=worker/1")
    job.await_line("worker/0", "for=worker/1")
    why = job.assert_cause("worker/1", "node_frozen")
    assert [c["node"] for c in why["consequences"]] == ["worker/0"]

    job.nodes["worker/1"].send_signal(signal.SIGCONT)
    (job.programs.folder / "stop").touch()
    job.await_end()
    assert job.why()["healthy"]


def test_a_worker_that_skips_a_barrier(job):
    job.start_all("skip-barrier")
    job.await_line("worker/0", "what=barrier")
    job.await_line("worker/1", "what=step name=weights for=worker/0")
    job.assert_cause("worker/1", "barrier_skipped", '"epoch"')

    # Whoever ends the job is not its cause.
    job.nodes["scheduler"].send_signal(signal.SIGTERM)
    job.await_end()
    job.assert_cause("worker/1", "barrier_skipped")


def test_workers_in_different_barriers(job):
    job.start_all("two-barriers", workers=3, servers=0)
    for rank in range(3):
        job.await_line(f"worker/{rank}", "what=barrier")
    job.assert_cause("worker/1", "barrier_mismatch", '"epoch"', '"eval"')


def test_a_handler_that_keeps_its_request(job):
    job.start_all("keep-request", servers=0)
    job.await_line("worker/0", "what=request name=keep for=worker/1")
    job.await_line("worker/1", "what=handler name=keep")
    job.assert_cause("worker/1", "handler_stuck", '"keep"')


def test_a_handler_that_blocks_until_its_sender_gives_up(job):
    job.start_all("block-handler", servers=0, message_timeout="300ms")
    job.nodes["worker/0"].fails()
    job.assert_cause("worker/1", "handler_stuck", '"block"')


def test_a_route_that_is_never_registered(job):
    job.start_all("route", servers=0)
    job.await_line("worker/1", "what=route")
    job.await_line("worker/0", "what=barrier")
    job.assert_cause("worker/1", "route_missing", '"evaluator"')


def test_workers_that_each_wait_to_receive_from_the_other(job):
    job.start_all("receive", servers=0)
    for rank in range(2):
        job.await_line(f"worker/{rank}", "what=receive")
    job.assert_cause("worker/1", "deadlock")


def test_a_nan_gradient_on_a_table_whose_name_imitates_an_event(job, programs):
    job.start_all("nan")
    job.await_end()
    # As a launcher would keep them: every event twice, between the programs' own messages.
    (job.logs / "output.txt").write_text("".join(node.stderr for node in job.nodes.values()))
    job.assert_cause("worker/1", "nan_gradient", "NaN")
    assert programs.succeeds("gradwire", "log", "merge", job.logs, "--event", "unreachable") == ""
    assert "\nE20260101" not in programs.succeeds("gradwire", "log", "why", job.logs)


def test_a_step_whose_sum_overflows(job):
    job.start_all("overflow", servers=1)
    job.await_end()
    job.assert_cause("server/0", "step_failed", "step 0 was not applied whole")


def test_uneven_workers_that_save_without_aligning(job):
    job.start_all("uneven", lost_timeout="6s")
    job.await_end()
    assert "Align" in job.assert_cause("worker/1", "barrier_skipped")["causes"][0]["advice"]
    assert all("job.align()" in job.nodes[f"worker/{rank}"].stderr for rank in range(2))


def test_a_table_at_its_cap(job):
    job.start_all("cap", servers=1)
    job.await_end()
    job.assert_cause("server/0", "table_full", '"users"')


def test_a_full_disk_during_a_save(job, programs, private_mounts):
    # The server and the scheduler share a small file system.
    (programs.folder / "disk").mkdir()
    script = (
        "mount -t tmpfs -o size=64k none disk; "
        'GRADWIRE_ROLE=scheduler GRADWIRE_RANK= gradwire scheduler & exec "$@"'
    )
    job.start_all("save", without=["scheduler", "server/0"], servers=1)
    job.start("server/0", before=[*private_mounts, script, "sh"])
    job.await_end()
    job.assert_cause("server/0", "disk_full", "No space left")


def test_a_dead_scheduler(job):
    job.train()
    os.kill(job.nodes["scheduler"].pid, signal.SIGKILL)
    job.await_end()
    job.assert_cause("scheduler", "scheduler_lost", "died")


def test_a_server_that_was_paused_for_too_long(job):
    job.train(heartbeat_timeout="1s", lost_timeout="1s")
    job.nodes["server/1"].send_signal(signal.SIGSTOP)
    job.nodes["scheduler"].wait()
    job.nodes["server/1"].send_signal(signal.SIGCONT)
    job.await_end()
    job.assert_cause("server/1", "node_paused")


def test_a_signal_to_one_worker(job):
    job.train()
    job.nodes["worker/1"].send_signal(signal.SIGHUP)
    job.await_end()
    job.assert_cause("worker/1", "signal", "SIGHUP")


def test_a_job_that_is_stopped_and_then_vanishes(job):
    job.train()
    for node in job.nodes.values():
        node.send_signal(signal.SIGSTOP)
    wait_for(lambda: not job.why()["healthy"], "the processes to stop")
    job.assert_cause("scheduler", "node_paused")
    for node in job.nodes.values():
        node.kill()
    job.assert_cause("scheduler", "vanished")


def test_only_the_latest_job_in_a_folder_counts(job):
    job.start_all("cap", servers=1)
    job.await_end()
    job.start_all("healthy")
    job.await_end()
    assert job.why()["healthy"]
