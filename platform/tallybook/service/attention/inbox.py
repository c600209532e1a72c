"""Gathers the concerns of a whole project, for the console's inbox and the report."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from tallybook.adapters.lake.layout import check_format
from tallybook.adapters.ledger import tables
from tallybook.adapters.ledger.entry import Entry
from tallybook.config.cache import SourceCache
from tallybook.config.source import Source
from tallybook.errors import ConfigError, LockTimeoutError, StoreError, TallybookError, plain_system_errors
from tallybook.model.manifest import LEFT_OUT
from tallybook.project import Project
from tallybook.project.orphans import orphans
from tallybook.service.attention import outbox
from tallybook.service.attention.concern import MOST_MARKS, Concern, Standing, grouped
from tallybook.service.attention.edits import Adviser, ConfigEdit, KnownEdits
from tallybook.service.attention.faults import DOCTOR, Fault, config_mistake, present_faults
from tallybook.service.attention.hold_runs import HoldRuns
from tallybook.service.attention.sources import not_loading, problems, remarks, undecided, under_earlier_config

MOST_LISTED = 10  # for each source and state; one more line counts the other deliveries


@dataclass
class Attention:
    sources: list[Standing] = field(default_factory=list)
    marts: list[Standing] = field(default_factory=list)  # each is named marts.NAME
    outputs: list[Concern] = field(default_factory=list)
    unchecked: list[Concern] = field(default_factory=list)  # the stores that could not be read

    @property
    def concerns(self) -> list[Concern]:
        """All concerns, the worst first."""
        found = self.unchecked + [c for standing in (*self.sources, *self.marts) for c in standing.concerns]
        return sorted(found + self.outputs, key=lambda concern: concern.rank)


@dataclass(frozen=True)
class _Remembered:
    """How a source stood under one config, to judge by its deliveries."""

    token: object  # it changes when the deliveries do
    source: Source | None
    standing: Standing
    expires: float  # the time at which one of its concerns next begins or ends


@dataclass
class SourceMemory:
    configs: SourceCache = field(default_factory=SourceCache)
    sources: dict[str, _Remembered] = field(default_factory=dict)
    edits: KnownEdits = field(default_factory=dict)

    def edits_for(self, project: Project, concerns: list[Concern]) -> list[list[ConfigEdit] | None]:
        """Return the edits that would resolve each concern, as `Adviser.edits` does."""
        adviser = Adviser(project, self.edits)
        return [adviser.edits(c, (last := self.sources.get(c.subject)) and last.token) for c in concerns]


def needs_attention(project: Project, memory: SourceMemory | None = None) -> Attention:
    """Look at every source, mart and output. A caller that asks often keeps a `memory`, to read only changes again."""
    attention, faults = Attention(), dict[str, Fault]()
    with noting_failure(attention.unchecked, "lake", "failed runs"):
        faults = present_faults(project)
    with noting_failure(attention.unchecked, "ledger", "sources"):
        attention.sources = _source_standings(project, faults, memory or SourceMemory())
    if project.mart_files:
        from tallybook.service.attention.marts import mart_standings

        with noting_failure(attention.unchecked, "warehouse", "marts"):
            attention.marts = mart_standings(project, faults)
    if project.settings.outputs:
        from tallybook.service.attention.outputs import output_concerns
        from tallybook.service.read.output_status import glance

        with noting_failure(attention.unchecked, "lake", "outputs"):
            attention.outputs = [concern for output in glance(project) for concern in output_concerns(output)]
    return attention


@contextmanager
def noting_failure(concerns: list[Concern], store: str, missing: str) -> Iterator[None]:
    """Add a concern, and go on, if the block cannot read a store. `missing` names what is then not shown."""
    try:
        with plain_system_errors():
            yield
    except LockTimeoutError:
        title = f"A load or another program is using it, so the {missing} are left out for now"
        concerns.append(Concern("busy", store, title))
    except TallybookError as error:
        title = f"It could not be read, so the {missing} are left out"
        concerns.append(Concern("unavailable", store, title, "", [DOCTOR], private=str(error)))


def _source_standings(project: Project, faults: dict[str, Fault], memory: SourceMemory) -> list[Standing]:
    standings, configs = [], memory.configs.read(project)
    with project.ledger() as ledger:
        if not ledger.exists() and check_format(project.store()):
            raise StoreError("There is a lake, but no ledger. `tallybook run` makes it again.")
        known, tokens = {row["name"]: row for row in ledger.read(tables.source)}, ledger.change_tokens()
        for name, config in configs.items():
            source, row = config if isinstance(config, Source) else None, known.get(name, {})
            token, last = (tokens.get(name), row), memory.sources.get(name)
            if last is None or last.token != token or last.source is not source or last.expires <= time.time():
                entries = ledger.entries(name) if name in tokens else []
                last = memory.sources[name] = _read(name, source, entries, row, token)
            concerns = [concern for concern in last.standing.concerns if outbox.is_due(project, concern)]
            if isinstance(config, ConfigError):
                concerns.append(config_mistake(name, config))
            elif config.enabled:
                concerns += not_loading(config, row, faults.get(name), is_empty=not last.standing.count)
            standings.append(replace(last.standing, concerns=concerns))
    with suppress(OSError):  # reading the faults has reported the lake
        for name, advice in orphans(project).items():
            standings.append(Standing(name, [Concern("no config", name, "It is no longer loaded", advice)]))
    return standings


def _read(name: str, source: Source | None, entries: list[Entry], row: dict[str, Any], token: object) -> _Remembered:
    entries, now = sorted(entries, key=lambda entry: entry.position), time.time()
    if source:
        concerns = [*problems(source, entries), *remarks(source, entries, row.get("fingerprint", ""))]
        if row.get("digest") not in (None, source.digest):
            concerns = list(map(under_earlier_config, concerns))
    else:
        concerns = list(undecided(name, entries, HoldRuns(None, entries)))
    standing = Standing(
        name,
        list(_condensed(name, [concern for concern in concerns if concern.has_begun])),
        description=source.description if source else None,
        is_enabled=source is None or source.enabled,
        count=len(entries),
        latest=next((entry.as_of for entry in reversed(entries) if entry.status == "loaded"), None),
        marks=[entry.status for entry in entries if entry.status not in LEFT_OUT][-MOST_MARKS:],
    )
    moments = (moment.timestamp() for concern in concerns for moment in (concern.begins, concern.ends) if moment)
    return _Remembered(token, source, standing, min((moment for moment in moments if moment > now), default=math.inf))


def _condensed(source: str, concerns: list[Concern]) -> Iterator[Concern]:
    """Yield one concern for the deliveries that have one cause, and only count them if there are many causes."""
    yield from (concern for concern in concerns if not concern.delivery)
    for state in dict.fromkeys(concern.state for concern in concerns):
        groups = grouped(concern for concern in concerns if concern.delivery and concern.state == state)
        for first, *others in groups[:MOST_LISTED]:
            yield replace(first, title=f"{first.title}, with {len(others):,} more like it") if others else first
        if rest := sum(map(len, groups[MOST_LISTED:])):
            remedy = "To see them", ["tallybook", "status", source]
            yield Concern(state, source, f"{rest:,} more {state}", "", [remedy])
