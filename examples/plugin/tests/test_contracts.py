"""Install the package, then run `pytest` in its folder."""

import os
import subprocess
from itertools import count

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tallybook.testing import FormatSuite, OriginSuite, OutputSuite, SampleFile


class TestGit(OriginSuite):
    @pytest.fixture
    def entries(self, tmp_path):
        return {"git": {"repository": tmp_path / "clone", "file": "t.csv"}}

    @pytest.fixture
    def deliver(self, tmp_path):
        clone, days = tmp_path / "clone", count(1)
        subprocess.run(["git", "init", "-q", clone], check=True)

        def commit(content):
            (clone / "t.csv").write_bytes(content)
            env = {"PATH": os.environ["PATH"], "GIT_COMMITTER_DATE": f"2024-01-{next(days):02}T12:00:00Z"}
            for command in ["add", "."], ["-c", "user.name=A", "-c", "user.email=a@example.com", "commit", "-qm", "x"]:
                subprocess.run(["git", *command], cwd=clone, env=env, check=True)

        return commit


class TestParquet(OutputSuite):
    @pytest.fixture
    def entries(self, tmp_path):
        (tmp_path / "tables").mkdir()
        return {"parquet": tmp_path / "tables"}

    @pytest.fixture
    def make_foreign_table(self, tmp_path):
        return lambda name: pq.write_table(pa.table({"n": [1]}), tmp_path / f"tables/{name}.parquet")


class TestVCard(FormatSuite):
    @pytest.fixture
    def sample(self):
        cards = [
            "UID:card-1\r\nFN:Ada Exam\r\n ple\r\nTEL;TYPE=work:1\r\nitem1.TEL:2",
            "UID:card-2\r\nFN:Sample\\, Zoë",
            'UID:card-3\r\nFN;X-NOTE="a:b":Bo\r\nTEL:3',
        ]
        rows = [
            {"uid": "card-1", "name": "Ada Example", "phone": "1/2"},
            {"uid": "card-2", "name": "Sample, Zoë", "phone": None},
            {"uid": "card-3", "name": "Bo", "phone": "3"},
        ]
        content = "".join(f"BEGIN:VCARD\r\nVERSION:4.0\r\n{card}\r\nEND:VCARD\r\n" for card in cards)
        return SampleFile("team.vcf", content.encode(), rows, {"type": "vcf", "options": {"separator": "/"}})
