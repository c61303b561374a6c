"""The programs of examples/."""

from support import BIN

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
