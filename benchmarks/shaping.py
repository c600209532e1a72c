"""A scenario for a wide table, whose unpivoted rows must not all be in memory at once."""

from pathlib import Path

from benchmarks.bench import Bench, Comparison, Result
from benchmarks.data import Counts, date_of
from benchmarks.tools import check, site

MONTHS = [f"{2000 + month // 12}-{month % 12 + 1:02}-01" for month in range(300)]
LIMIT_MB = 1500


def unpivot(bench: Bench, _: object) -> Result:
    rows = bench.scaled(30_000, 10)
    cells = rows * len(MONTHS)
    with site("Tallybook", "DuckDB", bench.cache) as place:
        place.configure(
            key=["id", "month"],
            unpivot={"match": r"^\d{4}-", "name": "month", "value": "price"},
            columns={"id": "integer", "region": "text", "month": "date", "price": "decimal(12,2)"},
        )
        file = Path(place.folder, "wide.csv")
        with file.open("w") as out:
            print("id", "region", *MONTHS, sep=",", file=out)
            for row in range(rows):
                prices = (f"{100_000 + row * 7 + month * 13}.25" for month in range(len(MONTHS)))
                print(f"{row},region {row},{','.join(prices)}", file=out)
        sample, _printed = place.run({date_of(0): file})
        history = (
            "SELECT id * 1000000 + year(month) * 100 + month(month) AS id, is_current FROM history.customers_versions"
        )
        check("history", place.counts(history), Counts(cells, cells, cells))
    work = f"unpivoting {rows:,} rows of {len(MONTHS)} months, peak memory"
    return Result([Comparison(work, sample["peak_mb"], "the limit", LIMIT_MB, 1, "MB")], {"wide file": [sample]})
