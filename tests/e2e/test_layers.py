"""tools/check-layers, on small trees that keep or break each rule."""

import subprocess
from pathlib import Path

import pytest

CHECK = Path(__file__).parents[2] / "tools/check-layers"
HEADERS = ["include/gradwire/node.h", "base/mutex.h", "base/text.h", "net/link.h", "rpc/loop.h"]


def check_tree(root, source, include):
    files = {f"src/{header}": "" for header in HEADERS}
    files["src/CMakeLists.txt"] = "set(GRADWIRE_LAYERS base wire net\n  rpc)\n"
    files[source] = f"// A comment.\n#include {include}\n"
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return subprocess.run([CHECK, root], capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("source", "include"),
    [
        ("src/rpc/a.cc", '"net/link.h"'),
        ("src/rpc/a.cc", '"rpc/loop.h"'),
        ("src/rpc/a.cc", '"schemas/header_generated.h"'),
        ("src/include/gradwire/a.h", "<string_view>"),
        ("src/include/gradwire/a.h", '"gradwire/node.h"'),
        ("src/net/a.cc", "<zmq.hpp>"),
        ("src/base/log_output.cc", "<glog/logging.h>"),
        ("src/python/a.cc", '"gradwire/node.h"'),
        ("src/python/a.cc", '"base/mutex.h"'),
        ("tools/cli/a.cc", '"base/text.h"'),
        ("tools/train/a.cc", "<zlib.h>"),
    ],
)
def test_allowed(tmp_path, source, include):
    result = check_tree(tmp_path, source, include)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("source", "include", "rule"),
    [
        ("src/base/a.cc", '"rpc/loop.h"', "layers before it"),
        ("src/base/a.cc", '"../rpc/loop.h"', "layers before it"),
        ("src/base/a.cc", '"schemas/header_generated.h"', "layers before it"),
        ("src/include/gradwire/a.h", '"base/text.h"', "standard library"),
        ("src/include/gradwire/a.h", "<unistd.h>", "standard library"),
        ("src/rpc/a.cc", "<zmq.h>", "ZeroMQ"),
        ("src/base/text.cc", "<glog/logging.h>", "glog"),
        ("src/python/a.cc", '"base/text.h"', "public headers"),
        ("tools/train/a.cc", "<base/text.h>", "public headers"),
        ("tools/train/a.cc", '"base/mutex.h"', "public headers"),
        ("examples/a.cc", '"../src/base/text.h"', "public headers"),
        ("src/unlisted/a.cc", "<vector>", "not in GRADWIRE_LAYERS"),
    ],
)
def test_refused(tmp_path, source, include, rule):
    result = check_tree(tmp_path, source, include)
    assert result.returncode == 1
    assert result.stderr.startswith(f"{source}:")
    assert rule in result.stderr
