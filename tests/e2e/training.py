"""Runs gradwire-train for the tests."""

import json

# Small enough to train in a moment, and uneven: three workers get 385, 384 and 384 rows, so two of
# them take an empty step in each epoch.
GENERATED = ["--rows", 1153]
ENDLESS = ["gradwire-train", *GENERATED, "--json", "--epochs", 10**9]


def files(paths):
    return ["--train", paths[0], "--test", paths[1]]


def assert_fits_a9a(output):
    report = json.loads(output)
    assert report["accuracy"] >= 0.847
    assert report["auc"] >= 0.900


def command(*flags, workers=2, servers=2, job=()):
    """The words that start a job, with `job` as further flags of `gradwire run`."""
    run = ["gradwire", "run", "--workers", workers, "--servers", servers, *job]
    return [*run, "--", "gradwire-train", "--json", *flags]


def train(programs, *flags, **cluster):
    return json.loads(programs.succeeds(*command(*flags, **cluster)))


def train_alone(programs, *flags, env=None):
    return json.loads(programs.succeeds("gradwire-train", "--json", *flags, env=env))
