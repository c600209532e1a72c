"""Reads source_defs/NAME.py without running it."""

import ast
from dataclasses import dataclass, field
from importlib.util import decode_source
from pathlib import Path

from tallybook.config.hook_fingerprint import bound_names, fingerprint
from tallybook.errors import ConfigError

FOLDER = "source_defs"
SIGNATURES = {"list_files": "list_files()", "extract": "extract(name)", "wrangle": "wrangle(file)"}


@dataclass(frozen=True)
class Script:
    path: Path
    text: str = field(repr=False)  # kept, so that what runs is what was fingerprinted
    hooks: frozenset[str]
    wrangle: str | None  # the fingerprint of the wrangle hook

    @property
    def shown_as(self) -> str:
        return f"{FOLDER}/{self.path.name}"


def script_path(root: Path, source: str) -> Path | None:
    return next((file for file in root.glob(f"{FOLDER}/*.py") if file.stem.lower() == source.lower()), None)


def read_script(root: Path, source: str) -> Script | None:
    path = script_path(root, source)
    if path is None:
        return None
    shown_as = f"{FOLDER}/{path.name}"
    try:
        text = decode_source(path.read_bytes())
        compile(text, shown_as, "exec", dont_inherit=True)  # compiling finds errors that parsing misses
    except SyntaxError as error:
        place = f"{shown_as}, line {error.lineno}" if error.lineno else shown_as
        raise ConfigError(f"{place}: {error.msg}.\n    {(error.text or '').strip()}".rstrip()) from None
    except ValueError:
        raise ConfigError(f"{shown_as}: is not UTF-8 text.") from None
    except OSError as error:
        raise ConfigError(f"{shown_as}: {error.strerror}.") from None
    module = ast.parse(text)
    hooks = frozenset(name for statement in module.body for name in bound_names(statement) if name in SIGNATURES)
    if not hooks:
        raise ConfigError(f"{shown_as}: defines none of {', '.join(SIGNATURES.values())}.")
    return Script(path, text, hooks, fingerprint(module, "wrangle") if "wrangle" in hooks else None)
