from contextlib import closing

import pytest

from tallybook.core.engine import Engine


@pytest.fixture
def engine(tmp_path):
    (tmp_path / "scratch").mkdir()
    with closing(Engine(tmp_path / "scratch")) as engine:
        yield engine
