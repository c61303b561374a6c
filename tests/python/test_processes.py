"""Python programs as whole processes: how they start, fork, are interrupted and end."""

import os
import signal
import sys

import pytest
from support import MISHAPS, ROOT, checkpoints, free_port, wait_for

import gradwire as gw

RUN = ("gradwire", "run", "--workers", "2", "--servers", "2", "--")


@pytest.mark.parametrize("launcher", [(), RUN], ids=["alone", "run"])
def test_the_example_learns(programs, launcher):
    output = programs.succeeds(*launcher, sys.executable, ROOT / "examples/logistic_regression.py")
    assert float(output.split()[-1]) > 0.95


def test_settings_are_checked():
    with pytest.raises(gw.InvalidArgumentError, match="replicas"):
        gw.local(replica=2)
    with pytest.raises(gw.InvalidArgumentError, match="LocalCluster"):
        gw.local(workers=2)
    with pytest.raises(gw.DeadlineExceededError):
        gw.connect(scheduler=f"127.0.0.1:{free_port()}", start_timeout=0.1)


def test_local_ignores_a_launcher(programs, script):
    torchrun = {"RANK": 3, "WORLD_SIZE": 4, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 1234}
    command = script("with gw.local(servers=2) as job: print(job.name, job.num_workers)")
    assert programs.succeeds(*command, env=torchrun) == "worker/0 1\n"


def test_a_python_server_answers(programs, script):
    command = script("""
        with gw.connect(handlers={"twice": lambda request: request.payload * 2}) as job:
            if job.role == "worker":
                print(job.send_message("server/0", "twice", "ab").decode())
    """)
    job = {"GRADWIRE_SCHEDULER": f"127.0.0.1:{free_port()}"}
    started = [
        programs.start(*command, env=job | {"GRADWIRE_ROLE": role})
        for role in ("worker", "server", "scheduler")
    ]
    assert [each.succeeds() for each in started] == ["abab\n", "", ""]


@pytest.mark.parametrize(
    ("ending", "reason"),
    [
        ("with job: raise ValueError('bad batch')", "ValueError: bad batch"),
        ("with job: sys.exit(3)", "SystemExit: 3"),
        ("raise ValueError('bad batch')", "ValueError: bad batch"),
        ("sys.excepthook = print; raise ValueError('bad batch')", "ValueError: bad batch"),
        ("threading.Thread(target=job.lookup_route, args=['x']).start(); 1 / 0", "ZeroDivision"),
    ],
)
def test_an_exception_fails_the_job(start_workers, script, ending, reason):
    waiting, failing = start_workers(
        script(f"""
            job = gw.connect()
            job.barrier()
            if job.rank == 0:
                job.barrier()
            else:
                {ending}
        """)
    )
    failing.fails()
    assert reason in waiting.fails().partition("AbortedError")[2]


def test_a_program_that_just_ends_finishes(programs, script):
    command = script("""
        job = gw.connect()
        table = job.dense_table("t", 1, consistency="sync")
        table.push_async([1])
        if job.rank == 0:
            job.step()
            print(table.pull()[0])
    """)
    assert programs.succeeds(*RUN, *command) == "2.0\n"


@pytest.mark.parametrize(
    "work",
    [
        "table.push([1], table.pull([1]))",
        "table.scan(spin)",
        "pushed.add_done_callback(spin)",
        "job.send_message('server/0', 'spin')",
    ],
)
def test_busy_daemon_threads_do_not_spoil_the_exit(programs, busy_script, work):
    setup = """
        class SlowExit:
            def __del__(self, sleep=time.sleep):
                sleep(0.05)  # The other threads ask for the GIL while the interpreter finalizes.

        sys.last_to_go = SlowExit()
        job = gw.local(handlers={"spin": spin})
        table = job.sparse_table("t", 1)
        pushed = table.push_async([1], [1])
        pushed.result()
    """
    command = busy_script(setup, work)
    assert programs.succeeds(*command) == ""


@pytest.mark.parametrize(
    "wait",
    [
        "job.barrier()",
        "table.pull()",
        "table.pull_async().result()",
        "job.lookup_route('nobody')",
        "job.save('folder')",
        "job.finish()",
        "gw.connect(scheduler=f'127.0.0.1:{PORT}')",
    ],
)
def test_ctrl_c_ends_a_wait(start_workers, script, wait):
    waiting, _ = start_workers(
        script(f"""
            PORT = {free_port()}
            signal.signal(signal.SIGINT, signal.default_int_handler)
            with gw.connect() as job:
                table = job.dense_table("t", 1, consistency="sync")
                if job.rank == 1:
                    signal.pause()
                job.step()
                # This thread gets the GIL only when the main one releases it to wait.
                go = threading.Event()
                threading.Thread(target=lambda: (go.wait(), os.kill(os.getpid(), 2))).start()
                sys.setswitchinterval(1000)
                go.set()
                {wait}
        """)
    )
    assert waiting.wait() == -signal.SIGINT, waiting.stderr


@pytest.mark.parametrize("ending", ["sys.exit()", "raise ValueError", "os._exit(0)"])
def test_a_forked_child_neither_hangs_nor_harms(programs, script, ending):
    command = script(f"""
        with gw.connect(handlers={{"echo": lambda request: request.payload}}) as job:
            table = job.dense_table("t", 1, optimizer=gw.SGD(lr=2))
            pending = table.push_async([-0.5])
            if os.fork() == 0:
                assert table.optimizer.lr == 2
                try:
                    table.pull()
                except gw.FailedPreconditionError as error:
                    os.write(1, f"{{job.num_workers}} {{'forked' in str(error)}}\\n".encode())
                {ending}
            os.wait()
            pending.result()
            job.barrier()
            assert table.pull() == [2]
            assert job.broadcast("worker", "echo", "x") == [b"x", b"x"]
    """)
    assert programs.succeeds(*RUN, *command) == "2 True\n" * 2


def test_a_child_does_not_keep_a_killed_parent_alive(start_workers, script):
    waiting, parent = start_workers(
        script("""
            job = gw.connect()
            if job.rank == 0:
                job.barrier()
            if os.fork() == 0:
                print(os.getpid())
            time.sleep(300)
        """)
    )
    child = int(wait_for(lambda: parent.stdout, "the child"))
    try:
        parent.send_signal(signal.SIGKILL)
        assert "worker/1" in waiting.fails().partition("AbortedError")[2]
    finally:
        os.kill(child, signal.SIGKILL)


ENDLESS = """
    with gw.connect() as job:
        table = job.sparse_table("t", 1) if job.role == "worker" else None
        while table:
            table.push([1], [1.0])
            job.step()
            if job.steps == 3:
                print("training")
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("layout", ["alone", "every role", "colocated"])
def test_a_signal_saves_the_model(programs, script, tmp_path, layout, number):
    job = {"GRADWIRE_SCHEDULER": f"127.0.0.1:{free_port()}"}
    colocated = job | {"GRADWIRE_SEPARATE_SERVERS": 0, "WORLD_SIZE": 2}
    settings = {
        "alone": [{}],
        "every role": [job | {"GRADWIRE_ROLE": role} for role in ("worker", "server", "scheduler")],
        "colocated": [colocated | {"RANK": rank} for rank in (0, 1)],
    }[layout]
    command = "env", "GRADWIRE_CHECKPOINT_DIR=saved", *script(ENDLESS)
    tasks = [programs.start(*command, env=env) for env in settings]
    wait_for(lambda: tasks[0].stdout, "training")
    for task in reversed(tasks):
        task.send_signal(number)
    for task in tasks:
        task.fails()
    assert checkpoints(tmp_path / "saved")[-1]["step"] >= 3


@pytest.mark.parametrize("place", ["before", "after"])
def test_a_programs_own_handler_still_runs(programs, script, place):
    handle = "signal.signal(signal.SIGTERM, lambda *_: told.set())"
    process = programs.start(
        *script(f"""
        told = threading.Event()
        {handle if place == "before" else ""}
        with gw.local(checkpoint_dir="saved") as job:
            {handle if place == "after" else ""}
            print("ready")
            while not told.is_set():
                job.step()
        print("finished")
    """)
    )
    wait_for(lambda: process.stdout, "the job")
    process.send_signal(signal.SIGTERM)
    assert process.succeeds() == "ready\nfinished\n"


@pytest.mark.parametrize("handler", ["signal.SIG_DFL", "lambda *_: os._exit(3)"])
def test_a_signal_saves_after_the_program_has_changed_its_handler(
    programs, script, tmp_path, handler
):
    command = script(f"""
        import ctypes

        def in_force():
            action = (ctypes.c_size_t * 32)()
            ctypes.CDLL(None).sigaction(signal.SIGTERM, None, action)
            return action[0]

        signal.signal(signal.SIGTERM, {handler})
        programs_own = in_force()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        with gw.local(checkpoint_dir="saved") as job:
            job.sparse_table("t", 1).push([1], [1.0])
            signal.signal(signal.SIGTERM, {handler})
            while in_force() == programs_own:
                job.step()
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(600)
    """)
    programs.fails(*command)
    assert checkpoints(tmp_path / "saved")


def test_a_signal_does_not_cut_short_the_save_after_an_exception(programs, script, tmp_path):
    hung = tmp_path / "hung-checkpoints"
    hung.touch()
    command = script("""
        with gw.local(checkpoint_dir="saved", log_dir="logs") as job:
            job.sparse_table("t", 1).push([1], [1.0])
            job.step()
            raise ValueError
    """)
    process = programs.start(*command, env=MISHAPS)
    programs.await_line("logs/server-0.log", "event=disk_slow")
    process.send_signal(signal.SIGTERM)
    programs.await_line("logs/scheduler.log", "event=signal")
    hung.unlink()
    process.fails()
    assert checkpoints(tmp_path / "saved")


def test_a_forked_child_dies_of_a_signal_alone(programs, script):
    command = script("""
        with gw.local(checkpoint_dir="saved") as job:
            child = os.fork()
            if child == 0:
                os.kill(os.getpid(), signal.SIGTERM)
                time.sleep(600)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), job.step(), job.steps)
    """)
    assert programs.succeeds(*command) == "-15 None 1\n"
