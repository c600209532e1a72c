"""The sentences with which a hold names the config entry that would let such a delivery load in future.

Each starts with a space, so that it can follow a reason, and is empty if no entry would help.
"""

import math

from tallybook.config.rules import limit_check_name
from tallybook.errors import plural, some
from tallybook.history.holds.candidate import NO_ADVICE, Advice, Candidate

MAX_FOOTER_LINES = 20


def higher_limit(entry: str, count: int, of: int) -> Advice:
    """Name the lowest whole percentage that lets this count pass."""
    percent = math.ceil(count * 100 / of)
    return Advice(f" If so many are usual, set `limits: {{{entry}: {percent}}}`.", [(("limits", entry), percent)])


def fewer_rejects(candidate: Candidate) -> Advice:
    """Name the footer or the limit, or `retired` for a required column that is blank. Other causes name their own."""
    source, staged, as_of = candidate.source, candidate.staged, candidate.delivery.as_of
    if staged.rejected < staged.rows:  # no limit lets all rows be rejected
        return found if (found := footer(candidate)).says else higher_limit("rejects", staged.rejected, staged.rows)
    for name in filter(source.can_retire, source.columns):
        blank = staged.breaches.get(limit_check_name(name, "required"))
        if as_of and blank and blank.rows == staged.rows:
            says = f" If the vendor no longer fills {name}, give it `retired: {as_of.date()}`."
            return Advice(says, [(("columns", name, "retired"), str(as_of.date()))])
    return NO_ADVICE


def footer(candidate: Candidate) -> Advice:
    """Name `format.footer` if the rejects are a text file's last lines, as a trailer or a total would be."""
    staged, tables, delivery = candidate.staged, candidate.tables, candidate.delivery
    if staged.ends_in_line_break is None or staged.cut_short or not staged.rejected:
        return NO_ADVICE
    last_good = f"(SELECT max(_tb_row) FROM {tables.scan(delivery)})"
    lines, first = candidate.engine.row(
        f'SELECT count(*), min(line) FROM {tables.scan(delivery, "rejects")} WHERE "row" > {last_good}'
    )
    explains_hold = lines == staged.rejected or (lines and first <= (staged.unreadable_key_line or 0))
    if not explains_hold or lines > MAX_FOOTER_LINES:
        return NO_ADVICE
    if staged.skipped_lines:  # some of those may be a part of the footer
        return Advice(
            " If the rejected lines at its end are a trailer, set `format.footer` to the number of footer lines."
        )
    says = f" If every file ends in a trailer of {plural(lines, 'line')}, set `format: {{footer: {lines}}}`."
    return Advice(says, [(("format", "footer"), lines)])


def blank_columns(candidate: Candidate, names: list[str]) -> Advice:
    """Name the entries for columns that the vendor has stopped filling, or fills only at times."""
    says = f" If that is usual, give {some(names)} `allow: emptied`"
    if (as_of := candidate.delivery.as_of) and all(map(candidate.source.can_retire, names)):
        says += f"; if it is for good, `retired: {as_of.date()}`"
    return Advice(f"{says}.", [(("columns", name, "allow"), "emptied") for name in names])


def other_dating(candidate: Candidate, doubt: str) -> str:
    """Name the other ways to date a delivery, if it is dated by its name. `doubt` says when they are needed."""
    if not candidate.delivery.dating.stated or candidate.source.as_of.column:
        return ""
    return f" If {doubt}, set `as_of: modified`, or give `as_of` a `format`."
