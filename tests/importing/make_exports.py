"""Makes the files in exports/ by feeding one small series to dbt and to dlt.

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
SNAPSHOTS = {
    "dbt_invalidate": "hard_deletes='invalidate'",
    "dbt_new_record": "hard_deletes='new_record'",
    "dbt_high_date": "hard_deletes='invalidate', dbt_valid_to_current=\"timestamp '9999-12-31'\"",
}


def run_dbt() -> None:
    from dbt.cli.main import dbtRunner

    output = {"type": "duckdb", "path": "peers.duckdb", "config_options": {"autoinstall_known_extensions": False}}
    Path("profiles.yml").write_text(json.dumps({"peer": {"target": "t", "outputs": {"t": output}}}))
    project = {"name": "peer", "profile": "peer", "flags": {"send_anonymous_usage_stats": False}}
    Path("dbt_project.yml").write_text(json.dumps(project))
    Path("macros").mkdir()
    Path("macros/clock.sql").write_text(
        "{% macro duckdb__snapshot_get_time() %} timestamp '{{ env_var(\"DAY\") }}' {% endmacro %}"
    )
    Path("snapshots").mkdir()
    for name, options in SNAPSHOTS.items():
        Path(f"snapshots/{name}.sql").write_text(
            f"{{% snapshot {name} %}} {{{{ config(unique_key='id', strategy='check', check_cols='all', {options}) }}}}"
            " SELECT * FROM 'day.csv' {% endsnapshot %}"
        )
    for day, rows in SERIES.items():
        os.environ["DAY"] = day
        Path("day.csv").write_text("id,city\n" + "".join(f"{key},{city or ''}\n" for key, city in rows.items()))
        if not dbtRunner().invoke(["snapshot", "--profiles-dir", ".", "--quiet"]).success:
            raise RuntimeError("dbt snapshot failed")
    with duckdb.connect("peers.duckdb", config=output["config_options"]) as db:
        for name in SNAPSHOTS:
            db.execute(f"COPY (FROM {name} ORDER BY id, dbt_valid_from) TO '{EXPORTS / name}.csv'")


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
        run_dbt()
        run_dlt()
