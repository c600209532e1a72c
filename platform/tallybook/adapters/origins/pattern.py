"""A `files` pattern, matched in the same way at every origin."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Self

JUNK = re.compile(
    r"""(^|/) ( \. | ~\$ | (__MACOSX|_temporary)(/|$) | (Thumbs\.db|desktop\.ini|_SUCCESS)$ )
    | ( \.(part|partial|filepart|crdownload|download|tmp|temp|lock|swp) | ~ | _\$folder\$ | / ) $""",
    re.VERBOSE | re.IGNORECASE,
)


@dataclass(frozen=True)
class Pattern:
    folder: str  # the fixed part, with its closing slash
    parts: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        parts = (text + "*" if text.endswith("/") else text).split("/")
        fixed = next((n for n, part in enumerate(parts) if re.search(r"[*?\[]", part)), len(parts) - 1)
        return cls("".join(f"{part}/" for part in parts[:fixed]), tuple(p.lower() for p in parts[fixed:]))

    def matches(self, name: str) -> bool:
        """Return whether a name matches, ignoring case. Hidden and temporary files do not."""
        folder, slash, file = name.rpartition("/")
        is_named = file.lower() == self.parts[-1]  # the pattern spells the name out, as for a marker
        is_junk = JUNK.search(f"{folder}{slash}x" if is_named else name)
        return not is_junk and _matches(self.parts, name.lower().split("/"))

    def may_match_below(self, folder: str) -> bool:
        """Return whether a folder, given relative to the fixed part, can contain a match."""
        names = folder.lower().split("/")
        depth = self.parts.index("**") if "**" in self.parts else len(self.parts)
        deep_enough = "**" in self.parts or len(names) < depth
        return deep_enough and not JUNK.search(f"{folder}/x") and all(map(fnmatchcase, names, self.parts[:depth]))


def _matches(parts: tuple[str, ...], names: list[str]) -> bool:
    if not parts or not names:
        return not parts and not names
    if parts[0] == "**":
        return len(parts) == 1 or any(_matches(parts[1:], names[n:]) for n in range(len(names)))
    return fnmatchcase(names[0], parts[0]) and _matches(parts[1:], names[1:])
