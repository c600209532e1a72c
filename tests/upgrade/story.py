"""A made-up project, and what a released Tallybook does to it before `store_project.py` packs its stores.

The archive of format 1 has only the part `basics`, since that release could do no more.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import openpyxl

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
LATER_CONFIGS = {
    "zones": """
files: inbox/zones_*.csv
key: [zone, id]
scope: [zone]
valid_from: at
columns: {zone: text, id: integer, at: date, name: text}
""",
    **{
        name: f"files: inbox/{name}_*\nkey: id\ncolumns: {{id: integer, name: text}}\n"
        for name in ("staff", "prices", "contacts", "rates")
    },
}
SOURCES = ["members", "tickets", "visits", "articles", "zones", "staff", "prices"]
QUESTIONS = [
    *([command, source] for source in SOURCES for command in ("status", "show", "history", "rejects")),
    ["show", "members", "--as-of", "2024-01-03"],
    ["diff", "members", "2024-01-01", "2024-01-06"],
    ["sql", "SELECT * FROM history.members_versions ORDER BY id, valid_from"],
    ["sql", "SELECT * FROM history.tickets_current ORDER BY desk, number"],
    ["sql", "SELECT * FROM marts.balances ORDER BY date"],
    *(
        ["sql", f"SELECT * FROM history.{name}_known ORDER BY known_from, valid_from, id"]
        for name in ("zones", "prices")
    ),
    ["erasures", "zones"],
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


class Release:
    """A released version's command, at work in a project's folder."""

    def __init__(self, command: str, root: Path, settings: dict[str, str]) -> None:
        self.command, self.root, self.is_embedded = command, root, not settings
        self._environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        self._environment |= {f"TALLYBOOK_{name.upper()}": value for name, value in settings.items()}
        self._environment["LOGNAME"] = "keeper"  # the name under which decisions are signed

    def run(self, *arguments: str, code: int = 0) -> str:
        done = subprocess.run(
            [self.command, *arguments], cwd=self.root, env=self._environment, capture_output=True, text=True
        )
        if done.returncode != code:
            sys.exit(f"{arguments} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout

    def write(self, path: str, text: str) -> None:
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text, encoding="utf-8")

    def configure(self, configs: dict[str, str]) -> None:
        for name, text in configs.items():
            self.write(f"configs/{name}.yaml", text.lstrip())

    def deliver(self, name: str, text: str) -> None:
        self.write(f"inbox/{name}", text)


def play(release: Release) -> None:
    basics(release)
    release.configure(LATER_CONFIGS)
    scopes_and_row_times(release)
    an_import_and_rewritten_files(release)
    files_that_are_retracted_and_accepted(release)
    release.run("compact")


def basics(release: Release) -> None:
    """The three loads, a patch, a mart, and deliveries that are corrected, held, accepted and retracted."""
    tallybook, deliver, root = release.run, release.deliver, release.root
    release.configure(CONFIGS)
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


def scopes_and_row_times(release: Release) -> None:
    """A late file, a purge, and the erasure of a key that was its scope's only row in one snapshot."""
    for day, zone, keys in (
        (1, "north", "137"),
        (2, "south", "24"),
        (4, "north", "7"),
        (3, "north", "1357"),
        (5, "south", "26"),
    ):
        names = {key: "Quillfeather" if key == "7" else f"{zone} {day}" for key in keys}
        rows = "".join(f"{zone},{key},2024-01-0{day},{name}\n" for key, name in names.items())
        release.deliver(f"zones_2024-01-0{day}.csv", f"zone,id,at,name\n{rows}")
        release.run("run", "zones")
    release.run("erase", "zones", "--key", "north,7", "--confirm")
    release.run("purge", "zones", "zones_2024-01-02.csv", "--confirm")
    for file in release.root.glob("inbox/zones_*"):
        file.unlink()


def an_import_and_rewritten_files(release: Release) -> None:
    """An erasure rewrites an imported export, a workbook and a JSON file."""
    versions = "1,Ada,2023-01-01,2023-06-01\n1,Ada L,2023-06-01,\n7,Quillfeather,2023-01-01,\n"
    release.write("old_staff.csv", f"id,name,valid_from,valid_to\n{versions}")
    release.run("import", "staff", "old_staff.csv")
    workbook = openpyxl.Workbook()
    for row in ("id", "name"), (1, "Ada L"), (2, "Ben"), (7, "Quillfeather"):
        workbook.active.append(row)
    workbook.save(release.root / "inbox/staff_2024-01-01.xlsx")
    release.deliver(
        "staff_2024-01-02.json", json.dumps([{"id": 7, "name": "Quillfeather"}, {"id": 2, "name": "Benno"}])
    )
    release.run("run", "staff")
    release.run("erase", "staff", "--key", "7", "--confirm")
    for file in release.root / "old_staff.csv", *release.root.glob("inbox/staff_*"):
        file.unlink()


def files_that_are_retracted_and_accepted(release: Release) -> None:
    """The release of format 2 cannot replay these decisions, and so leaves an erasure and a new config half done.

    The environment takes over both decisions in one run, and that release leaves them out of its past.
    """
    sources = "prices", "contacts", "rates"
    for name in sources:
        release.deliver(f"{name}_2024-01-01.csv", "id,name\n1,a\n7,Thistledown\n")
        release.deliver(f"{name}_2024-01-02.csv", "id,name\n1,b\n7,Thistledown\n")
    release.run("run", *sources)
    follow = ("run", "prices", "zones", "--env", "dev")
    if release.is_embedded:
        release.write("tallybook.yaml", "environments: {dev: {based_on: default}}\n")
        release.run(*follow)
    for name in sources:
        release.run("retract", name, f"{name}_2024-01-02.csv")
        release.run("accept", name, f"{name}_2024-01-02.csv")
    if release.is_embedded:
        release.run(*follow)
    release.run("rebuild", "prices", code=1)
    release.run("erase", "contacts", "--key", "7", "--confirm", code=1)
    release.configure({"rates": LATER_CONFIGS["rates"].replace("name: text", "name: {type: text, case: upper}")})
    release.deliver("rates_2024-01-03.csv", "id,name\n1,c\n")
    release.run("run", "rates", code=1)
