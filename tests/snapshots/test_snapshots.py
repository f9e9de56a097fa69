"""The keys and numbers of each command's JSON change only on purpose."""

import json

import pytest

from tests.snapshots.commands import EXPECTED_DIRECTORY, SNAPSHOT_NAMES, run_commands


def flatten_json(value, path=""):
    if not (value and isinstance(value, dict | list)):
        return {path: repr(value) if isinstance(value, dict | list) else value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {
        leaf_path: leaf
        for key, item in items
        for leaf_path, leaf in flatten_json(item, f"{path}/{key}").items()
    }


def allow_rounding(value):
    return pytest.approx(value, rel=1e-5, abs=1e-7) if isinstance(value, float) else value


def test_json_of_every_command_equals_its_snapshot(subtests):
    outputs = run_commands()
    for name in SNAPSHOT_NAMES:
        snapshot = flatten_json(json.loads((EXPECTED_DIRECTORY / f"{name}.json").read_text()))
        expected = {path: allow_rounding(value) for path, value in snapshot.items()}
        with subtests.test(name):
            assert flatten_json(outputs[name]) == expected
