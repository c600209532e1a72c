"""Dagster's side of the project in the current folder: `define` loads the definitions, and `tick` times idle ticks."""

import json
import sys
import time
from pathlib import Path
from statistics import median

import dagster as dg

import tallybook
from tallybook.orchestration.memory import CURSOR, QUIET
from tallybook.orchestration.sensor import TICK_BUDGET

IDLE_TICKS = 3


def idle_tick(defs: dg.Definitions, instance: dg.DagsterInstance) -> float:
    """Tick and launch as the daemon does, until the sensor is at rest."""
    sensor, cursor = defs.resolve_sensor_def("tallybook_deliveries"), None
    quiet: list[float] = []
    for _ in range(20):
        context = dg.build_sensor_context(instance, cursor, definitions=defs)
        start = time.perf_counter()
        tick = sensor.evaluate_tick(context)
        quiet, cursor = [] if tick.run_requests else [*quiet, time.perf_counter() - start], tick.cursor
        if not tick.run_requests and tick.skip_message != "Nothing to launch.":
            sys.exit(tick.skip_message)
        if not tick.run_requests and any(memory.waiting for memory in CURSOR.validate_json(cursor or "{}").values()):
            quiet = []
            time.sleep(QUIET / 2)
        if len(quiet) == IDLE_TICKS:
            return median(quiet)
        for added in tick.dynamic_partitions_requests or []:
            instance.add_dynamic_partitions(added.partitions_def_name, added.partition_keys)
        for run in tick.run_requests or []:
            defs.resolve_implicit_global_asset_job_def().execute_in_process(
                run.run_config,
                instance,
                run.tags.get("dagster/partition"),
                asset_selection=run.asset_selection,
                tags=run.tags,
            )
    sys.exit("The sensor does not come to rest.")


def main(task: str) -> None:
    defs = tallybook.build_definitions(Path.cwd())
    assets = defs.resolve_asset_graph()
    if task == "define":
        print(sum(key.path[0] == "history" for key in assets.materializable_asset_keys))
        return
    with dg.DagsterInstance.local_temp(overrides={"telemetry": {"enabled": False}}) as instance:
        seconds = idle_tick(defs, instance)
        if seconds > TICK_BUDGET:
            sys.exit("The tick ran out of time, and so did not look at every source.")
        partitions = len(instance.get_dynamic_partitions("tallybook_source_0"))
    print(json.dumps({"seconds": round(seconds, 4), "partitions": partitions}))


if __name__ == "__main__":
    main(sys.argv[1])
