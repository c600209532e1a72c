import pytest

from tallybook.errors import ConfigError
from tallybook.project import Project

GOOD = "files: inbox/*\nkey: id\ncolumns:\n  id: integer\n"


def read(site, content, file="u.yaml"):
    (site.root / "configs" / file).write_bytes(content.encode() if isinstance(content, str) else content)
    return Project(site.root).source(file.rpartition(".")[0])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("laod: delta", "laod: unknown entry. Did you mean 'load'?"),
        ("load: snapshots", "load: 'snapshots' is not valid. Did you mean 'snapshot'?"),
        ("key: v", "key: is there twice."),
        ("name: x", "name: unknown entry."),
        ("change_column: op", "change_column: is only for `load: delta`."),
        ("winner: lats", "winner.row: 'lats' is not valid. Did you mean 'last'?"),
        ("winner: {highest: idd}", "winner: 'idd' is not a column. Did you mean 'id'?"),
        ("winner: {highest: id, row: last}", "winner: write first, last"),
        ("as_of: modifed", "as_of: 'modifed' is not a way to date. Did you mean 'modified'?"),
        ("as_of: {format: dd-mm-yyyy}", "as_of.format: a format holds a year"),
        ("as_of: {format: '%Y%k'}", "as_of.format: %k is not known."),
        ("as_of: {format: '%Y', modified: true}", "as_of: give a format or `modified`"),
        ("as_of: {format: %Y}", "found character '%'"),
        ("as_of: {lag: 30}", "as_of.lag: '30' is not a lag. Give whole days, hours or minutes"),
        ("as_of: {lag: -2h}", "as_of.lag: '-2h' is not a lag."),
        ("as_of: {lag: 1 month}", "as_of.lag: '1 month' is not a lag."),
        ("as_of: {lag: 99999999999999d}", "A lag is at most 366 days."),
        ("format: csv", "format: should be a mapping"),
        ("format: {encoding: klingon}", "format.encoding: 'klingon' is not an encoding."),
        ("format: {delimiter: ''}", "format.delimiter: give one or more characters"),
        ("format: {decimal: comma}", "format.decimal: 'comma' is not valid. Choose from: ., ,."),
        ("format: {timezone: Europe/Amsterdm}", "Did you mean 'Europe/Amsterdam'?"),
        ("format: {timezone: localtime}", "format.timezone: 'localtime' is not a time zone."),
        ("limits: {rejects: lots}", "limits.rejects: should be a number."),
        ("limits: {deletes: 101%}", "limits.deletes: should be less than or equal to 100."),
        ("\tv: text", "Indent with plain spaces"),
        ("  v: {type: text, retired: 31/01/2024}", "columns.v.retired: '31/01/2024' is not a date or a time."),
        ("  v: {type: text, retired: true}", "is not a date or a time. Write 2024-01-31"),
        ("  v: {type: text, retired: 2024-01-31, from_name: (a)}", "columns.v.retired: is not for a column of `key`"),
        ("  v:", "columns.v.type: is missing."),
        ("  v: interger", "columns.v.type: 'interger' is not a type. Did you mean 'integer'?"),
        ("  v: varchar(20)", "Did you mean 'text'?"),
        ("  v: decimal", "columns.v.type: give a decimal's digits"),
        ("  v: decimal(39,2)", "columns.v.type: a decimal has 1 to 38 digits"),
        ("  v: {type: text, form: V}", "columns.v.form: unknown entry. Did you mean '"),
        ("  v: {type: text, optional: maybe}", "columns.v.optional: should be true or false."),
        ("  v: {type: text, min: a}", "columns.v.min: is for integer"),
        ("  v: {type: text, pattern: '(?=a)'}", "columns.v.pattern: invalid perl operator"),
        ('  v: {type: text, accepted: ["\\0"]}', "columns.v.accepted.0: holds a NUL"),
        ("  v: {type: integer, min: 0.5}", "columns.v.min: '0.5' is not a value of type integer."),
        ("  v: {type: integer, max: 1e999999}", "columns.v.max: '1e999999' is not a value"),
        ("  v: {type: date, min: 1/1/1900}", "Write it as 2024-01-31."),
        ("  v: {type: date, format: DD/MM/YYYY}", "columns.v.format: 'DD/MM/YYYY' has no year."),
        ("  v: {type: date, format: '%Y%q'}", "%q"),
        ("  v: {type: timestamp, format: '%Y %Z'}", "%Z cannot be read exactly."),
        ("  valid_from: date", "columns.valid_from: Tallybook uses this name itself."),
        ("  ID: text", "columns.ID: another column has this name"),
    ],
)
def test_a_mistake_is_named_by_file_line_and_entry(line, message, embedded):
    with pytest.raises(ConfigError, match=r"^configs/u\.yaml, line 5: ") as raised:
        read(embedded, f"{GOOD}{line}\n")
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("u.yaml", "", "columns: is missing."),
        ("u.yaml", "- a", "should be a mapping"),
        ("u.yaml", GOOD.replace("key: id\n", ""), "key: a snapshot needs a key."),
        ("u.yaml", GOOD + "load: append", "line 2: key: an append source has no key."),
        ("u.yaml", GOOD.replace("integer", "json"), "'id' cannot be a key"),
        ("u.yaml", GOOD.encode() + b"# caf\xe9", "is not UTF-8"),
        ("u.yaml", "a: &a [*a]", "20 levels"),
        pytest.param("u.yaml", "[" * 1000, "nested", id="deep"),
        pytest.param("u.yaml", "#" * (2 << 20), "larger than 1 MB", id="large"),
        ("u.json", '{"files": "x"\n "key": "id"}', "line 2: expected ',' or '}'"),
        ("my-source.yaml", GOOD, "such as my_source."),
        ("t.yml", GOOD, "defines the same source"),
        ("t_current.yaml", GOOD, "is a view or a table of the source t"),
    ],
)
def test_a_file_that_is_wrong_as_a_whole(file, content, message, embedded):
    with pytest.raises(ConfigError) as raised:
        read(embedded, content, file)
    assert file in str(raised.value) and message in str(raised.value)


def test_yaml_does_not_change_what_was_written(embedded):
    more = "  no: &a {type: decimal(12, 2), min: 010}\n  on: {<<: *a, max: 20}\n"
    more += "  v: {type: text, accepted: [NO, 007, 1.10]}"
    columns = read(embedded, GOOD + more).columns
    assert (columns["on"].type, columns["on"].min, columns["on"].max) == ("decimal(12,2)", "010", "20")
    assert columns["v"].accepted == ("NO", "007", "1.10")


def test_json_means_the_same_as_yaml(embedded):
    text = '\ufeff{\r\n\t"files":"inbox\\/*", "key":["id"], "columns":{"id":"integer", "\\ud83d\\ude00":"text"}}'
    assert read(embedded, text, "w.JSON").fingerprint == read(embedded, GOOD + "  😀: text").fingerprint


@pytest.mark.parametrize("command", ["run", "check"])
def test_a_mistake_exits_with_2_and_stops_no_other_source(command, embedded):
    (embedded.root / "configs/a.yaml").write_text(GOOD.replace("key: id", "key: idd"))
    embedded.day(1, "id,v\n1,a\n")
    result = embedded.cli(command, code=2)
    assert "configs/a.yaml, line 2: key: 'idd' is not a column. Did you mean 'id'?" in result.stderr
    assert embedded.show() == ([(1, "a")] if command == "run" else [])


def test_mistakes_in_settings(embedded, monkeypatch):
    embedded.settings(warehose="x")
    assert "tallybook.yaml, line 1: warehose: unknown entry. Did you mean 'warehouse'?" in embedded.run(code=2)
    embedded.settings(lake="${NO_SUCH_VARIABLE}/lake")
    assert "NO_SUCH_VARIABLE is not set" in embedded.run(code=2)
    monkeypatch.setenv("TALLYBOOK_LAKE", "elsewhere")
    embedded.day(1, "id,v\n1,a\n")
    embedded.run()
    assert (embedded.root / "elsewhere").is_dir()
