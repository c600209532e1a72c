"""Generates the JSON Schemas of sources, marts and settings from the models, for editors."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, create_model
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from tallybook.config.base import Model
from tallybook.config.column import Column
from tallybook.config.column_types import TYPES
from tallybook.config.descriptions import describe
from tallybook.config.format_plugins import FORMATS
from tallybook.config.format_plugins import TYPES as FORMAT_TYPES
from tallybook.config.mart import Mart
from tallybook.config.origin_plugins import ORIGINS, OriginEntries, our_origins
from tallybook.config.output_plugins import OUTPUTS, OutputPlugin
from tallybook.config.outputs import CommonEntries
from tallybook.config.settings import Settings
from tallybook.config.source import Source

MODELS: dict[str, type[BaseModel]] = {"source": Source, "mart": Mart, "settings": Settings}
FOLDER = "schemas"
SOURCE_MODELINE = f"# yaml-language-server: $schema=../{FOLDER}/tallybook-source.json"

SCALAR = ["string", "number", "boolean"]  # a config's scalars are all read as text, so `min: 0` is no mistake
TYPE = {
    "anyOf": [
        {"enum": [name for name, known in TYPES.items() if not known.parameters]},
        {"type": "string", "pattern": r"^decimal ?\( *\d+ *(, *\d+ *)?\)$", "examples": ["decimal(12,2)"]},
        {"type": "string", "pattern": r"^decimal ?\( *\d+$"},  # YAML splits {type: decimal(12,2)} at the comma
    ]
}
SHORT_FORMS: dict[str, JsonSchemaValue] = {  # the short form of any other model is any scalar
    "Column": TYPE,
    "AsOf": {"anyOf": [{"const": "modified"}, {"type": "string", "pattern": "%"}]},
    "Scope": {"type": ["array", "string"], "items": {"type": SCALAR}},
    "Winner": {"enum": ["first", "last"]},
}


class _AsWritten(GenerateJsonSchema):
    """Describes what a user may write, including the short forms that the models expand."""

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        return super().str_schema(schema) | {"type": SCALAR}

    def float_schema(self, schema: core_schema.FloatSchema) -> JsonSchemaValue:
        return super().float_schema(schema) | {"type": ["number", "string"], "pattern": r"^[\d.]+ ?%?$"}

    def tuple_schema(self, schema: core_schema.TupleSchema) -> JsonSchemaValue:
        listed = super().tuple_schema(schema)
        return {"anyOf": [listed, listed["items"]]} if "items" in listed else listed

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        mapping, model = super().model_schema(schema), schema["cls"]
        if model is Column:
            mapping["properties"]["type"] = TYPE | {"description": mapping["properties"]["type"]["description"]}
            mapping["patternProperties"] = {r"^\d+ *\)$": {"type": "null"}}
        if not any("expand" in vars(base) for base in model.__mro__ if base is not Model):
            return mapping
        return {"anyOf": [mapping, SHORT_FORMS.get(model.__name__, {"type": SCALAR})]}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def source_as_written(origins: Iterable[type[OriginEntries]], **further: Any) -> type[BaseModel]:
    """Return a model of a source's config file, with the top-level entries of these origins. It only describes."""
    entries: dict[str, Any] = {}
    for origin in origins:
        describe(origin)
        for name, field in origin.model_fields.items():
            kind: Any = field.annotation
            if name != "files":
                entries[name] = (kind | None, Field(None, alias=field.alias, description=field.description))
    describe(Source)
    describe(model := create_model("Source", __base__=Source, **entries, **further))
    return model


def _source_schema(*, imports_plugins: bool) -> JsonSchemaValue:
    """Return the schema of a source. It allows each installed plugin's name, and describes those that it imports."""
    origins = [origin for origin in ORIGINS.working().values() if _has_schema(origin)] if imports_plugins else []
    formats = FORMATS.working() if imports_plugins else {}
    # A format's options pass through the model as a further entry, which puts their models among the definitions.
    options = {f"options of {name}": (f.options, None) for name, f in formats.items() if _has_schema(f.options)}
    schema = source_as_written([*our_origins(), *origins], **options).model_json_schema(schema_generator=_AsWritten)
    format = schema["$defs"][schema["properties"]["format"]["$ref"].rpartition("/")[2]]
    format["properties"]["type"]["anyOf"][0] = {"enum": [*FORMAT_TYPES, *FORMATS.installed_names()], "type": "string"}
    for name in ORIGINS.installed_names():
        schema["properties"].setdefault(name, {})
    for name in formats:
        if own := schema["properties"].pop(f"options of {name}", None):
            is_chosen = {"properties": {"type": {"const": name}}, "required": ["type"]}
            format.setdefault("allOf", []).append({"if": is_chosen, "then": {"properties": {"options": own}}})
    return schema


def our_outputs() -> dict[str, type[OutputPlugin]]:
    return {kind: plugin for kind in OUTPUTS.ours if (plugin := OUTPUTS.find(kind))}


def _settings_schema(*, imports_plugins: bool) -> JsonSchemaValue:
    """Return the schema of the settings. An output is described by the plugin whose name is one of its entries."""
    plugins = our_outputs() | {
        n: p for n, p in (OUTPUTS.working() if imports_plugins else {}).items() if _has_schema(p)
    }
    # Each kind passes through the model as a further entry, which puts its own model among the definitions.
    further: dict[str, Any] = {
        f"output {kind}": (create_model(f"Output_{kind}", __base__=(CommonEntries, plugin)), None)
        for kind, plugin in plugins.items()
    }
    describe(model := create_model("Settings", __base__=Settings, **further))
    schema = model.model_json_schema(schema_generator=_AsWritten)
    described = {kind: schema["properties"].pop(f"output {kind}")["$ref"] for kind in plugins}
    kinds = [*OUTPUTS.ours, *OUTPUTS.installed_names()]
    schema["$defs"]["Output"] = {
        "type": "object",
        "properties": {kind: {} for kind in kinds},
        "anyOf": [{"required": [kind]} for kind in kinds],
        "allOf": [{"if": {"required": [kind]}, "then": {"$ref": model}} for kind, model in described.items()],
    }
    for settings in schema, schema["$defs"]["Environment"]["anyOf"][0]:
        settings["properties"]["outputs"]["additionalProperties"] = {"$ref": "#/$defs/Output"}
    return schema


def _has_schema(model: type[BaseModel]) -> bool:
    with suppress(Exception):  # a plugin may have a type that JSON Schema cannot describe
        return bool(model.model_json_schema(schema_generator=_AsWritten))
    return False


def schema_text(kind: str, *, imports_plugins: bool = True) -> str:
    describe(MODELS[kind])
    if kind == "source":
        schema = _source_schema(imports_plugins=imports_plugins)
    elif kind == "settings":
        schema = _settings_schema(imports_plugins=imports_plugins)
    else:
        schema = MODELS[kind].model_json_schema(schema_generator=_AsWritten)
    if schema["properties"].pop("name", None):  # the name comes from the file's name, and is not an entry
        schema["required"].remove("name")
    return json.dumps({"$schema": _AsWritten.schema_dialect, **schema}, indent=2) + "\n"


def write_into(root: Path) -> None:
    """Write this version's schemas into a project, where its configs point. No plugin is imported, as it may hang."""
    (root / FOLDER).mkdir(exist_ok=True)
    for kind in MODELS:
        (root / FOLDER / f"tallybook-{kind}.json").write_text(schema_text(kind, imports_plugins=False), "utf-8")
