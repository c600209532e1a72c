"""Gives config entries the docstrings below them as descriptions, for the schemas and the manual.

Pydantic can do this itself, but by parsing the models' source on every start of every command.
"""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from itertools import pairwise
from typing import get_args

from pydantic import BaseModel

_described: set[type[BaseModel]] = set()


def describe(model: type[BaseModel]) -> None:
    """Set the descriptions of a model's entries, and of those of the models within it."""
    if model in _described:
        return
    _described.add(model)
    bases = (base for base in reversed(model.__mro__) if issubclass(base, BaseModel) and base is not BaseModel)
    docstrings = {name: text for base in bases for name, text in _own(base)}
    for name, field in model.model_fields.items():
        field.description = docstrings.get(name, field.description)
        for inner in _models_in(field.annotation):
            describe(inner)
    model.model_rebuild(force=True)  # last, since a model copies the schemas of those that it holds


def _models_in(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def _own(model: type[BaseModel]) -> list[tuple[str, str]]:
    """Return the name and docstring of each entry that the class itself defines."""
    try:
        [definition] = ast.parse(textwrap.dedent(inspect.getsource(model))).body
    except (OSError, TypeError, SyntaxError):  # the class was made by a call, or its package ships no source
        return []
    assert isinstance(definition, ast.ClassDef)
    return [
        (ast.unparse(entry.target), inspect.cleandoc(str(below.value.value)))
        for entry, below in pairwise(definition.body)
        if isinstance(entry, ast.AnnAssign) and isinstance(below, ast.Expr) and isinstance(below.value, ast.Constant)
    ]
