"""Play the story of `story.py` with a released Tallybook, and pack all that it stored.

    PYTHONPATH=tests python tests/upgrade/store_project.py RELEASED_TALLYBOOK tests/upgrade/NAME.tar.xz

RELEASED_TALLYBOOK is that version's command, installed in an environment of its own. The archive holds:

    project/                  the configs, and the files that are still at the origin
    embedded/data/            the folder lake, the DuckDB warehouse and the SQLite ledger, and those of an environment
    production/lake/          the objects of the S3 lake
    production/dump.sql       the Postgres warehouse and ledger
    STORES/answers.json       what the released version printed for each reading command

Never make an archive again with a later version: add one for each release that changes a stored format.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import story

from support.servers import NO_CLOUD, S3, Postgres
from support.stores import Production


def load(command: str, root: Path, settings: dict[str, str]) -> str:
    """Play the story in `root`, and return the answers to its questions as JSON."""
    release = story.Release(command, root, settings)
    story.play(release)
    answers = [json.loads(release.run(*question, "--format", "json")) for question in story.QUESTIONS]
    return json.dumps(list(zip(story.QUESTIONS, answers, strict=True)))


def forget_the_machine(packed: Path, work: Path) -> None:
    """Put neutral names into the lake's records of its writer, and stop if any other file names this machine."""
    for file in packed.rglob("loaders/*.json"):
        text = re.sub(r'("folder": ?)"[^"]*"', r'\1"/project"', file.read_text())
        file.write_text(re.sub(r'("host": ?)"[^"]*"', r'\1"machine"', text))
    for file in filter(Path.is_file, packed.rglob("*")):
        if any(trace.encode() in file.read_bytes() for trace in (str(work), json.dumps(socket.gethostname()))):
            sys.exit(f"{file.relative_to(packed)} names this machine or one of its folders.")


def store_embedded(command: str, work: Path, packed: Path) -> None:
    answers = load(command, work, {})
    shutil.copytree(work, packed / "project", ignore=shutil.ignore_patterns("data", "tallybook.yaml"))
    shutil.copytree(work / "data", packed / "embedded/data")
    (packed / "embedded/answers.json").write_text(answers)


def store_production(command: str, work: Path, packed: Path) -> None:
    with Postgres() as postgres, S3() as s3:
        stores = Production(postgres, s3)
        answers = load(command, work, stores.settings)
        for key in stores.lake_keys():
            (file := packed / "production/lake" / key).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(stores.read_lake(key))
        dump = subprocess.check_output([postgres.programs / "pg_dump", "--no-owner", stores.url])
    # Only the newest releases of psql know the \restrict lines.
    (packed / "production/dump.sql").write_bytes(re.sub(rb"(?m)^\\(un)?restrict .*\n", b"", dump))
    (packed / "production/answers.json").write_text(answers)


def main(command: str, archive: str) -> None:
    os.environ.update(NO_CLOUD)
    with TemporaryDirectory() as folder:
        work, packed = Path(folder, "work"), Path(folder, "packed")
        store_embedded(command, work / "embedded", packed)
        store_production(command, work / "production", packed)
        forget_the_machine(packed, work)
        with tarfile.open(archive, "w:xz") as tar:
            for part in sorted(packed.iterdir()):
                tar.add(part, part.name, filter=lambda member: member.replace(uname="", gname="", deep=False))


if __name__ == "__main__":
    main(str(Path(sys.argv[1]).absolute()), sys.argv[2])
