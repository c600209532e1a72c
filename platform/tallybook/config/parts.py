"""A source whose deliveries are folders."""

import re
from typing import Any

from pydantic import field_validator

from tallybook.config.base import Model


class Parts(Model):
    marker: str = "_SUCCESS"
    """The file that is written last, to say that its folder is complete. Short form: `parts: _SUCCESS`."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        return {} if value.lower() == "true" else {"marker": value}

    @field_validator("marker")
    @classmethod
    def _one_name(cls, marker: str) -> str:
        if not re.fullmatch(r"[^/*?\[]+", marker) or marker.lower() == "false":
            raise ValueError("give the marker file's name, such as _SUCCESS. For single files, leave `parts` out.")
        return marker
