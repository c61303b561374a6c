"""What the first release stored and offered still works. See docs/compatibility.md."""

import json
import re
from collections import defaultdict
from contextlib import closing

import pytest
from make_samples import WORKER, make_samples
from support import BIN, ROOT, Programs, free_port

SAMPLES = ROOT / "tests/compatibility/v1/samples"


def event_fields(folder):
    """For each event, the keys of each of its lines."""
    found = defaultdict(list)
    for file in folder.glob("*.log"):
        for line in file.read_text().splitlines():
            assert " gradwire:1] event=" in line
            fields = dict(re.findall(r' (\w+)=("(?:\\.|[^"])*"|\S*)', line))
            found[fields["event"]].append(set(fields))
    return found


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    """The same samples, made by the programs under test."""
    folder = tmp_path_factory.mktemp("today")
    with closing(Programs(tmp_path_factory.mktemp("jobs"))) as programs:
        make_samples(programs, folder)
    return folder


def test_programs_against_the_cpp_interface(programs):
    checkpoint = ROOT / "tests/checkpoint/samples/v1"
    addresses = [f"127.0.0.1:{free_port()}" for _ in range(2)]
    programs.succeeds(BIN.parent / "tests/v1_embedded", checkpoint, *addresses)
    programs.succeeds("gradwire", "run", "--servers", 2, "--", WORKER)


def test_no_command_flag_setting_metric_or_json_key_is_gone(today):
    offered = json.loads((today / "names.json").read_text())
    for subject, names in json.loads((SAMPLES / "names.json").read_text()).items():
        assert set(names) - set(offered[subject]) == set(), subject


def test_each_setting_is_still_read_from_its_key_flag_and_variable(programs, tmp_path):
    def sources(*words, env=None):
        shown = json.loads(programs.succeeds("gradwire", "config", "--json", *words, env=env))
        return {key: shown[key]["source"] for key in values}

    defaults = json.loads(programs.succeeds("gradwire", "config", "--json"))
    names = [each.split() for each in json.loads((SAMPLES / "names.json").read_text())["settings"]]
    names = [each for each in names if defaults[each[0]]["value"] not in ("", "0")]
    values = {key: defaults[key]["value"] for key, _, _ in names}
    (tmp_path / "all.json").write_text(json.dumps(values))

    assert set(sources("--config", "all.json").values()) == {"file all.json"}
    by_flags = sources(*(f"{flag}={values[key]}" for key, flag, _ in names))
    assert set(by_flags.values()) == {"flag or code"}
    by_variables = sources(env={variable: values[key] for key, _, variable in names})
    assert by_variables == {key: variable for key, _, variable in names}


def test_stored_logs_are_read(programs):
    logs = SAMPLES / "logs"
    cause = json.loads(programs.succeeds("gradwire", "log", "why", logs, "--json"))["causes"][0]
    assert (cause["node"], cause["kind"]) == ("worker/0", "node_died")
    merged = programs.succeeds("gradwire", "log", "merge", logs)
    assert merged.count("\n") == sum(map(len, event_fields(logs).values()))
    request = re.search(r"event=table_call .*request=(\d+) op=push ", merged)[1]
    assert "method=append" in programs.succeeds("gradwire", "log", "request", request, logs)


def test_events_still_have_their_fields(today):
    stored, written = event_fields(SAMPLES / "logs"), event_fields(today / "logs")
    assert {"node_start", "registered", "checkpoint", "node_died", "send"} <= set(written)
    # Which of the others appear depends on timing, and so does the kind of a wait.
    for event in set(stored) & set(written) - {"wait"}:
        assert set.intersection(*stored[event]) <= set.union(*written[event]), event
