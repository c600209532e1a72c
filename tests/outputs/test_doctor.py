"""`doctor` tries each output, and `check` reads its entries without opening it."""

import threading

import pyarrow as pa

from support.flaky_output import raising
from tallybook.plugins import OutputError
from tallybook.service.upkeep import doctor_outputs

SETTINGS = """\
outputs:
  copy:
    memory: there
    only: [t, nobody]
  typo:
    delta: tables
    keep_dais: 3
"""


def lines(site, code):
    return [line for line in site.cli("doctor", code=code).stdout.splitlines() if " output copy: " in line]


def test_doctor_names_a_foreign_table_a_refused_login_and_an_output_that_hangs(embedded, memory, monkeypatch):
    embedded.settings(outputs={"copy": {"memory": "there"}})
    assert lines(embedded, 0) == ["ok    output copy: there can be written, and has 0 of its 1 table"]
    memory.tables["t_versions"] = pa.table({"foreign": [1]})
    assert "t_versions that Tallybook did not make" in lines(embedded, 1)[0]
    memory.probe = raising(OutputError("The login was refused."))
    assert lines(embedded, 1) == ["FAULT output copy: The login was refused."]
    monkeypatch.setattr(doctor_outputs, "PATIENCE", 0.05)
    memory.probe = (released := threading.Event()).wait
    assert "It has not answered" in lines(embedded, 1)[0]
    released.set()


def test_check_gives_the_line_of_each_mistake_and_opens_no_output(embedded, memory):
    memory.on_open = raising(AssertionError())
    (embedded.root / "tallybook.yaml").write_text(SETTINGS)
    only, typo = embedded.cli("check", code=2).stderr.splitlines()
    assert "line 4" in only and "no source or mart 'nobody'" in only
    assert "line 7" in typo and "keep_days" in typo
    embedded.settings(outputs={"copy": {"memory": "there"}})
    assert embedded.cli("check", "outputs.copy").output == "outputs.copy: ok; 1 table at there\n"
