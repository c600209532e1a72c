"""The scenarios, in the order in which they run. `twelve` comes first, since later ones reuse its loads."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from benchmarks import (
    console,
    coverage,
    holds,
    latency,
    long_series,
    many_sources,
    origins,
    outputs,
    races,
    reads,
    shaping,
    sizes,
    small_files,
    wide,
)
from benchmarks.bench import Bench, Plan, Result
from benchmarks.data import Rewritten, Snapshots
from benchmarks.tools import PEERS, RIVALS


@dataclass(frozen=True)
class Scenario:
    run: Callable[[Bench, Plan], Result]
    plan: Callable[[Bench], Plan] = lambda bench: {}
    peers: tuple[str, ...] = ()
    by_default: bool = True
    libraries: tuple[str, ...] = ()  # in Tallybook's own environment; their versions are stored with the results


_of_outputs = partial(Scenario, by_default=False, libraries=("deltalake", "pyiceberg", "dlt", "pyarrow"))
OUTPUT_SCENARIOS = {  # these have tables of their own
    "outputs": _of_outputs(outputs.daily, lambda bench: {Snapshots(bench.rows): 12}),
    "outputs-memory": _of_outputs(outputs.memory, lambda bench: {Snapshots(bench.rows * 10): 2}),
}
_of_origins = partial(Scenario, by_default=False)
ORIGIN_SCENARIOS = {  # and so have these
    "azure": _of_origins(partial(origins.listing, "Azurite")),
    "ftps": _of_origins(partial(origins.listing, "vsftpd")),
    "mail": _of_origins(partial(origins.listing, "Dovecot")),
    "table": _of_origins(
        origins.table,
        lambda bench: {Snapshots(bench.rows): 1, Snapshots(bench.rows * 10): 1},
        libraries=("SQLAlchemy", "psycopg", "dlt", "pyarrow"),
    ),
    "pgp": _of_origins(partial(origins.decrypting, "zlib"), lambda bench: {Snapshots(bench.rows * 10): 1}),
    "pgp-uncompressed": _of_origins(partial(origins.decrypting, "none"), lambda bench: {Snapshots(bench.rows * 10): 1}),
}
SCENARIOS = {
    "twelve": Scenario(races.twelve, lambda bench: {Snapshots(bench.rows): 12}, PEERS),
    "first": Scenario(races.first, lambda bench: {Snapshots(bench.rows): 1}, RIVALS),
    "versions": Scenario(reads.versions, reads.versions_plan),
    "rewritten": Scenario(partial(races.rewritten, "DuckDB"), lambda bench: {Rewritten(bench.rows): 3}, RIVALS),
    "rewritten-postgres": Scenario(
        partial(races.rewritten, "Postgres"), lambda bench: {Rewritten(bench.rows): 3}, RIVALS, by_default=False
    ),
    "growth": Scenario(sizes.growth, sizes.growth_plan),
    "shapes": Scenario(sizes.shapes, sizes.shapes_plan),
    "wide": Scenario(wide.wide),
    "year": Scenario(long_series.year, long_series.year_plan),
    "late": Scenario(long_series.late, long_series.year_plan),
    "erase": Scenario(long_series.erase, long_series.year_plan, by_default=False),
    "delta": Scenario(sizes.delta, sizes.delta_plan),
    "regions": Scenario(coverage.regions),
    "timed": Scenario(coverage.timed),
    "unpivot": Scenario(shaping.unpivot),
    "sp500": Scenario(small_files.sp500, peers=("dlt",)),
    "small": Scenario(small_files.small, small_files.small_plan),
    "holds": Scenario(holds.holds, holds.plan, by_default=False),
    "sources": Scenario(many_sources.sources),
    "dropped": Scenario(latency.dropped),
    "console": Scenario(console.console),
    **OUTPUT_SCENARIOS,
    **ORIGIN_SCENARIOS,
}
