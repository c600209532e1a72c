"""The faults of a rejected row, as SQL over a staged file of rejects.

A fault has a `column` and a `value`, unless it is the whole row's. Its `rule` says what is wrong and then, after a
semicolon, a colon or a full stop, what might be changed in the config. Its `remark` names the row's sheet or part, or
gives a hook's reason.
"""

from tallybook.core import sql

FAULTS_TYPE = 'STRUCT("column" VARCHAR, value VARCHAR, rule VARCHAR, remark VARCHAR)[]'
# Every rule that quotes a value starts with one of these verbs, so the last quote before one of them ends the value.
QUOTING_REASON = r"(?s)^'(.*)' ((?:is|has|holds|does|cannot|could|may|makes|breaks|states) .*)"
# These are applied in order. The first cuts off the advice, and the others reword the faults that name a config entry.
FOR_THE_VENDOR = {
    r"(?s)^(does not match the pattern .*|holds (?:a formula|a date|the error) .*|was rejected by wrangle.*)"
    r"|[;:.] .*?( \((?:in|column) .*\))?$": r"\1\2",
    "^was rejected by wrangle": "was rejected",
    "^makes the expression in `where` fail|^cannot be computed": "cannot be processed",
    " that `where` reads": "",
    " in the column's format": " in the expected format",
    r"format\.decimal|the column's `crs`,": "the expected one",
    r"format\.widths": "the fixed-width layout",
}


def reason(fault: str) -> str:
    """Return SQL for a fault as a sentence, such as `'abc' is not a number`."""
    subject = f"""coalesce('''' || nullif({fault}.value, '') || '''', {fault}."column", 'the row')"""
    return f"{subject} || ' ' || {fault}.rule || coalesce({fault}.remark, '')"


def sole_fault() -> str:
    """Return SQL for `faults` in a file that lacks them. Earlier releases stored only the first fault's `reason`."""
    pattern, subject = sql.literal(QUOTING_REASON), """coalesce("column", 'the row')"""
    value = f"nullif(regexp_extract(reason, {pattern}, 1), '')"
    rule = f"if({value} IS NULL, substr(reason, length({subject}) + 2), regexp_extract(reason, {pattern}, 2))"
    return f"""CAST([row("column", {value}, {rule}, NULL)] AS {FAULTS_TYPE})"""


def without_advice(rule: str) -> str:
    """Return SQL for what a rule says is wrong, in words for the file's sender, who does not know the config."""
    for pattern, replacement in FOR_THE_VENDOR.items():
        rule = f"regexp_replace({rule}, {sql.literal(pattern)}, {sql.literal(replacement)})"
    return rule
