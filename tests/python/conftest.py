"""Fixtures for the tests of the Python package, which `tools/check python` builds and runs."""

import sys
import textwrap

import pytest
from support import free_port

import gradwire as gw


@pytest.fixture
def job():
    with gw.local(servers=2) as started:
        yield started


@pytest.fixture
def script(tmp_path):
    """Saves a program that has imported the usual modules, and returns its command."""

    def save(source):
        path = tmp_path / "script.py"
        imports = "import os, signal, sys, threading, time\nimport numpy as np, gradwire as gw\n"
        path.write_text(imports + textwrap.dedent(source))
        return sys.executable, "-u", path

    return save


@pytest.fixture
def busy_script(script):
    """Saves a program that ends while four daemon threads repeat `work`, which may call `spin`."""
    return lambda setup, work: script(f"""
        def spin(*arguments):
            busy.set()
            while True:
                time.sleep(0.001)

        def repeat():
            while True:
                try:
                    {work}
                except gw.Error:
                    pass
                busy.set()

        busy = threading.Event()
        {setup}
        for _ in range(4):
            threading.Thread(target=repeat, daemon=True).start()
        busy.wait()
    """)


@pytest.fixture
def start_workers(programs):
    """Starts a job by hand, so that no launcher ends a worker that should have ended by itself."""

    def start(command, count=2):
        job = {
            "GRADWIRE_SCHEDULER": f"127.0.0.1:{free_port()}",
            "GRADWIRE_WORKERS": count,
            "GRADWIRE_HEARTBEAT_TIMEOUT": "1h",  # Nobody is found dead by silence.
        }
        programs.start("gradwire", "scheduler", env=job)
        programs.start("gradwire", "server", env=job)
        return [programs.start(*command, env=job | {"GRADWIRE_RANK": i}) for i in range(count)]

    return start
