"""A process without the job's secret gets nowhere."""

import json
import stat

import pytest
from support import free_port
from training import GENERATED


@pytest.mark.parametrize("secret", [[], ["--secret-file", "wrong"]], ids=["none", "wrong"])
def test_a_stranger_cannot_join_read_or_stop_a_job(programs, secret):
    trainer = ["gradwire-train", *GENERATED, "--epochs", 10**9]
    job = programs.start("gradwire", "run", "--job-dir", "job", "--servers", 2, "--", *trainer)
    nodes = programs.wait_until_ready("job")
    programs.succeeds("gradwire", "secret", "wrong")

    # With these limits, only a refusal ends a command before the test gives up.
    stranger = [*secret, "--start-timeout=1h", "--message-timeout=1h"]
    for target in ("scheduler", "server/0"):
        flags = ["--scheduler", nodes[target]["address"], *stranger]
        attempts = [
            programs.start("gradwire", "status", *flags),
            programs.start("gradwire", "drain", "server/1", *flags),
            programs.start("gradwire", "server", "--servers", 2, *flags),
            programs.start("gradwire", "exec", "--servers", 2, *flags, "--", *trainer),
        ]
        for attempt in attempts:
            assert "secret" in attempt.fails()
            assert attempt.stdout == ""

    after = programs.wait_until_ready("job")
    assert {name: node["state"] for name, node in after.items()} == dict.fromkeys(nodes, "alive")
    assert job.returncode is None


def test_a_job_without_a_secret_has_its_users_own(programs, tmp_path):
    homes = {name: {"HOME": tmp_path / name} for name in ("own", "other")}
    for name in homes:
        (tmp_path / name).mkdir()
    address = ["--scheduler", f"127.0.0.1:{free_port()}"]
    programs.start("gradwire", "scheduler", *address, env=homes["own"])
    status = json.loads(
        programs.succeeds("gradwire", "status", *address, "--json", env=homes["own"])
    )
    assert status["nodes"][0]["address"] == address[1]
    (secret,) = (tmp_path / "own/.local/state/gradwire").iterdir()
    assert stat.S_IMODE(secret.stat().st_mode) == 0o600

    for command in (["status"], ["server"], ["server", "--insecure"]):
        assert "secret" in programs.fails("gradwire", *command, *address, env=homes["other"])


def test_a_read_only_secret_cannot_join_or_operate(programs, tmp_path):
    trainer = ["gradwire-train", *GENERATED, "--epochs", 10**9]
    job = programs.start("gradwire", "run", "--job-dir", "job", "--servers", 2, "--", *trainer)
    nodes = programs.wait_until_ready("job")
    programs.succeeds("gradwire", "secret", "--read-only", "--job-dir", "job", "read")
    assert stat.S_IMODE((tmp_path / "read").stat().st_mode) == 0o600

    flags = ["--scheduler", nodes["scheduler"]["address"], "--secret-file", "read"]
    for words in (
        ["status", *flags],
        ["drain", "server/1", *flags],
        ["server", "--servers", 2, *flags],
        ["exec", "--servers", 2, *flags, "--", *trainer],
        ["run", "--secret-file", "read", "--", *trainer],
    ):
        assert "read-only" in programs.fails("gradwire", *words)

    after = programs.wait_until_ready("job")
    assert {name: node["state"] for name, node in after.items()} == dict.fromkeys(nodes, "alive")
    assert job.returncode is None


def test_a_read_only_secret_is_derived_from_the_jobs_own(programs, tmp_path):
    def derive(source):
        return programs.succeeds("gradwire", "secret", "--read-only", "--secret-file", source)

    for name in ("own", "other"):
        programs.succeeds("gradwire", "secret", name)
    own = (tmp_path / "own").read_text()
    (tmp_path / "read").write_text(derive("own"))
    (tmp_path / "read").chmod(0o600)
    assert derive("own") == derive("read") != derive("other")
    assert own.strip() not in derive("own")

    mistake = ("gradwire", "secret", "--read-only", "own")
    assert "--secret-file" in programs.fails(*mistake, env={"GRADWIRE_SECRET_FILE": "own"})
    assert (tmp_path / "own").read_text() == own
    assert "--read-only" in programs.fails("gradwire", "secret", "--secret-file", "own")
