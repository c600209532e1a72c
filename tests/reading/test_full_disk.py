"""An export that runs out of room says so, and leaves what was there."""

import resource
import subprocess

import pytest

QUERY = "SELECT md5(range::VARCHAR) AS digest FROM range(5000)"


@pytest.mark.parametrize(
    ("name", "command", "room"),
    [
        *((f"out.{ending}", ["sql", QUERY], 20_000) for ending in ("txt", "csv", "json", "parquet", "xlsx")),
        ("on_closing.xlsx", ["sql", "SELECT 1"], 2_000),
        ("out.html", ["report"], 2_000),
    ],
)
def test_a_full_disk_gives_a_plain_message_and_no_half_file(embedded, name, command, room):
    (folder := embedded.root / "exports").mkdir()
    (folder / name).write_text("the last export")
    (link := embedded.root / name).symlink_to(folder / name)
    process = embedded.spawn(
        *command, "-o", link, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    )
    *_, message = lines = process.communicate()[0].splitlines()
    assert process.returncode == 1
    assert "File too large" in message
    assert all("first 1,000" in line for line in lines[:-1])
    assert {file.name: file.read_text() for file in folder.iterdir()} == {name: "the last export"}


def test_a_private_export_stays_private(embedded):
    (export := embedded.root / "out.csv").touch(mode=0o600)
    embedded.cli("sql", "SELECT 1 AS n", "-o", export)
    assert (export.read_text(), export.stat().st_mode & 0o777) == ("n\n1\n", 0o600)


def test_standard_output_on_a_full_disk_gives_one_plain_message(embedded, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    with (embedded.root / "out.csv").open("w") as out:
        process = embedded.spawn(
            *("sql", "SELECT repeat('x', 3000)", "--format", "csv"),
            stdout=out,
            stderr=subprocess.PIPE,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2_000, 2_000)),
        )
    [message] = process.communicate()[1].splitlines()
    assert (process.returncode, message.partition(".")[0]) == (1, "File too large")
