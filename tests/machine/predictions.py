"""Asks `plan`, `preview`, the console and `purge` what a command will do, and compares that with what it then does.

What it did is worked out here, from the warehouse and the ledger before and after. That shares no code with Tallybook.
"""

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

import tallybook
from machine.actions import Command
from machine.invariants import Broken, require_same_rows
from machine.sandbox import Reading, Tables, plain
from support.changes import read_changes
from support.model import COLUMNS, COUNTS
from tallybook.errors import UsageError, some
from tallybook.project import Project
from tallybook.service.erasing import describe_purge
from tallybook.service.read.cell_diff import PAGE_ROWS
from tallybook.service.read.changes import Selection
from tallybook.service.whatif.preview import preview
from tallybook.service.whatif.review import NEW_CONFIG, DeliveryReview

TROUBLES = ("held", "failed", "doubted")


@dataclass(frozen=True)
class Event:
    """A command that has been given, with the stores before and after it."""

    command: Command
    exit_code: int
    output: str
    was: dict[int, str]  # each delivery's status before, or "doubted"
    before: Tables
    after: Reading | None  # None if the command was refused because its project is not the writer

    @property
    def own_exit_code(self):
        """The exit code that the command would have without its outputs, of which nobody foretells a failure."""
        return self.command.own_codes[0] if self.command.duties else self.exit_code

    def changed(self, apart_from=None):
        """Return the entries that are new, or have another status or doubt."""
        others = (entry for entry in self.after.entries if entry.delivery_sqn != apart_from)
        return [entry for entry in others if entry.condition != self.was.get(entry.delivery_sqn)]


def foretell(command, sandbox, source):
    """Ask all that can foretell a command. Return, for each answer, a function that checks it against the `Event`."""
    if not (askers := _askers(command)):
        return []
    project, stored = Project(sandbox.root / command.project, command.env), sandbox.fingerprint()
    checks = [ask(project, source, command) for ask in askers]
    if written := sorted({name for name, _ in stored.items() ^ sandbox.fingerprint().items()}):
        raise Broken(f"foretelling `{command.verb}` writes to a store", "\n".join(written))
    return checks


def _askers(command):
    match command.arguments:
        case "accept" | "retract", *rest:
            return [_review] if "--sqn" in rest else []  # the console decides on one file at a time
        case _ if not (command.model or command.as_writer):
            return []
        case "run", _:
            return [_plan, _preview] if len(command.arrived) == 1 else [_plan]
        case "rebuild", _, "--confirm":
            return [_plan]
        case "purge", *_:
            return [_purge]
    return []


def _require_same(kind, foretold, happened):
    if foretold != happened:
        raise Broken(kind, f"foretold: {foretold}\nhappened: {happened}")


def _plan(project, source, command):
    result = tallybook.open(project.root, env=command.env).plan(source)
    return partial(_check_plan_as_writer if command.as_writer else _check_plan, result)


def _check_plan(result, event):
    """A plan that says that the run will refuse a new config goes on to say what `rebuild --confirm` will do."""
    [plan] = result.sources
    if event.command.verb == "run":
        if result.exit_code != event.own_exit_code:
            _require_same("`plan` foretells another exit code", result.exit_code, event.exit_code)
        _require_same("`plan` is wrong about a refusal", plan.is_refused, "so nothing was changed:" in event.output)
        if plan.is_refused:
            return
    elif not plan.rebuild:
        return
    changed = event.changed()
    listed = [entry for entry in event.after.entries if entry in changed or entry.condition in TROUBLES]
    # A plan also lists the loaded files whose only change is that more of their rows are rejected.
    unlisted = {entry.name for entry in event.after.entries if entry.status == "loaded" and entry not in listed}
    foretold = [d for d in plan.deliveries if not (d.newly_rejected and d.status == "loaded" and d.name in unlisted)]
    require_same_rows(
        "`plan` foretells other statuses",
        [(d.name, d.was, d.status, d.is_doubted, d.reason) for d in foretold],
        [(e.name, _status(event.was.get(e.delivery_sqn)), e.status, e.is_doubted, e.reason) for e in listed],
    )
    before, after = event.before, event.after.tables
    key = after.key if after.key == (before.key or after.key) else ()
    for view, diff, pairing in (
        ("current", plan.current, key),
        ("versions", plan.versions, key and (*key, "valid_from", "delivery_sqn")),
    ):
        counts = Counter(change for change, *_ in _differences(getattr(before, view), getattr(after, view), pairing))
        _require_same(
            f"`plan` foretells other counts of NAME_{view}",
            (diff.gained, diff.lost, diff.changed) if diff else (0, 0, 0),
            (counts["inserted"], counts["deleted"], counts["updated"]),
        )


def _check_plan_as_writer(result, event):
    [plan], model = result.sources, event.command.as_writer
    conditions = {e: "doubted" if e in model.doubted() else model.status(e) for e in model.entries}
    require_same_rows(
        "`plan` does not speak for the writer",
        [(d.name, "doubted" if d.is_doubted else d.status) for d in plan.deliveries],
        [(e.name, now) for e, now in conditions.items() if now != event.was.get(e.sqn) or now in TROUBLES],
    )


def _status(condition):
    return "loaded" if condition == "doubted" else condition


def _differences(old, new, key):
    """Return triples of a kind of change, the old row and the new. Rows are paired by `key`, or else by all values."""

    def paired(rows):
        seen, found = Counter(), {}
        for row in rows:
            values = tuple(row[name] for name in key or row)
            seen[values] += 1
            found[values, seen[values]] = row
        return found

    old, new = paired(old), paired(new)
    changes = ((old.get(values), new.get(values)) for values in old | new)
    return [("updated" if a and b else "deleted" if a else "inserted", a, b) for a, b in changes if a != b]


def _preview(project, source, command):
    """A file in a plain folder is given by its path, and any other by its name at the origin."""
    path = project.root / "inbox" / (name := command.arrived[0])
    with project.open_stores() as stores:
        try:
            found = preview(project, stores, project.source(source), str(path) if path.exists() else name)
        except UsageError as error:
            return partial(_check_no_preview, str(error))
        rows = stores.engine.rows(f"FROM {found.changed_rows}") if found.changed_rows else []
    return partial(_check_preview, found, list(map(plain, rows)))


def _check_no_preview(error, event):
    _require_same("`preview` refuses a file", "purged" if "was purged" in error else error, _arrival(event).status)


def _check_preview(found, rows, event):
    entry = _arrival(event)
    _require_same("`preview` foretells another status", (found.status, found.reason), (entry.status, entry.reason))
    # A preview of a held file says what `accept` would do, and only loading shows which deletes count as filtered.
    known = (*COUNTS, "erased", *(["filtered"] if entry.status == "loaded" else []))
    counts = {name: count for name in known if (count := getattr(entry, name)) is not None}
    _require_same("`preview` foretells other counts", {name: found.counts.get(name) for name in counts}, counts)
    if entry.status == "loaded":
        written = [(change, *values) for _, change, sqn, *values in event.after.history if sqn == entry.delivery_sqn]
        require_same_rows("`preview` foretells other rows", rows, written)
    notes, names = [], {}
    model = event.command.model
    for other in sorted(event.changed(entry.delivery_sqn), key=lambda e: model.config.turn(_of(model, e))):
        if other.replaced_by == entry.delivery_sqn:
            notes.append(f"It would replace delivery {other.delivery_sqn}, {other.name}.")
        else:
            names.setdefault(other.condition, []).append(other.name)
    notes += [f"In the same run, {some(names)} would be {condition}." for condition, names in names.items()]
    foretold = [note for note in found.notes if note.startswith(("It would replace", "In the same run"))]
    require_same_rows("`preview` is wrong about other deliveries", foretold, notes)


def _arrival(event):
    return max(event.after.entries, key=lambda entry: entry.delivery_sqn)


def _of(model, entry):
    return model.entries[entry.delivery_sqn - 1]


def _review(project, source, command):
    with project.open_stores() as stores:
        review = DeliveryReview(project, stores, source, command.sqn)
        effect = review.effect(command.verb, Selection())
        return partial(_check_effect, replace(effect, diff=effect.diff and read_changes(effect.diff)), review.notes)


def _check_effect(effect, notes, event):
    """The console offers no decision that would fail or change nothing."""
    command = event.command
    is_done = event.was.get(command.sqn) in (("loaded",) if command.verb == "accept" else ("retracted", "purged"))
    is_idle = bool(event.own_exit_code) or is_done
    _require_same("the console is wrong about a refusal", bool(effect.refusal), is_idle)
    if is_idle:
        return
    _require_same("the console is wrong about a new config", NEW_CONFIG in notes, bool(command.reconfigured))
    before, after = event.before.current, event.after.tables
    if history := command.reconfigured:  # no warehouse ever has the new config without the decision
        before = [Tables.row(COLUMNS, row.values()) for row in history.live().values()]
    changes, diff = _differences(before, after.current, after.key), effect.diff
    _require_same("the console foretells other counts", +Counter(diff.counts), Counter(kind for kind, *_ in changes))
    shown = Counter(_shown(row) for row in diff.rows)
    happened = Counter((kind, *(row and tuple(row.values()) for row in rows)) for kind, *rows in changes)
    if shown - happened or shown.total() != min(len(changes), PAGE_ROWS):
        raise Broken("the console shows other rows", f"shown: {shown - happened}\nnot shown: {happened - shown}")
    changed = event.changed(command.sqn)
    loaded = [e for e in changed if e.status == "loaded" and _status(event.was.get(e.delivery_sqn)) != "loaded"]
    others = {
        "entering": [entry for entry in loaded if event.was.get(entry.delivery_sqn) == "replaced"],
        "released": [entry for entry in loaded if event.was.get(entry.delivery_sqn) != "replaced"],
        "leaving": [entry for entry in changed if entry.status == "replaced"],
    }
    foretold = {name: getattr(effect, name) for name in others} | effect.troubled
    others |= {trouble: [entry for entry in changed if entry.condition == trouble] for trouble in TROUBLES}
    require_same_rows(
        "the console is wrong about other deliveries",
        [(name, delivery.sqn) for name, deliveries in foretold.items() for delivery in deliveries],
        [(name, entry.delivery_sqn) for name, entries in others.items() for entry in entries],
    )


def _shown(row):
    """Return a row of the console's page as its kind of change, the old values and the new."""
    return row.kind, *(side and tuple(side[name] for name in COLUMNS) for side in (row.old, row.new))


def _purge(project, source, command):
    notes = describe_purge(project, project.source(source), command.arguments[2], command.sqn).notes
    return partial(_check_purge, "\n".join(notes))


def _check_purge(said, event):
    changed = [(str(entry.delivery_sqn), entry.condition) for entry in event.changed(event.command.sqn)]
    foretold = re.findall(r"\(delivery (\d+)\) would be (\w+)", said)
    require_same_rows("`purge` is wrong about other deliveries", foretold, changed)
