"""What must hold of each output after each command. outputs.py has worked out the command's duties to them."""

from machine.invariants import Broken, require_no_destroyed_value, require_same_rows
from machine.sandbox import plain
from support.model import COLUMNS

VERSION_COLUMNS = ("valid_from", "valid_to", "is_current", "change_indicator", "delivery_sqn", *COLUMNS)


def watch_outputs(command, sandbox):
    """Call it before a command. Return a function that checks the outputs, given the `Evidence` afterwards."""
    watched = [(duty, folder := sandbox.output(duty), folder.files()) for duty in command.duties]

    def check(seen):
        for duty, folder, files_before in watched:
            _check(seen, duty, folder, files_before)

    return check


def _check(seen, duty, folder, files_before):
    command, files, table = seen.command, folder.files(), f"{seen.source}_versions"
    written = "\n".join(sorted({name for name, _ in files.items() ^ files_before.items()}))
    if written and not duty.may_write:
        raise Broken(f"`{command.verb}` writes to the output {duty.name}, which it has to leave alone", written)
    if written and duty.was_in_step and command.verb == "run" and seen.changes_no_fact:
        raise Broken(f"a run with nothing new writes to the output {duty.name}", written)
    if duty.was_in_step and _needs_only_changes(seen) and f"{duty.name}: {table} was written whole" in seen.output:
        raise Broken(f"the output {duty.name} is sent a whole table in place of the changes", seen.output)
    if duty.must_equal:
        expected = command.model.history().versions()
        require_same_rows(f"the output {duty.name} differs", _versions(folder, table), expected)
    if command.verb == "verify" and duty.fails is None and not seen.exit_code:
        expected = seen.model.history().versions()
        require_same_rows(f"`verify` misses that {duty.name} differs", _versions(folder, table), expected)
    if duty.must_be_clean and not seen.model.doubtful():
        require_no_destroyed_value(f"a destroyed value is still in {duty.name}", seen.model, folder.contents())
    if duty.must_equal and command.verb == "rename" and folder.rows(f"{command.arguments[1]}_versions") is not None:
        raise Broken(f"`rename` leaves the old table in the output {duty.name}", seen.output)


def _versions(folder, table):
    rows = folder.rows(table) or []
    if rows and set(rows[0]) != set(VERSION_COLUMNS):
        raise Broken("an output has other columns", str(list(rows[0])))
    return [plain(row[name] for name in VERSION_COLUMNS) for row in rows]


def _needs_only_changes(seen):
    """Whether the table was there before, and the history has neither been made again nor lost destroyed rows."""
    if seen.command.model is not seen.model or not seen.moments or seen.command.verb in ("purge", "rename"):
        return False
    token = f"{seen.source}/destroyed"
    return (seen.reading.reload, seen.lake.get(token)) == (seen.moments[-1].reading.reload, seen.lake_before.get(token))
