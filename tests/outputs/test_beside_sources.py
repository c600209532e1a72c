"""A source whose pattern also matches the files of an output does not load them."""

from support.site import ids
from tallybook.adapters.origins.folder import FolderOrigin
from tallybook.adapters.origins.own_folders import own_prefixes

THEIRS = {"in/a.parquet", "in/data/tallybook-export.parquet", "in/metadata/a.json", "theirs/_delta_log/0.json"}


def test_a_wide_pattern_does_not_reach_into_an_output(embedded):
    embedded.settings(outputs={"lake": {"delta": "tables"}, "open": {"iceberg": "tables/open"}})
    embedded.day(1, ids(1, 2))
    embedded.run()
    for file in (embedded.root / name for name in THEIRS):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    keys = [path.relative_to(embedded.root).as_posix() for path in embedded.root.rglob("*") if path.is_file()]
    in_folder = [listed.name for listed in FolderOrigin("**", embedded.root).listing()]
    in_bucket = [key for key in keys if not key.startswith(own_prefixes(keys))]
    for listed in in_folder, in_bucket:
        assert {name for name in listed if name.endswith((".parquet", ".json", ".avro"))} == THEIRS
