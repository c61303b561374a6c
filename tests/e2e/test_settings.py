"""The commands that need no job: config, topology, secret and --version."""

import json
import re
import stat


def test_version(programs):
    assert re.fullmatch(r"gradwire \d+\.\d+\.\d+\n", programs.succeeds("gradwire", "--version"))


def test_config_shows_where_each_value_came_from(programs, tmp_path):
    (tmp_path / "job.json").write_text('{"workers": 2, "servers": 2, "replicas": 2}')
    flags = ["--config", "job.json", "--workers", 4, "--insecure", "--share-memory=false"]
    output = programs.succeeds("gradwire", "config", "--json", *flags, env={"GRADWIRE_SERVERS": 3})
    settings = json.loads(output)
    assert settings["workers"] == {"value": "4", "source": "flag or code"}
    assert settings["servers"] == {"value": "3", "source": "GRADWIRE_SERVERS"}
    assert settings["replicas"] == {"value": "2", "source": "file job.json"}
    assert settings["insecure"]["value"] == "true"
    assert settings["share_memory"]["value"] == "false"
    assert settings["partitions"]["source"] == "default"


def test_config_refuses_bad_settings(programs):
    assert "replicas takes a whole number" in programs.fails("gradwire", "config", "--replicas=0")
    assert "Did you mean --workers?" in programs.fails("gradwire", "config", "--wrokers", 2)
    assert "--encrypt=false" in programs.fails("gradwire", "config", "--share-memory", "False")
    assert "absent" in programs.fails("gradwire", "config", "--secret-file", "absent")
    assert "TF_CONFIG" in programs.fails("gradwire", "config", env={"TF_CONFIG": "{"})


def test_topology_prints_the_placement(programs, tmp_path):
    (tmp_path / "t.json").write_text(
        '{"workers_per_group": 4, "workers_per_process": 2, "separate_servers": false}'
    )
    placement = json.loads(programs.succeeds("gradwire", "topology", "t.json", "--json"))
    names = [[member["name"] for member in row["members"]] for row in placement["processes"]]
    assert names == [["worker/0", "worker/1", "server/0"], ["worker/2", "worker/3"]]
    assert "must divide" in programs.fails(
        "gradwire", "topology", "t.json", "--servers-per-process=2"
    )


def test_secret_is_private_and_never_replaced(programs, tmp_path):
    programs.succeeds("gradwire", "secret", "key")
    secret = (tmp_path / "key").read_text()
    assert re.fullmatch(r"[0-9a-f]{64}\n", secret)
    assert stat.S_IMODE((tmp_path / "key").stat().st_mode) == 0o600
    assert "exists" in programs.fails("gradwire", "secret", "key")
    assert (tmp_path / "key").read_text() == secret != programs.succeeds("gradwire", "secret")
