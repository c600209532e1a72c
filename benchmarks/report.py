"""The stored results as Markdown tables, between the markers of a page."""

import re
from collections.abc import Iterable, Mapping, Sequence
from statistics import mean, median
from typing import Any

from benchmarks.bench import Comparison
from benchmarks.processes import SETTINGS, Sample
from benchmarks.scenarios import FIRST, LATER, SCENARIOS, seconds

Record = dict[str, Any]
Records = Mapping[str, Record]
HEADLINE = {"duckdb": "DuckDB", "postgres": "Postgres"}
LABELS = {"pandas": "pandas by hand, no checks", "floor": "parse or COPY, no history"}
MARKED = re.compile(r"(<!-- bench: (\w+) -->\n).*?(<!-- /bench -->)", re.DOTALL)


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _table(header: str, rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([f"| {header} |", "|---" * (header.count("|") + 1) + "|", *lines]) if lines else "Not run."


def _peak(samples: list[Sample]) -> str:
    return f"{max(sample['peak_mb'] for sample in samples):,.0f} MB"


def judged(c: Comparison) -> list[str]:
    """The ratio, the target and the verdict."""
    verdict = "**missed**" if c.value > c.limit * c.reference else "met" if c.is_complete else "undecided"
    if c.limit < 1:
        return [f"{c.reference / c.value:.2f} times as fast", f"at least {1 / c.limit:g}", verdict]
    return [f"{c.value / c.reference:.2f} times as much", f"at most {c.limit:g}", verdict]


def targets(records: Records) -> str:
    rows = []
    for name, scenario in SCENARIOS.items():
        record = records.get(name, {"comparisons": [], "problems": ["not run"] if scenario.by_default else []})
        for c in (Comparison(**stored) for stored in record["comparisons"]):
            ours, theirs = f"{figure(c.value)} {c.unit}", f"{c.against}: {figure(c.reference)} {c.unit}"
            rows.append([f"`{name}`", c.work, ours, theirs, *judged(c)])
        rows += [[f"`{name}`", "", "", "", "", "", problem] for problem in record["problems"]]
    return _table("scenario | work | Tallybook | against | ratio | target | result", rows)


def _samples(records: Records, name: str) -> dict[str, list[Sample]]:
    return dict(records.get(name, {}).get("samples", {}))


def peers(records: Records) -> str:
    rows = (
        [warehouse, LABELS.get(tool, tool), *(f"{seconds(runs[days]):.2f} s" for days in (FIRST, LATER)), _peak(runs)]
        for name, warehouse in HEADLINE.items()
        for tool, runs in _samples(records, name).items()
    )
    return _table("warehouse | tool | first delivery | median of deliveries 2 to 4 | peak memory", rows)


def twelve(records: Records) -> str:
    rows = []
    for warehouse, runs in _samples(records, "twelve").items():
        times = [run["seconds"] for run in runs[LATER]]
        slowest = f"{max(times):.2f} s (delivery {times.index(max(times)) + 2})"
        rows.append([warehouse, f"{mean(times):.2f} s", f"{median(times):.2f} s", slowest, _peak(runs)])
    return _table("warehouse | mean of deliveries 2 to 12 | median | slowest | peak memory", rows)


def lake(records: Records) -> str:
    runs = _samples(records, "twelve").get("DuckDB", [])
    parts = ("raw_mb", "staged_mb")
    rows = [[str(number), *(f"{run[part]:.1f} MB" for part in parts)] for number, run in enumerate(runs, 1)]
    rows += [["mean", *(f"{mean(run[part] for run in runs):.1f} MB" for part in parts)]] if runs else []
    return _table("delivery | raw | staged", rows)


def memory(records: Records) -> str:
    rows = (
        [f"`{name}`", ", ".join(f"{label}: {_peak(runs)}" for label, runs in samples.items())]
        for name in SCENARIOS
        if name not in (*HEADLINE, "first", "twelve", "dropped") and (samples := _samples(records, name))
    )
    return _table("scenario | peak memory", rows)


def machine(records: Records) -> str:
    runs: dict[tuple[str, str], list[str]] = {}
    for name, record in records.items():
        runs.setdefault((record["date"], record["machine"]), []).append(f"`{name}`")
    pins = {peer: pinned for record in records.values() for peer, pinned in record["pins"].items()}
    rows = [[", ".join(names), f"{date}: {hardware}"] for (date, hardware), names in runs.items()]
    rows += [[peer, ", ".join(f"`{pin}`" for pin in pinned)] for peer, pinned in pins.items()]
    rows += [["Postgres", ", ".join(f"`{name}={value}`" for name, value in SETTINGS.items())]] if rows else []
    return _table("what | ran with", rows)


SECTIONS = {section.__name__: section for section in (targets, peers, twelve, lake, memory, machine)}
EMPTY_PAGE = "\n".join(f"<!-- bench: {name} -->\n<!-- /bench -->\n" for name in SECTIONS)


def filled(page: str, records: Records) -> str:
    return MARKED.sub(lambda found: f"{found[1]}\n{SECTIONS[found[2]](records)}\n\n{found[3]}", page)
