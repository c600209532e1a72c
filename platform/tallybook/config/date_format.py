"""The pattern of `as_of.format`, which says how to read the date in a name."""

import re
from functools import cache

MONTH_NAME = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
DIRECTIVES = {
    "Y": r"\d{4}",
    "j": r"\d{3}",
    "f": r"\d{1,6}",
    "p": "[AP]M",
    "z": r"Z|[+-]\d\d:?\d\d",
    "q": "[1-4]",
    "s": r"\d{9,10}(?:\d{3})?",
    "%": "%",
    **dict.fromkeys("bB", MONTH_NAME),
    "m": "1[0-2]|0?[1-9]",
    "I": "1[0-2]|0?[1-9]",
    "d": r"3[01]|[12]\d|0?[1-9]",
    "H": r"2[0-3]|[01]?\d",
    "M": r"[0-5]?\d",
    "S": r"[0-5]?\d",
    "y": r"\d\d",
}


@cache
def format_pattern(format: str) -> re.Pattern[str]:
    """Return a regular expression that finds a date in this strptime format within a name."""
    used = re.findall("%(.?)", format)
    if unknown := set(used) - set(DIRECTIVES):
        raise ValueError(f"%{min(unknown)} is not known. Use {' '.join('%' + d for d in DIRECTIVES)}.")
    if not {"Y", "y", "s"} & set(used) or len(set(used)) < len(used):
        raise ValueError('a format holds a year, and each part once, such as "%d-%m-%Y".')
    pieces = re.split("%(.)", format)
    pattern = "".join(
        f"(?P<{piece}>{DIRECTIVES[piece]})" if odd % 2 and piece != "%" else re.escape(piece)
        for odd, piece in enumerate(pieces)
    )
    inside_a_number = r"(?<=\d)(?=\d)"
    return re.compile(f"(?!{inside_a_number}){pattern}(?!{inside_a_number})", re.IGNORECASE | re.ASCII)
