"""The state machine notices a planted fault, and reports a short life that a person can repeat."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from machine import steps
from machine.files import steady_row
from machine.lives import ENDING, Life
from machine.player import play
from machine.shrinking import shrink
from support.model import Config, vendor_file
from support.stores import Embedded
from tallybook.project.delivery_log import DeliveryLog

pytestmark = pytest.mark.slow


def test_a_planted_fault_is_found_and_shrunk_to_commands_that_run(monkeypatch, tmp_path):
    monkeypatch.setattr(DeliveryLog, "retract", lambda *arguments, **options: None)
    files = tuple((f"2024-01-0{day}_full_z1.csv", vendor_file(map(steady_row, range(day)))) for day in (2, 3))
    retraction = steps.Retract(files[0][0], age=0)
    life = Life(Config("snapshot", timed=True), (steps.Deliver(files), steps.Compact(), retraction, *ENDING))

    shortest = shrink(play(life, Embedded).failure, Embedded, seconds=float("inf"))

    assert shortest.kind == "statuses differ"
    assert shortest.life == Life(Config("snapshot"), (steps.Deliver(((files[0][0], vendor_file([])),)), retraction))
    variables = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "TMPDIR": str(tmp_path)}
    shown = subprocess.check_output(["bash", "-ec", str(shortest)], env=os.environ | variables, text=True)
    assert " retracted " in shown  # the shell's Tallybook has no planted fault
