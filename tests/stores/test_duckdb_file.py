"""The warehouse file stays open to DuckDB 1.x clients."""

import duckdb

from support.site import ids

OWN = """
    CREATE SEQUENCE numbers; CREATE TABLE mine (id INT PRIMARY KEY DEFAULT nextval('numbers'), note TEXT);
    INSERT INTO mine (note) VALUES ('kept'); COMMENT ON TABLE mine IS 'my own';
    CREATE VIEW notes AS SELECT note FROM mine; CREATE MACRO twice(x) AS 2 * x
"""


def load_into_a_new_format_file(site, statements):
    file = site.root / "data/warehouse.duckdb"
    file.parent.mkdir(exist_ok=True)
    with duckdb.connect(file) as db:
        db.execute(statements)
        assert version(db) == "v2"
    site.day(1, ids(1, 2))
    site.run()
    assert len(site.history()) == 2 and not list(file.parent.glob("*.copy*"))
    return duckdb.connect(file)


def version(db):
    return db.sql("SELECT tags['storage_version'][:2] FROM duckdb_databases() WHERE path IS NOT NULL").fetchall()[0][0]


def test_a_file_in_the_new_format_is_converted_with_what_its_users_made(embedded):
    with load_into_a_new_format_file(embedded, OWN) as db:
        assert version(db) == "v1"
        assert db.sql("SELECT note, twice(2), nextval('numbers') FROM notes").fetchall() == [("kept", 4, 2)]
        assert db.sql("SELECT comment FROM duckdb_tables() WHERE table_name = 'mine'").fetchall() == [("my own",)]


def test_a_file_that_cannot_be_converted_is_used_as_it_is(embedded):
    with load_into_a_new_format_file(embedded, "CREATE TABLE mine AS SELECT 7::VARIANT AS v") as db:
        assert version(db) == "v2"
        assert db.sql("SELECT v::INT FROM mine").fetchall() == [(7,)]


def test_a_file_in_an_older_format_keeps_it(embedded):
    file = embedded.root / "data/warehouse.duckdb"
    file.parent.mkdir(exist_ok=True)
    with duckdb.connect() as db:
        db.execute(f"ATTACH '{file}' (STORAGE_VERSION 'v1.0.0')")
    embedded.day(1, ids(1, 2))
    embedded.run()
    with duckdb.connect(file) as db:
        assert db.sql("SELECT tags.storage_version FROM duckdb_databases() WHERE path NOTNULL").fetchall() == [
            ("v1.0.0+",)
        ]


def test_a_damaged_file_is_not_taken_for_one_in_use_whatever_its_path(embedded):
    file = embedded.root / "conflicts/Could not set lock on file/warehouse.duckdb"
    file.parent.mkdir(parents=True)
    file.write_bytes(b"x" * 20_000)
    embedded.settings(warehouse=str(file), wait=0)
    embedded.day(1, ids(1, 2))
    assert "If the file is damaged" in embedded.run(code=1)
