"""Spares a life the work that it would only repeat. Nearly all of its time goes into planning tiny queries.

`preview`, `plan`, `run`, `verify` and the second project each stage the same bytes under the same config. Here only the
first of them does, and the others get copies of its result. The soak and the extended tests do without this.
"""

from contextlib import contextmanager
from copy import deepcopy
from functools import lru_cache
from unittest.mock import patch

import duckdb

from tallybook.adapters.formats import open_table
from tallybook.core.engine import Engine
from tallybook.staging import small_files, whole_file


@contextmanager
def saving_work():
    stage_file, stage_together, execute, results = whole_file.stage_file, small_files.stage_together, Engine.execute, {}

    def stage_file_once(engine, source, raw, sqn, base=None, reader=open_table):
        if reader is not open_table:
            return stage_file(engine, source, raw, sqn, base, reader)
        key = _identity(sqn, raw, source), base and (base.sqn, repr(base.summary))
        if key not in results:
            results[key] = _kept(*stage_file(engine, source, raw, sqn, base))
        return _copied(engine, *results[key])

    def stage_together_once(engine, raw_files):
        raw_files = list(raw_files)
        if (key := tuple(_identity(*raw) for raw in raw_files)) not in results:
            groups = stage_together(engine, raw_files)
            results[key] = [{sqn: _kept(*result) for sqn, result in group.items()} for group in groups]
        return ({sqn: _copied(engine, *result) for sqn, result in group.items()} for group in results[key])

    def execute_parsed(engine, text):
        for statement in _parsed(text):
            execute(engine, statement)
        return engine.db

    with (
        patch.object(whole_file, "stage_file", stage_file_once),
        patch.object(small_files, "stage_together", stage_together_once),
        patch.object(Engine, "execute", execute_parsed),
    ):
        yield


def _identity(sqn, raw, source):
    """It has the whole config, so that a fault in the config's fingerprint still shows."""
    return sqn, raw.name, raw.read_bytes(), repr(source)


def _kept(staged, files):
    return staged, {part: path.read_bytes() for part, path in files.items()}


def _copied(engine, staged, contents):
    files = {part: engine.file(".parquet") for part in contents}
    for part, path in files.items():
        path.write_bytes(contents[part])
    return deepcopy(staged), files


_parsed = lru_cache(maxsize=5000)(duckdb.extract_statements)
