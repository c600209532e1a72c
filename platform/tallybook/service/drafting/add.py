"""Drafts a new source's config, tries it on the samples, and writes it with the JSON Schema that editors use."""

import re
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from tallybook.config import document, schema
from tallybook.config.configs import CONFIG_SUFFIXES
from tallybook.config.source import Source
from tallybook.core.engine import Engine
from tallybook.core.progress import Progress, silent
from tallybook.errors import UsageError
from tallybook.service.drafting import sample_files
from tallybook.service.drafting.draft import Drafter
from tallybook.service.drafting.load_decision import Choices
from tallybook.service.drafting.reading import SampleReader
from tallybook.service.drafting.rehearsal import rehearse


def add_source(
    root: Path,
    name: str,
    samples: Sequence[str],
    choices: Choices,
    format: Mapping[str, object] | None = None,
    as_of: str | None = None,
    progress: Progress = silent,
) -> list[str]:
    """Write configs/NAME.yaml, and return the findings to show the user. `format` holds `format` entries."""
    stated: dict[str, object] = {"name": name, "files": "*", "load": "append", "columns": {"none": "text"}}
    stated["format"] = dict(format or {})
    document.validate(stated | {"as_of": as_of}, "The command line", Source)  # fail before the samples are read
    _refuse_a_taken_name(root, name)
    _check(choices)
    found = sample_files.find(root, samples)
    stated["as_of"] = as_of or (
        None if choices.as_of_column else sample_files.as_of_format([f.name for f in found.files])
    )
    reading = document.validate(stated, "The command line", Source).but(columns={})
    with TemporaryDirectory(prefix="tallybook-") as scratch, closing(Engine(Path(scratch))) as engine:
        reader = SampleReader(engine, found, reading, progress)
        reader.detect_layout()
        draft = Drafter(engine, found, reader, choices).draft(progress)
        text, trial = "\n".join([schema.SOURCE_MODELINE, *draft.lines, ""]), engine.file(".yaml")
        trial.write_text(text, "utf-8")
        source = document.read(trial, "The drafted config", Source, name=name)
    draft.findings += rehearse(root, source, [listed.name for listed in found.files], progress)
    (root / "configs").mkdir(exist_ok=True)
    with (root / "configs" / f"{name}.yaml").open("x", encoding="utf-8") as config:
        config.write(text)
    schema.write_into(root)
    return draft.findings


def _check(choices: Choices) -> None:
    if bool(choices.full) != bool(choices.changes) or (choices.full and choices.load):
        raise UsageError("Give --full and --changes together, and without --load.")
    if sum(map(bool, (choices.scope, choices.scope_from_name, choices.window))) > 1:
        raise UsageError("Give only one of --scope, --scope-from-name and --window.")
    try:
        re.compile(choices.unpivot or "")
    except re.error as error:
        raise UsageError(f"--unpivot is not a regular expression: {error}.") from None
    if choices.scope_from_name:
        columns = {"region": {"type": "text", "from_name": choices.scope_from_name}}
        document.validate(
            {"name": "t", "files": "*", "load": "append", "columns": columns}, "--scope-from-name", Source
        )


def _refuse_a_taken_name(root: Path, name: str) -> None:
    def views(source: str) -> set[str]:
        return {f"{source}_{view}" for view in ("current", "versions", "known")}

    for path in (root / "configs").glob("*"):
        ours, theirs = name.lower(), path.stem.lower()
        if path.suffix.lower() in CONFIG_SUFFIXES and (ours in {theirs, *views(theirs)} or theirs in views(ours)):
            raise UsageError(
                f"The name {name} is taken by configs/{path.name}, which is kept. Choose another, or give --update."
            )
