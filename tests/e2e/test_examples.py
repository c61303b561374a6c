"""The programs of examples/."""

import sys

from support import BIN, ROOT, free_port

EXAMPLES = BIN.parent / "examples"


def test_table_alone_and_in_a_job(programs):
    assert programs.succeeds(EXAMPLES / "table") == "user 7 is -0.5, -1\n"
    run = ["gradwire", "run", "--workers", 1, "--servers", 2, "--"]
    assert programs.succeeds(*run, EXAMPLES / "table") == "user 7 is -0.5, -1\n"


def test_messaging(programs):
    *greetings, failure = programs.succeeds(EXAMPLES / "messaging").splitlines()
    assert greetings == ["server/1 greets you", "server/0 greets all", "server/1 greets all"]
    assert failure.startswith("not_found: ")
    assert "server/0" in failure
    assert "wave" in failure


def test_custom_optimizer(programs):
    output = programs.succeeds(EXAMPLES / "custom_optimizer")
    assert output == "gradient 8 gives -0.25\ngradient -1 gives -0.5\n"


def test_training_goes_on_in_a_job_and_python_reads_the_export(programs):
    assert programs.succeeds(EXAMPLES / "training", "saved") == "step 50: 1\n"
    run = ["gradwire", "run", "--workers", 2, "--servers", 2, "--"]
    assert programs.succeeds(*run, EXAMPLES / "training", "saved") == "step 50: 1\n"
    assert programs.succeeds(*run, EXAMPLES / "training", "saved", 100) == "step 100: 1\n"

    programs.succeeds("gradwire", "checkpoint", "export", "saved", "model.safetensors")
    output = programs.succeeds(sys.executable, ROOT / "examples/read_export.py")
    assert output.splitlines() == [f"{key} 1.00 1.00 1.00 1.00" for key in (1, 2, 3)]


def test_channels(programs):
    assert programs.succeeds(EXAMPLES / "channels", f"127.0.0.1:{free_port()}").splitlines() == [
        "hello",
        "/job:ps/replica:0/task:0",
        "/job:ps/replica:0/task:1",
        "/job:worker/replica:0/task:3",
    ]
