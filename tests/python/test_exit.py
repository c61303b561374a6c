"""Programs that use neither `with` nor `finish`: their exit status, and what their job is told."""

import sys

import pytest

LOSE = "gw.local().dense_table('t', 1).push_async([float('nan')])"
REPORT = "an earlier write that nobody waited for failed"


@pytest.mark.parametrize("way", ["file", "-c", "-m"])
@pytest.mark.parametrize(
    ("ending", "status"),
    [("pass", 1), ("sys.exit()", 1), ("sys.exit(0)", 1), ("raise SystemExit(7)", 7)],
)
def test_a_lost_write_fails_the_program_after_its_usual_end(
    programs, script, tmp_path, way, ending, status
):
    *_, path = script(f"""
        import atexit
        atexit.register(print, "early handler")
        {LOSE}
        atexit.register(print, "late handler")
        notes = open("notes", "w")
        notes.write("kept")
        print("buffered")
        {ending}
    """)
    arguments = {"file": [path], "-c": ["-c", path.read_text()], "-m": ["-m", path.stem]}[way]
    program = programs.start(sys.executable, *arguments, env={"PYTHONUNBUFFERED": ""})
    assert program.wait() == status
    assert REPORT in program.stderr
    assert program.stdout == "buffered\nlate handler\nearly handler\n"
    assert (tmp_path / "notes").read_text() == "kept"


def test_a_job_that_has_failed_fails_the_program(start_workers, script):
    quitting, ending = start_workers(
        script("""
            job = gw.connect()
            job.barrier()
            if job.rank == 0:
                job.abort("out of budget")
        """)
    )
    quitting.wait()
    assert "out of budget" in ending.fails().partition("gradwire: the job failed")[2]


def test_an_interactive_session_keeps_its_status(programs):
    session = programs.start(sys.executable, "-i", "-c", f"import gradwire as gw; {LOSE}")
    session.succeeds()
    assert REPORT in session.stderr


def test_a_forked_child_keeps_its_status(programs, script):
    program = programs.start(
        *script(f"""
            import atexit

            def fork():
                if os.fork():
                    print(os.wait()[1])

            atexit.register(fork)
            {LOSE}
            if os.fork() == 0:
                atexit.unregister(fork)
                sys.exit()
            print(os.wait()[1])
        """)
    )
    assert (program.wait(), program.stdout) == (1, "0\n0\n")
