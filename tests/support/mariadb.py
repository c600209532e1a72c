"""A real MariaDB on loopback, with the careless settings that old servers have."""

import getpass
import os
import shutil
import subprocess
import tempfile
from itertools import count
from pathlib import Path

import pymysql

from support.servers import free_port, missing

SETTINGS = (
    "--sql-mode=EMPTY_STRING_IS_NULL",  # and not strict
    "--character-set-server=latin1",
    "--default-storage-engine=MyISAM",
    "--default-time-zone=+09:00",
    "--innodb-log-file-size=8M",
    "--innodb-flush-log-at-trx-commit=0",
    "--debug-no-sync",
)


class MariaDb:
    PASSWORD = "made-up-password"

    def __enter__(self):
        program = shutil.which("mariadbd", path=f"{os.environ['PATH']}:/usr/sbin") or missing("MariaDB")
        self.port, self._numbers, self._folder = free_port(), count(1), tempfile.mkdtemp(prefix="mariadb-")
        common = ["--no-defaults", f"--datadir={self._folder}/data", f"--user={getpass.getuser()}"]
        subprocess.run(
            ["mariadb-install-db", *common, "--skip-test-db", *SETTINGS[-3:]], check=True, capture_output=True
        )
        (first := Path(self._folder, "first.sql")).write_text(
            f"GRANT ALL ON *.* TO tallybook@'%' IDENTIFIED BY '{self.PASSWORD}' WITH GRANT OPTION;"
        )
        address = [f"--port={self.port}", "--bind-address=127.0.0.1", f"--socket={self._folder}/socket"]
        self._server = subprocess.Popen(
            [program, *common, *address, *SETTINGS, "--skip-name-resolve", f"--init-file={first}"],
            stderr=subprocess.PIPE,
        )
        assert any(b"ready for connections" in line for line in self._server.stderr), "MariaDB did not start"
        self._server.stderr.close()
        return self

    def __exit__(self, *_):
        self._server.kill()
        self._server.wait()
        shutil.rmtree(self._folder)

    def url(self, password=PASSWORD):
        return f"mysql://tallybook:{password}@127.0.0.1:{self.port}"

    def connect(self):
        login = {"user": "tallybook", "password": self.PASSWORD}
        return pymysql.connect(host="127.0.0.1", port=self.port, **login, autocommit=True, sql_mode="ANSI_QUOTES")

    def new_schema(self):
        """Return a name that no database has yet."""
        return f"test{next(self._numbers)}"
