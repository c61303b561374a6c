"""Fixtures for the tests of the Python package, which `tools/check python` builds and runs."""

import sys
import textwrap

import pytest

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
