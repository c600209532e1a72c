"""Gives config entries the docstrings below them as descriptions, for the schemas and the manual.

Pydantic can do this itself, but by parsing the models' source on every start of every command.
"""

import ast
import inspect
from collections.abc import Iterator
from functools import cache
from itertools import pairwise

from tallybook.config.base import Model


@cache
def describe() -> None:
    """Set the descriptions of the entries of every model that has been imported."""
    models = list(_derived(Model))
    for model in models:
        _describe(model)
    for model in models + models:  # twice, since a model copies the schemas of those that it holds
        model.model_rebuild(force=True)


def _derived(model: type[Model]) -> Iterator[type[Model]]:
    for derived in model.__subclasses__():
        yield derived
        yield from _derived(derived)


def _describe(model: type[Model]) -> None:
    docstrings = {
        name: text for base in reversed(model.__mro__) if issubclass(base, Model) for name, text in _own(base)
    }
    for name, field in model.model_fields.items():
        field.description = docstrings.get(name)


def _own(model: type[Model]) -> list[tuple[str, str]]:
    """Return the name and docstring of each entry that the class itself defines."""
    [definition] = ast.parse(inspect.getsource(model)).body
    assert isinstance(definition, ast.ClassDef)
    return [
        (ast.unparse(entry.target), inspect.cleandoc(str(below.value.value)))
        for entry, below in pairwise(definition.body)
        if isinstance(entry, ast.AnnAssign) and isinstance(below, ast.Expr) and isinstance(below.value, ast.Constant)
    ]
