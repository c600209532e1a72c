"""The schemas for editors cannot drift from the models."""

import json
import re

import pytest
import yaml
from jsonschema import Draft202012Validator

from support.example import REPOSITORY, tallybook
from tallybook.config.schema import MODELS, schema_text
from tallybook.config.settings import Settings

SOURCE, MART, SETTINGS = (
    Draft202012Validator(json.loads(schema_text(kind))) for kind in ("source", "mart", "settings")
)
LEAST = {"files": "inbox/*", "columns": {"id": "text"}}


class AsAnEditor(yaml.SafeLoader):
    """An editor has no type for dates."""


AsAnEditor.add_constructor("tag:yaml.org,2002:timestamp", AsAnEditor.construct_yaml_str)


def load(text):
    return json.loads(json.dumps(yaml.load(text, AsAnEditor)))


@pytest.mark.parametrize("kind", MODELS)
def test_the_published_schema_is_up_to_date(kind):
    published = (REPOSITORY / f"schemas/tallybook-{kind}.json").read_text()
    Draft202012Validator.check_schema(json.loads(published))
    assert published == tallybook("schema", kind).stdout, "run `make docs`"


def test_every_config_in_the_docs_and_examples_is_accepted():
    pages = [REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")]
    texts = [code for page in pages for code in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)]
    texts += [path.read_text() for path in REPOSITORY.glob("configs/*.yaml")]
    assert texts
    for config in (load(text) for text in texts if not re.match(r"# .*(dagster|workspace|defs)\.yaml", text)):
        if config.keys() <= Settings.model_fields.keys():
            SETTINGS.validate(config)
        elif "sql" in config or "charts" in config:
            MART.validate({"start": "2024-01-01"} | config)
        else:
            SOURCE.validate(LEAST | config)


@pytest.mark.parametrize(
    "text",
    [
        "key: id",
        "as_of: modified",
        "winner: last",
        "retries: 3",
        "limits: {deletes: 50%, rejects: 1.5}",
        "columns: {n: {type: decimal(12,2), min: 0, accepted: [1, true], from: 2024}}",
    ],
)
def test_short_forms_are_accepted(text):
    SOURCE.validate(LEAST | load(text))


@pytest.mark.parametrize(
    "text",
    [
        "keys: [id]",
        "name: t",
        "load: snapshots",
        "as_of: modifed",
        "format: {encodng: cp1252}",
        "columns: {id: integr}",
        "columns: {id: {type: integr}}",
        "columns: {id: {type: text, optinal: true}}",
    ],
)
def test_typos_are_refused(text):
    assert not SOURCE.is_valid(LEAST | load(text))


@pytest.mark.parametrize(
    ("text", "is_valid"),
    [
        ("{delta: tables, keep_days: 1, only: t}", True),
        ("{iceberg: {type: glue}, schema: history}", True),
        ("{dlt: snowflake, credentials: '${URL}', only: [t, marts.m]}", True),
        ("{delta: tables, schema: history}", False),
        ("{dlt: snowflake}", False),
        ("{detla: tables}", False),
    ],
)
def test_an_output_has_the_entries_of_its_kind(text, is_valid):
    outputs = {"outputs": {"copy": load(text)}}
    assert SETTINGS.is_valid(outputs) == SETTINGS.is_valid({"environments": {"dev": outputs}}) == is_valid


def test_new_configs_point_at_a_schema_that_accepts_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tallybook("init", ".")
    assert (tmp_path / "schemas/tallybook-source.json").exists()
    tallybook("add", "drafted", "examples/customers", "--load", "snapshot")
    for config in (tmp_path / "configs").iterdir():
        [path] = re.findall(r"\A# yaml-language-server: \$schema=(.+)", config.read_text())
        Draft202012Validator(json.loads((config.parent / path).read_text())).validate(load(config.read_text()))
