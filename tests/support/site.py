"""A scratch project with one source, `t`, driven through the command line as a user would."""

import json
import os
import subprocess
import sys
from contextlib import chdir
from datetime import datetime

import yaml
from click.testing import CliRunner

from tallybook.ui.cli import main

DEFAULT_SOURCE = {"files": "inbox/**", "key": ["id"], "columns": {"id": "integer", "v": "text"}}


def ids(first, last):
    """A file with the rows 1,v1 and so on."""
    return "id,v\n" + "".join(f"{n},v{n}\n" for n in range(first, last + 1))


class Site:
    def __init__(self, root, stores):
        self.root, self.stores = root, stores
        self.source = dict(DEFAULT_SOURCE)
        for folder in "configs", "inbox":
            (root / folder).mkdir(parents=True)
        self.settings()
        self.config()

    def settings(self, **entries):
        (self.root / "tallybook.yaml").write_text(yaml.safe_dump(self.stores.settings | entries))

    def config(self, **changes):
        """Change top-level entries of the source's config; None removes one."""
        self.source = {name: value for name, value in (self.source | changes).items() if value is not None}
        (self.root / "configs/t.yaml").write_text(yaml.safe_dump(self.source, sort_keys=False))

    def put(self, name, content, modified=None):
        path = self.root / "inbox" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        if modified:
            os.utime(path, (datetime.fromisoformat(modified).timestamp(),) * 2)

    def day(self, number, content):
        """Deliver the file for this day of January 2024, and return its name."""
        self.put(name := f"t_2024-01-{number:02}.csv", content)
        return name

    def cli(self, *arguments, code=0):
        """Run a command in this process. The result has `stdout`, `stderr`, and both as `output`."""
        with chdir(self.root):
            result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert code is None or result.exit_code == code, result.output
        return result

    def spawn(self, *arguments, **options):
        """Start a command as a process of its own."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen([sys.executable, "-m", "tallybook", *arguments], cwd=self.root, **pipes | options)

    def run(self, code=0):
        return self.cli("run", code=code).output

    def read(self, *arguments):
        return json.loads(self.cli(*arguments, "--format", "json").stdout)

    def show(self, as_of=None):
        """The live rows as tuples, by key. There are none before the first load."""
        result = self.cli("show", "t", *(["--as-of", as_of] if as_of else []), "--format", "json", code=None)
        if result.exit_code == 1 and "has not been loaded" in result.stderr:
            return []
        assert result.exit_code == 0, result.output
        return [tuple(row.values()) for row in json.loads(result.stdout)]

    def history(self):
        """Tuples of valid_from (just the date, at midnight), change_indicator and the columns, oldest first."""
        return [
            (row["valid_from"].removesuffix("T00:00:00Z"), row["change_indicator"], *list(row.values())[:-3])
            for row in self.read("history", "t")
        ]

    def status(self, name, *fields):
        """Of a file's newest version: its status, or a tuple of these fields."""
        newest = max((d for d in self.read("status", "t") if d["name"] == name), key=lambda d: d["delivery_sqn"])
        return tuple(newest[field] for field in fields) if fields else newest["status"]

    def rejects(self, *fields):
        return [tuple(row[field] for field in fields) for row in self.read("rejects", "t")]
