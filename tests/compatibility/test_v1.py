"""What the first release stored, sent and offered still works. See docs/compatibility.md."""

import json
import re
import socket
import struct
from collections import defaultdict
from contextlib import ExitStack, closing

import pytest
from make_samples import SCHEMAS, WORKER, flags, make_samples
from protocol import decode, entries, field_at, from_text
from support import BIN, ROOT, Programs, free_port, wait_for
from zmtp import Dealer

SAMPLES = ROOT / "tests/compatibility/v1/samples"
# Numbers of fields in version 1 of the schemas.
RECEIVER_INCARNATION, CONSUMED, MEMBER, MEMBER_PORT = 7, 9, 0, 7


def read_lines(name):
    return [json.loads(line) for line in (SAMPLES / name).read_text().splitlines()]


def keeps(old, new):
    """Whether `new` says all that `old` does. It may have more fields."""
    if isinstance(old, dict):
        return all(key in new and keeps(old[key], new[key]) for key in old)
    if isinstance(old, list):
        return len(old) == len(new) and all(map(keeps, old, new))
    return old == new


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


def test_the_schemas_conform(programs):
    for stored in (SAMPLES / "schemas").iterdir():
        programs.succeeds("flatc", "--conform", stored, SCHEMAS / stored.name)


def test_stored_bytes_mean_the_same_under_the_schemas():
    by_table = defaultdict(list)
    for sample in read_lines("tables.jsonl"):
        by_table[sample["table"]].append(sample)
    assert {"frame.Header", "control.HeartbeatReply", "table.Replication"} <= set(by_table)
    for table, samples in by_table.items():
        meanings = decode(SCHEMAS, table, [from_text(each["bytes"]) for each in samples])
        for sample, fields in zip(samples, meanings, strict=True):
            assert keeps(sample["fields"], fields), (sample, fields)


class Caller(Dealer):
    """One connection of the stored worker."""

    def __init__(self, port):
        super().__init__(port)
        self.methods, self._replies = {}, {}

    def replay(self, frames, asked):
        # The new job has other incarnations, and its replies may have other sizes.
        header = bytearray(frames[0])
        for field in RECEIVER_INCARNATION, CONSUMED:
            if at := field_at(header, field):
                struct.pack_into("<Q", header, at, 0)
        self.methods |= {entry["request_id"]: entry["method"] for entry in asked}
        self.send([header, *frames[1:]])

    def reply_to(self, request):
        while request not in self._replies:
            frames = self.next_message()
            (header,) = decode(SAMPLES / "schemas", "frame.Header", frames[:1])
            assert header["signal"] != "Reset", header
            self._replies |= {entry["request_id"]: entry for entry in entries(header, frames)}
        return self._replies[request]


def test_a_stored_worker_gets_the_same_answers_from_the_scheduler_and_a_server(programs, tmp_path):
    ports = {"scheduler": free_port(), "inbox": free_port(2)}
    ports["lane"] = ports["inbox"] + 1
    job = [*flags(scheduler=f"127.0.0.1:{ports['scheduler']}"), "--log-dir", "logs"]
    nodes = [programs.start("gradwire", "scheduler", *job, "--heartbeat-timeout", "2m")]
    nodes.append(programs.start("gradwire", "server", *job, "--rank", 0, "--port", ports["inbox"]))

    # A stock server says that it has finished as soon as it serves.
    def await_server(event):
        log = tmp_path / "logs/scheduler.log"
        wait_for(lambda: log.exists() and f"event={event} " in log.read_text(), event)

    records = read_lines("conversation.jsonl")
    messages = [[from_text(frame) for frame in record["frames"]] for record in records]
    headers = decode(SAMPLES / "schemas", "frame.Header", [frames[0] for frames in messages])
    compared = defaultdict(int)
    with ExitStack() as stack:
        inbox = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        callers = {}
        for record, frames, header in zip(records, messages, headers, strict=True):
            if record["connection"] not in callers:
                await_server(
                    "node_joined" if record["listener"] == "scheduler" else "node_finished"
                )
                caller = Caller(ports[record["listener"]])
                callers[record["connection"]] = stack.enter_context(closing(caller))
            caller, found = callers[record["connection"]], entries(header, frames)
            if record["asks"]:
                if found and found[0]["method"] == "Register":
                    frames[1] = bytearray(frames[1])
                    at = field_at(frames[1], MEMBER, MEMBER_PORT, start=found[0]["head_bytes"])
                    struct.pack_into("<H", frames[1], at, inbox.getsockname()[1])
                caller.replay(frames, found)
                continue
            for stored in found:
                method = caller.methods[stored["request_id"]]
                if method != "Heartbeat":  # Its answer comes when there is news.
                    check_reply(method, stored, caller.reply_to(stored["request_id"]))
                    compared[method] += 1
    assert compared["Table"] >= 15
    assert {"Register", "Collective", "LookupRoute", "Message", "Exchange", "Finish"} <= set(
        compared
    )
    for node in nodes:
        node.succeeds()


def check_reply(method, stored, reply):
    assert reply["code"] == stored["code"], (method, reply)
    if method in ("Table", "GetMetadata", "PutMetadata"):
        assert reply["piece"] == stored["piece"], method
    elif table := {"Collective": "control.Gathered", "LookupRoute": "control.RouteFound"}.get(
        method
    ):
        assert keeps(*decode(SAMPLES / "schemas", table, [stored["piece"], reply["piece"]]))
