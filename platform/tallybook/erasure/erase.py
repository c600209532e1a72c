"""Records an erasure and carries it out, counts what one would take out, or lifts one."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from tallybook.erasure import steps
from tallybook.erasure.environments import independents
from tallybook.erasure.eraser import Eraser
from tallybook.erasure.open_source import OpenSource
from tallybook.erasure.scrub import OLD_VERSIONS, Scrub, out_of_reach
from tallybook.errors import StoreError, TallybookError, UsageError, plain_system_errors, plural, recording_errors
from tallybook.model.erasure import Erasure, Erasures
from tallybook.model.manifest import Redaction
from tallybook.model.unerased import unerased


@dataclass
class ErasureResult:
    """What an erasure took out or, if it was not confirmed, would take out."""

    number: int | None = None  # that of its audit record; None if nothing was changed
    rows: list[tuple[str, int]] = field(default_factory=list)  # each delivery that has such rows, and how many
    left: list[str] = field(default_factory=list)  # what in Tallybook's own stores may still hold them
    out_of_reach: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.left


def carry_out(run: OpenSource, erasure: Erasure) -> ErasureResult:
    """Record an erasure in the lake, and take its rows out of every store."""
    log, result = run.log, ErasureResult(erasure.number, out_of_reach=out_of_reach(run.stores))
    destruction = log.lake.read_destruction()
    log.erasures.records.append(erasure)
    log.save_erasures()
    left = steps.finish(run, has_new_record=True)
    with recording_errors(left.errors):
        # If no stored file had the rows, a fetch that was killed may still have left them in an old version or upload.
        if destruction == log.lake.read_destruction() and not Scrub(run.stores, log.source.name).is_due(OLD_VERSIONS):
            result.left += log.lake.remove_old_versions()
    for manifest in log.timeline.manifests:
        if manifest.redaction and (rows := manifest.redaction.rows.get(erasure.number)):
            result.rows.append((manifest.name, rows))
        result.left += (found.says for found in unerased(log.source.name, manifest, run.project.settings.env))
    result.left += [*left, *run.clean_outputs()]
    _search_independents(run, erasure, result)
    return result


def count(run: OpenSource, erasure: Erasure) -> ErasureResult:
    """Return what an erasure would take out and leave, and change nothing."""
    stored = run.log.erasures
    # Keeping doubtful lines changes no file, so the person is shown the lines that would be kept.
    erasure.settlement = None if erasure.settlement == "keep" else erasure.settlement
    result = _search(run, Erasures(secret=stored.secret, records=[*stored.records, erasure]))
    result.out_of_reach = out_of_reach(run.stores)
    _search_independents(run, erasure, result)
    return result


def lift(run: OpenSource, number: int, by: str) -> None:
    """Let the rows of an erasure through in later files. Those that raw files had to keep come back too."""
    erasure = next((found for found in run.log.erasures.in_force if found.number == number), None)
    if erasure is None:
        raise UsageError(f"No erasure {number} is in force. `tallybook erasures {run.log.source.name}` lists them.")
    if erasure.base_secret:
        raise UsageError(f"Erasure {number} was made in another environment, so it can be lifted only there.")
    erasure.hashes, erasure.lifted_by, erasure.lifted_at = [], by, datetime.now(UTC)
    run.log.save_erasures()
    if errors := steps.finish(run, has_new_record=True).errors:
        raise errors[0]


def _search(run: OpenSource, erasures: Erasures) -> ErasureResult:
    """Return what these erasures would take out of the raw files, and what they would leave."""
    eraser, result = Eraser(run.log, run.stores.engine, erasures), ErasureResult()
    for delivery in (d for d in run.log.timeline.by_sqn.values() if not d.manifest.is_purged):
        run.progress(f"searching {delivery.name}")
        try:
            with run.log.lake.scope():
                found = eraser.search(delivery, run.log.raw_file(delivery))
        except StoreError as error:
            result.left.append(f"{delivery.name} could not be searched, so it may hold the rows. {error}")
            continue
        if found.file:
            found.file.unlink()
            result.rows.append((delivery.name, found.rows))
        redaction = Redaction(checksum="", rows={}, withheld=found.withheld, is_staged=False)
        after = delivery.manifest.model_copy(update={"redaction": redaction})
        eraser.note(after, found)
        result.left += (left.says for left in unerased(run.log.source.name, after, run.project.settings.env))
    return result


def _search_independents(ours: OpenSource, erasure: Erasure, result: ErasureResult) -> None:
    """Add to a result the environments that have such rows, and from which only a command of their own may erase."""
    for environment in independents(ours.project) if erasure.hashes else ():
        env, only_this = environment.settings.env, erasure.model_copy(update={"settlement": "keep"})
        try:
            with plain_system_errors():
                if ours.log.source.name not in environment.store().folders():
                    continue
            with ours.in_environment(environment, writing=False) as run:
                only_this.settles_through = len(run.log.timeline.by_sqn)  # its doubtful lines are for that command
                found = _search(run, Erasures(secret=ours.log.erasures.secret, records=[only_this]))
        except TallybookError:
            result.out_of_reach.append(f"the environment {env}, where you have to erase with `--env {env}`")
            continue
        if rows := sum(rows for _, rows in found.rows):
            result.left.append(f"The environment {env} has {plural(rows, 'such row')}. Erase again with `--env {env}`.")
