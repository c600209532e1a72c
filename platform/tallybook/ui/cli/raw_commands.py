"""The commands for the lake's raw files."""

import codecs
import re
import shutil
import sys
from functools import partial
from pathlib import Path
from typing import BinaryIO

import click

from tallybook.errors import UsageError
from tallybook.ui.cli import completion
from tallybook.ui.cli.loading import sqn_option
from tallybook.ui.cli.terminal import complain, progress, say

# This matches control characters other than tab and line breaks, and the stand-ins for bytes that are not UTF-8.
UNSAFE = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\udc80-\udcff]"


@click.command()
@click.argument("source", shell_complete=completion.sources)
@click.argument("file", shell_complete=completion.deliveries)
@sqn_option
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="PATH",
    shell_complete=completion.paths,
    help="Write to this file, whole or not at all.",
)
def raw(source: str, file: str, sqn: int | None, output: Path | None) -> None:
    """Write out a delivery's file as it arrived.

    It is checked against its checksum first. A terminal gets only plain UTF-8 text.
    """
    from tallybook.project import Project
    from tallybook.service.read.originals import original
    from tallybook.ui.cli.atomic_file import whole_file

    with original(Project(), source, file, sqn) as found:
        if _is_terminal(output) and not _is_plain_text(found.content):
            raise UsageError(
                f"{file} has binary data or control characters, which could upset the terminal. "
                "Give a file with --output, or redirect the output."
            )
        if output:
            with whole_file(output) as unfinished, unfinished.open("wb") as copy:
                shutil.copyfileobj(found.content, copy)
        else:
            shutil.copyfileobj(found.content, sys.stdout.buffer)
            sys.stdout.buffer.flush()
    if found.is_in_parts:
        say(f"{file} was delivered in parts, so this is a zip of them.", "yellow")
    for note in found.notes:
        say(note, "yellow")


def _is_terminal(output: Path | None) -> bool:
    if output and output.is_char_device():  # such as /dev/stdout
        with output.open("wb") as device:
            return device.isatty()
    return not output and sys.stdout.isatty()


def _is_plain_text(content: BinaryIO) -> bool:
    pieces = codecs.iterdecode(iter(partial(content.read, 1 << 20), b""), "utf-8", "surrogateescape")
    is_plain = not any(re.search(UNSAFE, piece) for piece in pieces)
    content.seek(0)
    return is_plain


@click.command()
@click.argument("sources", nargs=-1, metavar="[SOURCE]...", shell_complete=completion.sources)
def compact(sources: tuple[str, ...]) -> None:
    """Compress old raw text files in the lake, and say what that saved.

    The same bytes come back whenever a file is read. Loads can go on meanwhile.
    """
    from tallybook.project import Project
    from tallybook.service.upkeep import compacting

    exit_code = 0
    for result in compacting.compact(Project(), sources, progress):
        if result.files or not result.errors:
            click.echo(f"{result.source}: {compacting.described(result)}")
        for error in result.errors:
            complain(error, result.source)
            exit_code = max(exit_code, error.exit_code)
    sys.exit(exit_code)


COMMANDS = [raw, compact]
