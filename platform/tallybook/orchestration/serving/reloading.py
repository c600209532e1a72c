"""Reloads the definitions that Dagster's webserver shows, when a config changes or a source stops or resumes."""

import json
import logging
import os
import time
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

import dagster as dg

from tallybook.config.settings import FILE_NAME
from tallybook.orchestration.health import stopped_sources
from tallybook.orchestration.serving import stops
from tallybook.project import Project

TIMEOUT = 60  # seconds, as are the next two
INTERVAL = 2
CALM = 20  # between two reloads for stopped sources, since an origin may fail and answer by turns


class Reloader:
    """Reloads one webserver. It has to exist before Dagster starts, which inherits the variable that it sets."""

    def __init__(self, project: Project, dagster: dg.DagsterInstance, host: str, port: int) -> None:
        self._project, self._dagster, self._address = project, dagster, (host, port)
        self._file = Path(dagster.root_directory) / f"stops-{port}.json"
        os.environ[stops.STOPS] = str(self._file)
        self._loaded, self._has_failed_checks = self._state(), False
        self._look_at = self._calm_until = 0.0
        self._write(self._loaded[1])

    def is_up(self) -> bool:
        return bool(self._graphql("{ version }", timeout=1))

    def keep_current(self) -> bool:
        """Reload if that is due, and return whether a changed config was the reason. What fails is tried again."""
        if time.monotonic() < self._look_at:
            return False
        self._look_at, configs = time.monotonic() + INTERVAL, self._loaded[0]
        try:
            state = self._state()
            if state[0] != configs or (state != self._loaded and time.monotonic() > self._calm_until):
                if state[1] != self._loaded[1]:
                    self._calm_until = time.monotonic() + CALM
                self._write(state[1])
                if self._graphql("mutation { reloadWorkspace { __typename } }"):
                    self._loaded, self._has_failed_checks = state, False
            if not self._has_failed_checks and (answer := self._graphql(stops.QUERY)):
                stops.fail_checks(self._dagster, answer)
                self._has_failed_checks = True
        except Exception as error:  # neither a half-edited project nor an outage of Dagster's database may end the UI
            logging.getLogger(__name__).warning(f"Could not look for changes ({type(error).__name__}). Trying again.")
            self._look_at += CALM
        return configs != self._loaded[0]

    def _state(self) -> tuple[dict[Path, int], dict[str, str]]:
        """Return when each file that the definitions come from has changed, and why each stopped source has stopped."""
        root = self._project.root
        paths = [*root.glob("configs/**/[!.]*"), *root.glob("source_defs/[!.]*.py"), root / FILE_NAME]
        names = Project(root, settings=self._project.settings).source_names
        changed_at = {path: path.stat().st_ctime_ns for path in paths if path.is_file()}
        return changed_at, stopped_sources(self._dagster, names)

    def _write(self, stopped: dict[str, str]) -> None:
        (draft := self._file.with_suffix(".new")).write_text(json.dumps(stopped))
        draft.replace(self._file)

    def _graphql(self, query: str, timeout: float = TIMEOUT) -> Any:
        """Return the answer's data, or None if there is none."""
        with suppress(OSError, HTTPException, ValueError), closing(HTTPConnection(*self._address, timeout)) as server:
            server.request("POST", "/graphql", json.dumps({"query": query}), {"Content-Type": "application/json"})
            return json.load(server.getresponse()).get("data")
        return None
