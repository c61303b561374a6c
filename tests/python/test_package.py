import ast
import subprocess
import sys
from pathlib import Path

from support import ROOT

import gradwire as gw
from gradwire import _core


def test_the_stub_has_what_the_extension_has():
    stub = ast.parse(Path(gw.__file__).with_name("_core.pyi").read_text())
    declared = {
        each.name: {method.name for method in each.body} - {"__init__"}
        for each in stub.body
        if isinstance(each, ast.ClassDef)
    }
    assert declared == {
        name: {method for method in vars(each) if not method.startswith("_")}
        for name, each in vars(_core).items()
        if isinstance(each, type)
    }


def test_the_extension_exports_only_its_entry_point(programs):
    command = ["nm", "-D", "--defined-only", "--format=just-symbols", _core.__file__]
    assert programs.succeeds(*command) == "PyInit__core\n"


def test_importing_it_leaves_torch_alone():
    source = "import sys, gradwire; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", source]) == b"False\n"


def test_a_program_of_the_first_release_still_runs(programs):
    version = programs.succeeds(sys.executable, ROOT / "tests/compatibility/v1/program.py")
    assert programs.succeeds("gradwire", "--version") == f"gradwire {version}"


def test_the_messaging_example(programs):
    assert programs.succeeds(sys.executable, ROOT / "examples/messaging.py") == "HELLO\n"
