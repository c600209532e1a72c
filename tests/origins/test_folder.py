import pytest

from tallybook.adapters.origins.base import ChangingError
from tallybook.adapters.origins.folder import FolderOrigin

FILES = ["a.csv", "B.CSV", "c.txt", "2024/d.csv", "2024/01/e.csv"]
LEFTOVERS = [
    ".DS_Store",
    "._a.csv",
    "~$a.csv",
    "a.csv.part",
    "a.csv~",
    "Thumbs.db",
    "_SUCCESS",
    "__MACOSX/a.csv",
    ".git/a.csv",
]


@pytest.fixture
def root(tmp_path):
    for name in FILES + LEFTOVERS:
        path = tmp_path / "p [1]/in" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("x")
    return tmp_path / "p [1]"


def listed(pattern, root):
    return {listed.name for listed in FolderOrigin(pattern, root).listing()}


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("in/*.csv", "a.csv B.CSV"),
        ("./in/[ac].*", "a.csv c.txt"),
        ("in", "a.csv B.CSV c.txt"),
        ("in/", "a.csv B.CSV c.txt"),
        ("in/a.csv", "a.csv"),
        ("in/*/*.csv", "2024/d.csv"),
        ("i?/a.csv", "in/a.csv"),
        ("in/2024/**/*.csv", "d.csv 01/e.csv"),
        ("in/**/01/*", "2024/01/e.csv"),
        ("in/**", " ".join(FILES)),
        ("elsewhere/*", ""),
    ],
)
def test_a_file_is_named_by_its_path_below_the_fixed_part(pattern, names, root):
    assert listed(pattern, root) == set(names.split())


def test_links_are_followed_but_not_in_circles(root):
    for name, target in {"up": ".", "self": "self", "broken": "gone", "link.csv": "a.csv"}.items():
        (root / "in" / name).symlink_to(target)
    assert listed("in/**", root) == {*FILES, "link.csv"}


@pytest.mark.parametrize("change", [lambda path: path.write_text("more"), lambda path: path.unlink()])
def test_a_file_that_changes_after_the_listing_is_not_taken(change, root):
    origin = FolderOrigin("in/a.csv", root)
    [listed] = origin.listing()
    assert b"".join(origin.fetch(listed)) == b"x"
    change(root / "in/a.csv")
    with pytest.raises(ChangingError):
        list(origin.fetch(listed))


def test_a_wide_pattern_does_not_reach_into_the_lake(embedded):
    embedded.config(files="**/*.csv")
    embedded.day(1, "id,v\n1,a\n")
    embedded.run()
    embedded.run()
    assert [delivery["name"] for delivery in embedded.read("status", "t")] == ["inbox/t_2024-01-01.csv"]
