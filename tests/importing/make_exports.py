"""Makes the files in exports/ by feeding small series to dbt and to dlt.

series.json has each day's city by id. returning.json has rows that are deleted and come back, each with its city and
the day of January on which it was last updated.

Run it with a Python that has the packages of benchmarks/peers/requirements-dbt.txt and requirements-dlt.txt.
"""

import json
import os
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

EXPORTS = Path(__file__).resolve().parent / "exports"
SERIES = json.loads((EXPORTS / "series.json").read_text())
RETURNING = json.loads((EXPORTS / "returning.json").read_text())
BY_TIMESTAMP = {f"returning_{mode}": f"hard_deletes='{mode}'" for mode in ("invalidate", "new_record")}
BY_CHECK = {
    "dbt_invalidate": "hard_deletes='invalidate'",
    "dbt_new_record": "hard_deletes='new_record'",
    "dbt_high_date": "hard_deletes='invalidate', dbt_valid_to_current=\"timestamp '9999-12-31'\"",
}


def run_dbt(strategy: str, snapshots: dict[str, str], files: dict[str, str]) -> None:
    """Take the snapshots on each day, from that day's CSV text, and export them."""
    from dbt.cli.main import dbtRunner

    output = {"type": "duckdb", "path": "peers.duckdb", "config_options": {"autoinstall_known_extensions": False}}
    Path("profiles.yml").write_text(json.dumps({"peer": {"target": "t", "outputs": {"t": output}}}))
    project = {"name": "peer", "profile": "peer", "flags": {"send_anonymous_usage_stats": False}}
    Path("dbt_project.yml").write_text(json.dumps(project))
    Path("macros").mkdir(exist_ok=True)
    Path("macros/clock.sql").write_text(
        "{% macro duckdb__snapshot_get_time() %} timestamp '{{ env_var(\"DAY\") }}' {% endmacro %}"
    )
    Path("snapshots").mkdir(exist_ok=True)
    for name, options in snapshots.items():
        Path(f"snapshots/{name}.sql").write_text(
            f"{{% snapshot {name} %}} {{{{ config(unique_key='id', {strategy}, {options}) }}}}"
            " SELECT * FROM 'day.csv' {% endsnapshot %}"
        )
    for day, text in files.items():
        os.environ["DAY"] = day
        Path("day.csv").write_text(text)
        if not dbtRunner().invoke(["snapshot", "--profiles-dir", ".", "--quiet", "--select", *snapshots]).success:
            raise RuntimeError("dbt snapshot failed")
    with duckdb.connect("peers.duckdb", config=output["config_options"]) as db:
        for name in snapshots:
            db.execute(f"COPY (FROM {name} ORDER BY id, dbt_valid_from) TO '{EXPORTS / name}.csv'")


def run_dbt_by_check() -> None:
    files = {
        day: "id,city\n" + "".join(f"{key},{city or ''}\n" for key, city in rows.items())
        for day, rows in SERIES.items()
    }
    run_dbt("strategy='check', check_cols='all'", BY_CHECK, files)


def run_dbt_by_timestamp() -> None:
    files = {
        day: "id,city,updated\n"
        + "".join(f"{key},{city},2024-01-{at:02} 00:00:00\n" for key, (city, at) in rows.items())
        for day, rows in RETURNING.items()
    }
    run_dbt("strategy='timestamp', updated_at='updated'", BY_TIMESTAMP, files)


def run_dlt() -> None:
    import dlt

    db = duckdb.connect("loaded.duckdb", config={"autoinstall_known_extensions": False})
    pipeline = dlt.pipeline("peer", pipelines_dir=".", destination=dlt.destinations.duckdb(db), dataset_name="scd")
    tables = {"dlt": {}, "dlt_high_date": {"active_record_timestamp": datetime(9999, 12, 31)}}  # noqa: DTZ001
    for name, options in tables.items():
        for day, rows in SERIES.items():
            merge = {"disposition": "merge", "strategy": "scd2", "boundary_timestamp": day, **options}
            records = [{"id": int(key), "city": city} for key, city in rows.items()]
            pipeline.run(dlt.resource(records, name=name, write_disposition=merge))
        db.execute(f"COPY (FROM scd.{name} ORDER BY id, _dlt_valid_from) TO '{EXPORTS / name}.parquet'")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        os.chdir(folder)
        run_dbt_by_check()
        run_dbt_by_timestamp()
        run_dlt()
