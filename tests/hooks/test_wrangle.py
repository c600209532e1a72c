"""`wrangle`: frames in, history out."""

import re
import shutil
import signal
import subprocess
import sys

import pytest

from support.example import contents
from support.site import ids

PRELUDE = "import os, sys, datetime, numpy as np, pandas as pd\nfrom decimal import Decimal\n"
READ = "import pandas as pd\ndef wrangle(file):\n    return pd.read_csv(file)\n"

CELLS = {  # by column: its type, its two values in the frame, and as they are shown
    "whole": ("integer", "[1.0, np.nan]", [1, None]),
    "big": ("integer", "pd.array([2**62 + 1, None], dtype='Int64')", [2**62 + 1, None]),
    "exact": (
        "decimal(30,3)",
        "[Decimal('12345678901234567890.123'), Decimal('NaN')]",
        ["12345678901234567890.123", None],
    ),
    "thousandth": ("decimal(6,3)", "[1.234, 2.0]", ["1.234", "2.000"]),
    "single": ("float", "np.array([0.1, 1e-7], dtype='float32')", [0.1, 1e-7]),
    "mixed": ("float", "[1.234, '2']", [1.234, 2.0]),
    "label": ("text", "[1.5, 'NA']", ["1.5", "NA"]),
    "zoned": (
        "timestamp",
        "pd.to_datetime(['2024-06-01 12:00', None]).tz_localize('Europe/Oslo')",
        ["2024-06-01T10:00:00Z", None],
    ),
    "moments": (
        "timestamp",
        "pd.array([pd.Timestamp('2024-06-01 12:00+05:30'), pd.NaT], dtype=object)",
        ["2024-06-01T06:30:00Z", None],
    ),
    "day": ("date", "[datetime.date(2024, 2, 29), pd.Timestamp('2024-03-01')]", ["2024-02-29", "2024-03-01"]),
    "kind": ("text", "pd.Categorical(['a', None])", ["a", None]),
    "grade": ("integer", "pd.Categorical([2**60 + 1, None])", [2**60 + 1, None]),
    "flag": ("boolean", "[True, None]", [True, None]),
    "nested": (
        "json",
        "[{'a': [np.int64(1), Decimal('1.5'), np.nan, True]}, ['é']]",
        [{"a": [1, 1.5, None, True]}, ["é"]],
    ),
}


@pytest.mark.parametrize("mark", [None, ","])
def test_values_come_through_exactly(embedded, define, mark):
    embedded.config(columns={"id": "integer"} | {n: cell[0] for n, cell in CELLS.items()}, format={"decimal": mark})
    columns = ", ".join(f"{name!r}: {cell[1]}" for name, cell in CELLS.items())
    define(f"{PRELUDE}def wrangle(file):\n    return pd.DataFrame({{{columns}}}, index=pd.Index([1, 2], name='id'))")
    embedded.day(1, "anything")
    embedded.run()
    assert embedded.rejects("reason") == []
    assert list(zip(*embedded.show(), strict=True))[1:] == [tuple(cell[2]) for cell in CELLS.values()]


def test_chunks_may_differ_and_reject_rows(site, define):
    define("""
        import pandas as pd
        def wrangle(file):
            file.write_text("a hook cannot harm the lake")
            yield pd.DataFrame({"id": [1, 2], "v": file.name, "_reject": [None, "Ann is a test account"]})
            yield pd.DataFrame()
            yield pd.DataFrame({"ID": ["3", "3", "x"]})
    """)
    name = site.day(1, "anything")
    assert "Ann" not in site.run()
    assert site.show() == [(1, name), (3, None)]
    assert site.status(name, "rows", "rejected", "duplicates") == (5, 2, 1)
    [by_hook, by_type] = site.rejects("line", "reason")
    assert (by_hook, by_type[0]) == ((2, "the row was rejected by wrangle: Ann is a test account"), 5)
    site.cli("verify")


def test_no_frames_are_no_rows(embedded, define):
    define("def wrangle(file):\n    yield from ()")
    name = embedded.day(1, "")
    embedded.run()
    assert embedded.status(name, "status", "rows") == ("loaded", 0)


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("def wrangle(file):\n    yield int(file.read_text())", "line 4: wrangle raised ValueError at `yield int("),
        ("def wrangle(file):\n    sys.exit(file.read_text())", "line 4: wrangle raised SystemExit"),
        ("import nowhere\ndef wrangle(file): ...", "line 3: importing it raised ModuleNotFoundError"),
        ("def wrangle(file): ...", "gave a NoneType, not a pandas DataFrame"),
        ("def wrangle(): ...", "should be defined as wrangle(file)"),
    ],
)
def test_an_error_fails_the_delivery_and_keeps_its_values(embedded, define, code, reason):
    define(PRELUDE + code)
    name = embedded.day(1, "confidential")
    embedded.run(code=1)
    assert reason in embedded.status(name, "reason")[0]
    leaks = [file for file, data in contents(embedded.root / "data").items() if b"confidential" in data]
    assert [re.sub(r"/[0-9a-f]{16}/", "/", leak) for leak in leaks] == [f"lake/t/raw/000001/{name}"]
    define(f"{PRELUDE}def wrangle(file):\n    return pd.DataFrame({{'id': [1], 'v': 'a'}})")
    embedded.run()
    assert embedded.status(name) == "loaded"


def test_the_command_line_shows_the_errors_message_without_secrets(embedded, define, monkeypatch):
    monkeypatch.setenv("FEED_TOKEN", "made-up-1")
    define("def wrangle(file):\n    int(file.read_text())")
    embedded.day(1, "cell made-up-1 http://ann:made-up-2@host/?k=made-up-3")
    for _ in range(2):
        result = embedded.cli("run", code=1)
        assert "'cell *** http://***@host/?***" in result.stderr and "made-up" not in result.output


def test_printing_does_not_spoil_json(embedded, define):
    define(READ.replace("    return", "    print('noise'); __import__('os').system('echo noise')\n    return"))
    name = embedded.day(1, ids(1, 2))
    out, err = embedded.spawn("preview", "t", name, "--format", "json", stderr=subprocess.PIPE).communicate()
    assert (out[0] in "[{", "noise" in out, err.count("noise")) == (True, False, 2)


def test_after_a_kill_finished_chunks_are_not_staged_again(embedded, define):
    define("""
        import os, pathlib, pandas as pd
        def wrangle(file):
            is_first = not pathlib.Path("killed").exists()
            yield pd.DataFrame({"id": [1], "v": "same"})
            yield pd.DataFrame({"id": [2], "v": "first" if is_first else "second"})
            chunks = sorted(pathlib.Path("data/lake").rglob("chunks/*/*"))
            pathlib.Path("killed" if is_first else "resumed").write_text(str(chunks[0].stat().st_ctime_ns))
            if is_first:
                os.kill(os.getpid(), 9)
            yield pd.DataFrame({"id": [3], "v": "last"})
    """)
    embedded.day(1, "anything")
    with embedded.spawn("run") as process:
        assert process.wait() == -signal.SIGKILL
    assert len(list(embedded.root.rglob("chunks/*/*"))) == 2
    embedded.run()
    assert (embedded.root / "resumed").read_text() == (embedded.root / "killed").read_text()
    assert embedded.show() == [(1, "same"), (2, "second"), (3, "last")]
    assert not [
        *embedded.root.rglob("chunks"),
        *embedded.root.rglob("*.arrows"),
        *embedded.root.glob("data/lake/t/tmp"),
    ]


def test_an_edit_rebuilds_and_a_refused_one_leaves_the_history_restorable(embedded, define):
    define(READ)
    embedded.day(1, ids(1, 2))
    embedded.run()
    define(READ.replace("(file)\n", "(file).assign(v='new')\n"))
    assert "changed: wrangle" in embedded.cli("check").output
    embedded.run()
    assert embedded.show() == [(1, "new"), (2, "new")]
    define(READ.replace("(file)\n", "(file).assign(id='x')\n"))
    (embedded.root / "data/warehouse.duckdb").unlink()
    (embedded.root / "data/ledger.sqlite").unlink()
    assert "nothing was changed" in embedded.run(code=1)
    assert embedded.show() == [(1, "new"), (2, "new")]
    shutil.rmtree(embedded.root / "data/lake/t/staged")
    (embedded.root / "data/warehouse.duckdb").unlink()
    assert "earlier wrangle" in embedded.run(code=1)
    define(READ.replace("(file)\n", "(file).assign(v='new')\n"))
    embedded.run()
    assert embedded.show() == [(1, "new"), (2, "new")]


def test_check_finds_a_syntax_error(embedded, define):
    define("def wrangle(file):\n    return (")
    assert "source_defs/t.py, line 2" in embedded.cli("check", code=2).output


def test_reading_and_definitions_run_no_hook(embedded, define):
    define(READ + "open('ran', 'w').close()")
    embedded.day(1, ids(1, 2))
    embedded.run()
    (embedded.root / "ran").unlink()
    script = """if True:
        import sys, tallybook, tallybook.ui.cli
        for command in ["show", "t"], ["status"], ["history", "t"], ["rejects", "t"]:
            tallybook.ui.cli.main(command, standalone_mode=False)
        tallybook.build_definitions()
        assert "pandas" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], cwd=embedded.root, check=True)
    assert not (embedded.root / "ran").exists()


def test_another_chunk_size_rejects_no_other_rows(embedded, define):
    embedded.day(1, "id,v\n1,a\n2,b\nx,c\n")
    for size in 1, 2:
        define(READ.replace("(file)\n", f"(file, chunksize={size})\n"))
        embedded.run()
        assert embedded.rejects("line") == [(3,)]
