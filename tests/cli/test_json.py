"""The schema itself. `support.extsmith` holds every other test's --json output to it."""

import json
import re
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from schemas import validated
from support import extension_project, extsmith

from extsmith.cli.main import main
from extsmith.cli.parser import COMMANDS
from extsmith.report.schema import schema_of

WITH_JSON = [name for name in COMMANDS if name not in ("completion", "schema")]


@pytest.fixture
def printed(capsys):
    def run(*words, status=0):
        assert main(list(map(str, words))) == status
        return capsys.readouterr().out

    return run


@pytest.fixture
def log(tmp_path):
    (tmp_path / "log").write_text("a.cpp:2:10: fatal error: filesystem: No such file or directory\n")
    return tmp_path / "log"


def test_the_schemas_are_valid_and_whole(printed):
    whole, used = json.loads(printed("schema")), set()
    Draft202012Validator.check_schema(whole)
    for command in WITH_JSON:
        text = printed("schema", command)
        assert set(re.findall(r"#/\$defs/(\w+)", text)) == json.loads(text)["$defs"].keys()
        used |= json.loads(text)["$defs"].keys()
    assert used == whole["$defs"].keys()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda document: document.update(extra=1),
        lambda document: document["causes"][0]["fixes"][0].update(extra=1),
        lambda document: document["causes"][0].update(confidence="sure"),
        lambda document: document["causes"][0]["evidence"][0].update(line="1"),
        lambda document: document.pop("environment"),
    ],
)
def test_a_stray_key_or_a_wrong_type_fails(printed, log, spoil):
    document = validated(printed("explain", log, "--json"), "explain")
    spoil(document)
    with pytest.raises(AssertionError, match="fits no choice"):
        validated(json.dumps(document), "explain")


def test_the_shipped_schema_takes_the_keys_of_later_releases(printed, log):
    Draft202012Validator(schema_of(None)).validate(json.loads(printed("explain", log, "--json")) | {"new": 1})


@pytest.mark.parametrize("command", WITH_JSON)
def test_bad_usage_is_json_too(printed, command):
    document = validated(printed(command, "--json", "--jobs", status=2), command)
    assert document["causes"][0]["code"] == "bad-input" and "--jobs" in document["causes"][0]["summary"]


def test_json_by_a_setting_holds_for_errors(printed, log, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pyproject.toml").write_text("[tool.extsmith]\njson = true\n")
    assert validated(printed("install", status=2))["causes"][0]["code"] == "bad-input"
    monkeypatch.setenv("EXTSMITH_JSON", "1")
    monkeypatch.setenv("EXTSMITH_JOBS", "many")
    assert validated(printed("doctor", status=2))["causes"][0]["code"] == "setting-malformed"
    assert validated(printed("explain", log))["causes"][0]["code"] == "compiler-too-old"


def test_json_after_the_dashes_is_the_commands_own(printed):
    assert not printed("run", "--unknown", "--", "tool", "--json", status=2)


def test_every_command_answers_by_its_schema(target, tmp_path, log):
    project = extension_project(tmp_path / "sample")
    calls = {
        "install": [("--dry-run", "--offline", project)],
        "setup": [("--dry-run", "--offline", project), ("--undo", "--dry-run", project)],
        "build": [("--dry-run", "--offline", project)],
        "fetch": [("--dry-run",)],
        "wheels": [("--no-index", "flash-attn")],
        "explain": [(log, "--here")],
        "check": [(project,)],
        "port": [(project,)],
        "inspect": [()],
        "doctor": [()],
        "run": [("--no-object-cache", "--", "true")],
        "hook": [[]],
        "env": [("--no-object-cache",), ("--dry-run",)],
        "cache": [("dir",), ("prune", "--dry-run")],
    }
    assert list(calls) == WITH_JSON
    for command, arguments in [(name, each) for name in calls for each in calls[name]]:
        document = validated(
            extsmith(command, "--json", "--python", target.folder, *arguments).stdout, command
        )
        assert bool(document.get("here", document["environment"])["torch"]) == (
            command not in ("cache", "hook") and "--undo" not in arguments
        ), command


def test_the_manual_names_every_key_of_every_answer():
    page, whole = (Path(__file__).parents[2] / "docs/reference/json.md").read_text(), schema_of(None)
    answers = [
        each["properties"] for each in whole["$defs"].values() if "schema" in each.get("properties", ())
    ]
    assert len(answers) > 10 and not {key for keys in answers for key in keys if f"`{key}`" not in page}
