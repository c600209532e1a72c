"""Load a made-up project with a released Tallybook, and pack all that it stored.

    PYTHONPATH=tests python tests/upgrade/store_project.py RELEASED_TALLYBOOK tests/upgrade/NAME.tar.xz

RELEASED_TALLYBOOK is that version's command, installed in an environment of its own. The archive holds:

    project/                  the configs, and the files that are still at the origin
    embedded/data/            the folder lake, the DuckDB warehouse and the SQLite ledger
    production/lake/          the objects of the S3 lake
    production/dump.sql       the Postgres warehouse and ledger
    STORES/answers.json       what the released version printed for each reading command

Never make an archive again with a later version: add one for each release that changes a stored format.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

from support.servers import NO_CLOUD, S3, Postgres
from support.stores import Production

CONFIGS = {
    "members": """
files: inbox/members_*.csv
key: id
columns: {id: integer, name: text, joined: date, balance: "decimal(8,2)", active: boolean}
""",
    "tickets": """
files: inbox/tickets_*.csv
load: delta
key: [desk, number]
change_column: op
columns: {desk: text, number: integer, state: text}
""",
    "visits": """
files: inbox/visits_*.jsonl
load: append
columns: {at: timestamp, seconds: float, detail: json}
""",
    "articles": """
files: inbox/articles_*.csv
key: id
columns: {id: integer, edition: integer, body: text}
""",
    "marts/balances": """
start: 2024-01-01
end: 2024-01-07
sql: SELECT DATE '{{ ds }}' AS date, count(*) AS members, sum(balance) AS balance FROM {{ as_of('members') }}
""",
}
SOURCES = [name for name in CONFIGS if "/" not in name]
QUESTIONS = [
    *([command, source] for source in SOURCES for command in ("status", "show", "history", "rejects")),
    ["show", "members", "--as-of", "2024-01-03"],
    ["diff", "members", "2024-01-01", "2024-01-06"],
    ["sql", "SELECT * FROM history.members_versions ORDER BY id, valid_from"],
    ["sql", "SELECT * FROM history.tickets_current ORDER BY desk, number"],
    ["sql", "SELECT * FROM marts.balances ORDER BY date"],
]


def members(day: int, count: int = 40, first_name: str = "Zoë") -> str:
    """Return a snapshot in which member DAY has another balance, and member DAY + 10 has a bad one."""
    balances = {day: f"{day}.50", day + 10: "lots"}
    rows = (
        f"{n},{first_name if n == 1 else f'member {n}'},2023-03-{n % 28 + 1:02},{balances.get(n, '10.00')},{n % 2}\n"
        for n in range(1, count + 1)
    )
    return "id,name,joined,balance,active\n" + "".join(rows)


def articles(edition: int) -> str:
    """Return a snapshot of over 4 MB, so that a later edition is staged as a patch on the first."""
    rows = (f"{n},{edition if n == 7 else 1},{'word ' * 4400}end\n" for n in range(edition, edition + 200))
    return "id,edition,body\n" + "".join(rows)


def load(command: str, root: Path, settings: dict[str, str]) -> str:
    """Play the project's story in `root`, and return the answers to QUESTIONS as JSON."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment |= {f"TALLYBOOK_{name.upper()}": value for name, value in settings.items()}

    def tallybook(*arguments: str, code: int = 0) -> str:
        done = subprocess.run([command, *arguments], cwd=root, env=environment, capture_output=True, text=True)
        if done.returncode != code:
            sys.exit(f"{arguments} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout

    def deliver(name: str, text: str) -> None:
        (root / "inbox" / name).write_text(text, encoding="utf-8")

    for folder in "configs/marts", "inbox":
        (root / folder).mkdir(parents=True)
    for name, text in CONFIGS.items():
        (root / f"configs/{name}.yaml").write_text(text.lstrip())
    for day in 1, 3, 4, 5:
        deliver(f"members_2024-01-{day:02}.csv", members(day))
    deliver("tickets_2024-01-01.csv", "op,desk,number,state\nI,north,1,open\nI,north,2,open\nI,south,1,open\n")
    deliver("tickets_2024-01-03.csv", "op,desk,number,state\nU,north,1,late\nU,north,1,done\nD,south,1,\nI,south,x,\n")
    deliver("visits_2024-01-01.jsonl", '{"at": "2024-01-01T08:00:00-05:00", "seconds": 0.1, "detail": {"p": [2.50]}}\n')
    deliver("visits_2024-01-02.jsonl", '{"at": "2024-01-02T09:00:00Z", "seconds": null, "detail": [], "agent": "x"}\n')
    for edition in 1, 2:
        deliver(f"articles_2024-01-{edition:02}.csv", articles(edition))
    tallybook("run")

    deliver("members_2024-01-03.csv", members(3, first_name="Zoe"))  # a correction
    deliver("members_2024-01-06.csv", members(6, count=25))  # held for its deletes, and accepted below
    deliver("members_2024-01-07.csv", members(7, count=2))  # held for its deletes, and left so
    tallybook("run", code=1)
    tallybook("accept", "members", "members_2024-01-06.csv")
    tallybook("retract", "members", "members_2024-01-04.csv")
    for gone in "members_2024-01-01.csv", "articles_2024-01-01.csv", "articles_2024-01-02.csv":
        (root / "inbox" / gone).unlink()  # only the lake has these from now on
    tallybook("run", code=1)
    tallybook("verify")
    return json.dumps([[question, json.loads(tallybook(*question, "--format", "json"))] for question in QUESTIONS])


def store_embedded(command: str, work: Path, packed: Path) -> None:
    answers = load(command, work, {})
    shutil.copytree(work, packed / "project", ignore=shutil.ignore_patterns("data"))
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
        with tarfile.open(archive, "w:xz") as tar:
            for part in sorted(packed.iterdir()):
                tar.add(part, part.name, filter=lambda member: member.replace(uname="", gname="", deep=False))


if __name__ == "__main__":
    main(str(Path(sys.argv[1]).absolute()), sys.argv[2])
