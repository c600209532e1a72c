"""The model's reasons why a delivery waits, fails or is held. Each function takes the `Model` of decisions.py."""

from collections import Counter

from machine import wrong_values
from support.model import is_too_many


def clashes_with_import(model, entry):
    if entry.is_import:
        return any(other.day <= entry.day for other in model.loaded() if not other.is_import)
    return any(entry.day <= other.day for other in model.loaded() if other.is_import)


def waits(model, entry):
    turn = model.config.turn
    return model.config.kind(entry) == "delta" and any(
        not any(turn(gap) < turn(e) < turn(entry) and _covers(model, e, gap) for e in model.loaded())
        for gap in model.stuck()
        if turn(gap) < turn(entry) and not model.occupant(gap)
    )


def _covers(model, snapshot, gap):
    config = model.config
    if config.kind(snapshot) != "snapshot":
        return snapshot.is_import
    if not config.scope_is_in_rows:
        return config.named_zone(snapshot) == config.named_zone(gap)
    values = config.scope == "columns" and model.shown_scope(gap)  # a window ends no wait
    return bool(values) and values <= model.shown_scope(snapshot)


def is_held(model, entry):
    config, table, rival = model.config, model.table(entry), model.occupant(entry)
    if entry.is_import:
        return bool(rival)
    if table is None or table.truncates or table.all_rejected or is_too_many(len(table.rejected), table.rows, 5):
        return True
    if rival and (rival.name != entry.name or _is_stunted(config, table, model.table(rival), entry)):
        return True
    others = [e for e in model.loaded() if e is not rival]
    if config.load == "append":
        return any(_repeats(config, table, model.table(other)) for other in others if other.day == entry.day)
    if config.kind(entry) == "delta":
        return False
    earlier = [other for other in others if config.turn(other) < config.turn(entry)]
    if model.overlapped(entry):
        return True
    return deletes_too_much(model, entry, others) or _reaches_back(model, entry, earlier)


def for_wrong_values(model, entry):
    """Return the names of the holds in wrong_values.py that apply to an entry for which `is_held` is false."""
    if model.config.kind(entry) in ("import", "append"):
        return frozenset()
    rival, turn = model.occupant(entry), model.config.turn
    earlier = [other for other in model.loaded() if other is not rival and turn(other) < turn(entry)]
    return wrong_values.found(model, entry, earlier, rival)


def deletes_too_much(model, entry, others):
    """Count the deletes beside all other loaded files, since a later one's row times may have ended a key already."""
    earlier = [other for other in others if model.config.turn(other) < model.config.turn(entry)]
    table, live = model.table(entry), model.history(earlier).live()
    deleted = model.history([*earlier, entry, *(other for other in others if other not in earlier)]).deleted_by(entry)
    looks_damaged = not table.rows or table.garbled_key
    return (deleted and looks_damaged) or is_too_many(len(deleted), sum(map(table.covers, live.values())), 20)


def _reaches_back(model, entry, earlier):
    """Return whether a window deletes keys from before the start of the window before it."""
    scopes = [model.table(e).scope for e in earlier if model.config.kind(e) == "snapshot"]
    if model.config.scope != "window" or not (scopes and scopes[-1].values):
        return False
    live, deleted = model.history(earlier).live(), model.history([*earlier, entry]).deleted_by(entry)
    return any(live[key][model.config.scope_column] < min(scopes[-1].values) for key in deleted)


def _is_stunted(config, table, corrected, entry):
    had = len(corrected.kept)
    if config.load == "append":
        return had and (not table.rows or is_too_many(had - len(table.kept), had, 20))
    has = {row.key for row in table.kept}
    has |= table.rejected_keys if config.kind(entry) == "snapshot" else set()
    lacking = sum(row.key not in has for row in corrected.kept)
    return had and (lacking == had or is_too_many(lacking, had, 20))


def _repeats(config, table, other):
    new, old = (Counter(tuple(config.tracked(row.values)) for row in t.kept) for t in (table, other))
    again = (new & old).total()
    return (again * 2 > old.total() and (again > 1 or new.total() == 1)) or is_too_many(again, new.total(), 50)
