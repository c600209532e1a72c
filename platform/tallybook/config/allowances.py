"""The names that `allow` takes. Each turns off one of the holds or warnings that judge a file by the earlier ones."""

from collections.abc import Iterable
from typing import Annotated, Literal, get_args

from pydantic import BeforeValidator

from tallybook.config.base import AnyCase, one_of

ColumnRule = Literal["rescaled", "one_value", "reencoded", "respelled", "emptied", "exchanged"]
SourceRule = Literal[ColumnRule, "no_change", "unusual_size"]


def _among(names: Iterable[str], what: str) -> BeforeValidator:
    return BeforeValidator(lambda name: one_of(str(name), names, what))


ColumnAllowance = AnyCase[Annotated[ColumnRule, _among(get_args(ColumnRule), "a hold about one column")]]
SourceAllowance = AnyCase[Annotated[SourceRule, _among(get_args(SourceRule), "a hold or a warning that can be off")]]
