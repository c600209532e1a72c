"""Which edits of a source's Python count as a change of config."""

import ast

import pytest

from tallybook.config.hook_fingerprint import fingerprint

CODE = """
import os, pandas as pd
RATE = 2
NAMES = {}
NAMES["a"] = "b"
NAMES.update(c="d")
URL = os.environ.get("URL")
def scaled(frame): return frame * RATE
def list_files(): return [URL]
def extract(name): return b"x"
def wrangle(file):
    extract = pd.read_csv(file, sep=f"{RATE:>{RATE}}")
    return scaled(extract).rename(columns=NAMES)
"""


def of(code):
    return fingerprint(ast.parse(code), "wrangle")


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("read_csv", "read_json", True),
        ("RATE = 2", "RATE = 2.0", True),
        ("frame * RATE", "frame + RATE", True),
        ('= "b"', '= "x"', True),
        ('c="d"', 'c="x"', True),
        ("pandas as", "polars as", True),
        ("RATE = 2", "RATE = 2\npd.set_option('x', 1)", True),
        ("RATE = 2", "RATE = (  # why\n  2\n)", False),
        ("RATE = 2", "RATE = 2\n@scaled\ndef plugin(): ...", True),
        ("RATE = 2", "RATE = 2\nimport functools\n@functools.cache\ndef client(): ...", False),
        ("RATE = 2", "RATE = 2\nHEADERS = {}\nHEADERS.update(version=pd.__version__)", False),
        ('"b"', "'b'", False),
        ("(file):\n", '(file):\n    "About it."\n', False),
        ("import os, pandas as pd", "import pandas as pd\nimport json\nimport os", False),
        ("[URL]", "[URL, URL]", False),
        ('b"x"', 'b"y"', False),
        ('"URL"', '"OTHER"', False),
        ("RATE = 2", "RATE = 2\nif __name__ == '__main__':\n    print(wrangle('x'))", False),
    ],
)
def test_what_counts(old, new, counts):
    assert old in CODE
    assert (of(CODE.replace(old, new)) != of(CODE)) == counts


def test_it_is_the_same_in_every_python():
    """Or an upgrade would rebuild every history."""
    assert of(CODE) == "4e6be48290a791bf"
