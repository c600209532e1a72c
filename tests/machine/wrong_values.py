"""The model's holds for cells that are well formed and wrong, written from docs/quality.md."""

import unicodedata

from support.model import COLUMNS

MANY = 11
FACTORS = [-1, *(10**power for power in range(1, 10))]


def found(model, entry, earlier, rival):
    """Return the names of the holds that apply to an entry, which comes after `earlier` and corrects `rival`."""
    config, own = model.config, _keys(model, entry)
    live, after = model.history(earlier).live(), model.history([*earlier, entry]).live()
    holds, gone = _of_cells(config, entry, live, after, own), live.keys() - after.keys()
    if rival:
        gone |= _keys(model, rival) - {row.key for row in model.table(entry).kept}
        again = _of_cells(config, entry, model.history([*earlier, rival]).live(), after, own & _keys(model, rival))
        overruled = rival.overruled & {"rescaled", "one_value"}  # the correction may side with either
        holds = (holds & again) | {(rule, column) for rule, column in holds | again if rule not in overruled}
    if "item" in config.key:
        pairs = [(old, new) for shop, old in gone for other, new in after.keys() - live.keys() if shop == other]
        holds |= {("reencoded", "item") for old, new in pairs if _is_reencoded(old, new)}
        holds |= {("respelled", "item")} if _is_respelled(pairs) else set()
    return frozenset(rule for rule, column in holds if not {rule, f"{column}: {rule}"} & set(config.allow))


def _keys(model, entry):
    return {row.key for row in model.table(entry).kept if row.values}


def _of_cells(config, entry, before, after, keys):
    """Return pairs of a hold and a column, for a change of the live rows by an entry that has these keys."""
    holds, shared = set(), keys & before.keys() & after.keys()
    for column in (name for name in COLUMNS if config.tracks(name) and name not in config.key):
        pairs = [(before[key][column], after[key][column]) for key in shared]
        applies = {
            "rescaled": _is_rescaled(pairs),
            "one_value": config.kind(entry) == "snapshot" and column != "at" and _becomes_one_value(pairs),
            "reencoded": any(_is_reencoded(*pair) for pair in pairs),
        }
        holds |= {(rule, column) for rule in applies if applies[rule]}
    return holds


def _is_rescaled(pairs):
    numbers = [(old, new) for old, new in pairs if isinstance(old, int) and old]
    multiplied = [[old for old, new in numbers if new == old * factor] for factor in FACTORS]
    divided = [[old for old, new in numbers if new in _quotients(old, factor)] for factor in FACTORS[1:]]
    return any(
        len(olds) >= MANY and len(olds) * 2 > len(numbers) and len(olds) * 10 >= len(pairs) and len(set(olds)) > 1
        for olds in multiplied + divided
    )


def _quotients(number, divisor):
    """Return the exact quotient. It may also be cut off or rounded, if that leaves two digits."""
    exact = number / divisor
    return [exact, *(near for near in (int(exact), int(exact + (0.5 if exact > 0 else -0.5))) if abs(near) >= 10)]


def _becomes_one_value(pairs):
    changed = ([old for old, new in pairs if old != new == value] for value in {new for _, new in pairs} - {None})
    return len({old for old, _ in pairs} - {None}) >= MANY and any(
        len(olds) >= MANY and len(olds) * 10 >= len(pairs) * 9 and len(set(olds) - {None}) > 1 for olds in changed
    )


def misread(text):
    return text.encode().decode("cp1252", "replace")


def _is_reencoded(old, new):
    return isinstance(old, str) and old != new == misread(old)


def _is_respelled(pairs):
    def visible(text):
        return "".join(char for char in unicodedata.normalize("NFC", text) if unicodedata.category(char) != "Cf")

    alike = {old for old, new in pairs if visible(old) == visible(new)}
    loosely = [old for old, new in pairs if visible(old).lower().lstrip("0") == visible(new).lower().lstrip("0")]
    return bool(alike) or len(loosely) >= MANY
