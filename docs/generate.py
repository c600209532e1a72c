"""Writes the reference parts of the docs from the config models and the commands: `make docs`."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args, get_origin

import click
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from tallybook.config import schema
from tallybook.config.descriptions import describe
from tallybook.config.mart import Mart
from tallybook.config.origin_plugins import our_origins
from tallybook.config.outputs import CommonEntries
from tallybook.config.settings import Settings
from tallybook.ui.cli import GROUPS, main
from tallybook.ui.cli.options import env_option

DOCS = Path(__file__).parent
NO_ENTRIES = ("name", "script", "wrangle", "reading_rules", "delivery", "origin_entries")
GENERATED = re.compile(r"(<!-- make docs: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def parts_of(annotation: object, path: str = "") -> Iterator[tuple[str, object]]:
    """A type and all the types within it, each with what it adds to an entry's path."""
    yield path, annotation
    for argument in get_args(annotation):
        yield from parts_of(argument, f"{path}.NAME" if get_origin(annotation) is dict else path)


def default_of(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if field.default_factory or field.default in (None, ()):
        return ""
    return f"`{str(field.default).lower() if isinstance(field.default, bool) else field.default}`"


def meaning_of(field: FieldInfo) -> str:
    kinds = [kind for _, kind in parts_of(field.annotation)]
    text = " ".join((field.description or "").split())
    choices = [str(choice) for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]
    if not all(re.search(rf"\b{re.escape(choice)}\b", text) for choice in choices):
        text += f" One of {', '.join(f'`{choice}`' for choice in choices)}."
    if any(get_origin(kind) is tuple for kind in kinds):
        text += " One, or a list."
    return text.replace("|", r"\|")


def entries(
    model: type[BaseModel], path: str = "", leave_out: tuple[str, ...] = (), seen: dict[type, str] | None = None
) -> Iterator[str]:
    """A table of a model's entries, then one for each model within it that has not been `seen`."""
    describe(model)
    seen = {} if seen is None else seen
    fields = {field.alias or name: field for name, field in model.model_fields.items() if name not in leave_out}
    yield from ("| entry | default | meaning |", "|---|---|---|")
    for name, field in sorted(fields.items(), key=lambda item: not item[1].is_required()):
        if not field.description:
            raise ValueError(f"{model.__name__}.{name} needs a docstring, which is its line in the docs.")
        yield f"| `{name}` | {default_of(field)} | {meaning_of(field)} |"
    for name, field in fields.items():
        for below, kind in parts_of(field.annotation):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                here = f"{path}{name}{below}"
                if seen.setdefault(kind, here) != here:
                    yield f"\n`{here}` has the entries of `{seen[kind]}`."
                else:
                    yield f"\n### `{here}`\n"
                    yield from entries(kind, f"{here}.", seen=seen)


def outputs() -> Iterator[str]:
    """The entries that every output has, and then those of each of our kinds."""
    yield from entries(CommonEntries)
    for kind, plugin in schema.our_outputs().items():
        yield f"\n### An output with `{kind}`\n"
        yield from entries(plugin, "outputs.NAME.")


def commands() -> Iterator[str]:
    """The help of each command, in its group. An option that several commands have is explained once, at the end."""
    root = click.Context(main, help_option_names=[])
    options = {
        command: [p.get_help_record(root) for p in command.params if isinstance(p, click.Option) and not p.hidden]
        for command in main.commands.values()
    }
    uses = Counter(option for own in options.values() for option in own)
    for heading, group in GROUPS.items():
        page = click.HelpFormatter(width=110)
        for command in group:
            arguments = [piece for piece in command.collect_usage_pieces(root) if piece != "[OPTIONS]"]
            shared = [f"[{re.findall('--[a-z-]+', option[0])[0]}]" for option in options[command] if uses[option] > 1]
            page.write_paragraph()
            page.write_text(" ".join([command.name, *arguments, *shared]))
            with page.indentation():
                page.write_text(" ".join(command.help.split()))
                if own := [option for option in options[command] if uses[option] == 1]:
                    page.write_dl(own, col_max=32)
        yield f"\n### {heading}\n\n```text\n{page.getvalue()}```"
    page = click.HelpFormatter(width=110)
    page.write_dl(
        [env_option(hidden=False).get_help_record(root), *(option for option in uses if uses[option] > 1)], col_max=40
    )
    yield f"\n### Shared options\n\n```text\n{page.getvalue()}```"


SECTIONS = {
    "source": lambda: entries(schema.source_as_written(our_origins()), leave_out=NO_ENTRIES),
    "mart": lambda: entries(Mart, leave_out=("name", "columns")),
    "settings": lambda: entries(Settings),
    "outputs": outputs,
    "commands": commands,
}


def regenerated(page: str) -> str:
    return GENERATED.sub(
        lambda match: "\n".join([match[1], "\n".join(SECTIONS[match[2]]()).strip(), "", match[3]]), page
    )


if __name__ == "__main__":
    schema.write_into(DOCS.parent)
    for file in DOCS.glob("*.md"):
        if (text := regenerated(old := file.read_text("utf-8"))) != old:
            file.write_text(text, "utf-8")
