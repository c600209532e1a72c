"""What Tallybook does for other packages' plugins, and with those that are broken."""

import json
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from support.example import contents
from support.site import ids
from tallybook.config.configs import Configs
from tallybook.errors import ConfigError
from tallybook.testing import FormatSuite, SampleFile

NUMBERS = count()  # each package gets a module name of its own, since a process imports a module once
CODE = """
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from pydantic import field_validator
from tallybook.plugins import *

class Login(Model):
    password: Secret | None = None
    limit: int = 1

class Box(OriginPlugin):
    poll_seconds = 77
    box: Login
    def address(self): return "box://user:hunter2@host/in?signature=abc"
    def open(self, context): return self
    def listing(self): return [ListedFile("t_2024-01-01.csv", "", datetime(2024, 1, 1, tzinfo=UTC), "1")]
    def fetch(self, listed): yield b"id,v\\n1,a\\n"

class Shelf(FilesPlugin):
    shelf: Login = Login()
    listing = Box.listing
    def open(self, context): return self
    def fetch(self, listed): yield f"id,v\\n{self.shelf.limit},{from_environment(self.files)}\\n".encode()

class Shout(WrapperPlugin):
    shout: bool
    def wrap(self, origin, context):
        class Shouting:
            listing = origin.listing
            def fetch(self, listed): return map(bytes.upper, origin.fetch(listed))
        return Shouting()

class Options(Model):
    mark: str = "="

def read(path, context):
    return RowTable(["id", "v"], lambda: [line.split(context.options.mark) for line in lines(path)])

def lines(path):
    if not (text := path.read_text()).endswith("\\n"):
        raise UnreadableError("The file is cut off.")
    return text.splitlines()

PAIRS = FormatPlugin(read, Options)
"""
BOX, PAIRS = {"files": None, "box": {"limit": 2}}, {"format": {"type": "pairs"}}


@pytest.fixture
def install(tmp_path_factory, monkeypatch):
    """Lay a package out as an installer does. Return its entry-points file."""

    def installed(more="", package="acme", origins="box=Box shelf=Shelf shout=Shout", formats="pairs=PAIRS"):
        folder, module = tmp_path_factory.mktemp("site"), f"plugin_{next(NUMBERS)}"
        (folder / f"{module}.py").write_text(CODE + more)
        (info := folder / f"{package}-1.2.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.2\n")
        text = f"[tallybook.origins] {origins} [tallybook.formats] {formats}"
        (info / "entry_points.txt").write_text(text.replace(" ", "\n").replace("=", f"={module}:"))
        monkeypatch.syspath_prepend(folder)
        return info / "entry_points.txt"

    return installed


@pytest.fixture
def site(embedded):
    embedded.config(retries=0)
    return embedded


def source(site, **entries):
    site.config(**entries)
    return Configs(site.root).source("t")


def stored(site):
    return b"".join(contents(site.root / "data").values())


def test_an_origin_by_scheme_gets_its_entry_and_variables_and_a_wrapper(site, install, monkeypatch):
    install()
    monkeypatch.setenv("WHERE", "shelf://top")
    site.config(files="${WHERE}", shelf={"limit": 5}, shout=True)
    site.run()
    assert site.show() == [(5, "SHELF://TOP")]


def test_an_origins_entries_change_the_digest_and_not_the_fingerprint(site, install):
    install()
    plain, first, second = source(site), source(site, **BOX), source(site, box={"limit": 3})
    assert (first.poll_seconds, first.origin) == (77, "box://host/in")
    assert plain.fingerprint == first.fingerprint == second.fingerprint and first.digest != second.digest


def test_a_formats_options_count_in_the_fingerprint_unless_they_are_defaults(site, install):
    install()
    options = [{}, {"mark": "="}, {"mark": ":"}]
    unstated, default, other = (source(site, format={"type": "pairs", "options": o}).fingerprint for o in options)
    assert unstated == default != other


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("box:\n  limit: many", "line 4: box.limit: should be a whole number."),
        ("box:\n  limt: 1", "line 4: box.limt: unknown entry. Did you mean 'limit'?"),
        ("box: {password: hunter2}", "line 3: box.password: a secret does not belong in a config."),
        ("boks: {}", "line 3: boks: unknown entry. Did you mean 'box'?"),
        ("sfpt: {}", "line 3: sfpt: unknown entry. Did you mean 'sftp'?"),
        ("vvv: {}", "where, columns, rules, description, enabled, files, parts, engine"),
        ("origin_entries: []", "line 3: origin_entries: unknown entry."),
        ("files: in/*\nbox: {}", "line 4: box: a source has one origin, and this one has `files` too."),
        ("files: box://in/*", "line 3: files: no plugin for box:// is installed."),
        ("shout: true", "files: is missing."),
        ("box: {}\nformat: {type: pears}", "line 4: format.type: 'pears' is not valid. Did you mean 'pairs'?"),
        ("box: {}\nformat:\n type: pairs\n options: {marc: x}", "line 6: format.options.marc: unknown entry. Did you"),
        ("box: {}\nformat: {type: ''}", "line 4: format.type: '' is not valid."),
        ("files: my-box://in/*", "line 3: files: no plugin for my-box:// is installed."),
        ("box: {}\nformat: {options: {mark: x}}", "line 4: format.options: needs `format.type`"),
    ],
)
def test_a_mistake_in_a_plugins_entries_has_its_line(site, install, text, message):
    install()
    (site.root / "configs/t.yaml").write_text(f"key: id\ncolumns: {{id: text}}\n{text}")
    with pytest.raises(ConfigError) as raised:
        Configs(site.root).source("t")
    assert message in str(raised.value) and "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("more", "entries", "message"),
    [
        ("import no_such_module", BOX, "missed the module no_such_module"),
        ("raise SystemExit(0)", PAIRS, "raised SystemExit"),
        ("del Box", BOX, "raised AttributeError"),
        ("Box = PAIRS", BOX, "is no subclass of OriginPlugin"),
        ("PAIRS = read", PAIRS, "is no FormatPlugin"),
        ("class Box(OriginPlugin): box: Login", BOX, "does not define address or open"),
        ("class Box(Box): limits: int = 1", BOX, "has the top-level entry `limits`"),
        ("Box.poll_seconds = '5m'", BOX, "`poll_seconds` that is no number"),
        ("class Box(Box): box: 'Undefined'", BOX, "raised PydanticUndefinedAnnotation"),
    ],
)
def test_a_broken_plugin_is_named_and_spoils_no_schema(site, install, more, entries, message):
    install(more)
    with pytest.raises(ConfigError, match=r"t\.yaml, line \d+: .* of acme 1\.2 is broken: ") as raised:
        source(site, **entries)
    assert message in str(raised.value)
    assert "api" in json.loads(site.cli("schema", "source").stdout)["properties"]


def test_taken_names_and_broken_plugins_stop_no_other_source(site, install):
    install("print('noise'); raise SystemExit(3)", origins="box=Box s3=Box limits=Box", formats="csv=PAIRS")
    install(package="rival", origins="shelf=Shelf", formats="")
    install(package="other", origins="shelf=Shelf", formats="txt=PAIRS")
    install(package="damaged").write_text("[tallybook.origins]\nno equals sign")
    site.config(limits={"deletes": 50})
    site.put("t_2024-01-01.txt", ids(1, 1))
    for name, entry in ("a", "box: {}"), ("b", "files: shelf://in"):
        (site.root / f"configs/{name}.yaml").write_text(f"{entry}\nkey: id\ncolumns: {{id: text}}")
    result = site.cli("run", code=2)
    assert site.show() == [(1, "v1")] and "noise" not in result.stdout
    assert "of other 1.2 is not used, because rival 1.2 claims that name too" in result.output
    faults = [line.split(":")[0] for line in site.cli("doctor", code=1).stdout.splitlines() if "FAULT" in line]
    origins = [f"FAULT origin plugin {name}" for name in ("box", "s3", "limits", "shelf", "shelf")]
    assert faults == [
        *origins,
        "FAULT format plugin csv",
        "FAULT format plugin txt",
        "FAULT source a",
        "FAULT source b",
    ]


def test_a_project_that_uses_only_ours_scans_no_entry_points(site):
    site.put("t_2024-01-01.dat", ids(1, 1))
    (site.root / "configs/u.yaml").write_text(f"enabled: false\n{(site.root / 'configs/t.yaml').read_text()}sftp: {{}}")
    code = """from tallybook.core import plugins; from tallybook.ui.cli import main
plugins._scan = None
main(["run"])"""
    subprocess.run([sys.executable, "-c", code], cwd=site.root, check=True)
    assert site.show() == [(1, "v1")]


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("def address(self): raise KeyError('hunter2')", "raised KeyError while giving its address"),
        ("def open(self, context): raise SystemExit('hunter2')", "raised SystemExit while opening the origin"),
        ("def listing(self): raise OSError('hunter2')", "raised OSError while listing the files"),
        ("def listing(self): return ['a.csv']", "listed something other than a ListedFile"),
        ("def listing(self): return super().listing() * 2", "listed two files under one name"),
        ("def fetch(self, listed): yield b'id,v\\n'; raise KeyError('hunter2')", "raised KeyError while fetching"),
        ("def fetch(self, listed): return b'id,v'", "gave a file as int"),
        ("def listing(self): return [replace(super().listing()[0], place='in/x')]", "listed a file whose place"),
    ],
)
def test_an_origin_that_fails_is_named_and_nothing_of_it_is_stored(site, install, method, message):
    install(f"class Box(Box):\n    {method}")
    site.config(**BOX)
    result = site.cli("run", code=None)
    assert result.exit_code and f"The origin plugin `box` of acme 1.2 {message}" in result.output
    assert b"hunter2" not in stored(site) and not list(site.root.glob("data/lake/t/raw/*"))


@pytest.mark.parametrize("error", ["OriginError", "KeyError"])
def test_a_plugins_error_shows_no_variable_that_its_config_uses(site, install, monkeypatch, error):
    install(f"class Box(Box):\n    def listing(self): raise {error}('No ' + from_environment(self.box.password))")
    monkeypatch.setenv("BOX_LOGIN", "hunter2")
    site.config(files=None, box={"password": "${BOX_LOGIN}"})
    said = site.run(code=1)
    assert "No ${BOX_LOGIN}" in said and "hunter2" not in said and b"hunter2" not in stored(site)


def test_a_file_that_a_wrapper_cannot_read_stops_no_other(site, install):
    install("""class Shout(Shout):
    def wrap(self, origin, context):
        class Picky:
            listing = origin.listing
            def fetch(self, listed):
                if "01-01" in listed.name: raise UnreadableError("It is cut off.")
                return origin.fetch(listed)
        return Picky()""")
    site.config(shout=True)
    site.put("t_2024-01-01.csv", ids(1, 2))
    site.put("t_2024-01-02.csv", ids(1, 1))
    assert "t_2024-01-01.csv: It is cut off." in site.run(code=1)
    assert site.show() == [(1, "v1")]


def test_options_are_stored_as_written_and_a_set_changes_no_digest(site, install):
    install("""class Login(Model): tags: set[int]
class Box(Box): box: Login
class Options(Options):
    tags: set[str]
    split = field_validator("tags", mode="before")(lambda text: text.split())
PAIRS = FormatPlugin(read, Options)""")
    format = {"type": "pairs", "options": {"tags": "c a b", "mark": "="}}
    one, other = (source(site, files=None, box={"tags": tags}, format=format) for tags in ([0, 8], [8, 0]))
    assert one.format.options == {"tags": "c a b"} and one.digest == other.digest


def test_add_imports_no_plugin_that_it_does_not_need(site, install):
    install("Path(__file__).with_name('imported').touch()")
    site.put("u_2024-01-01.csv", ids(1, 2))
    site.cli("add", "u", str(next(site.root.rglob("u_2024*"))))
    schema = Draft202012Validator(json.loads((site.root / "schemas/tallybook-source.json").read_text()))
    assert schema.is_valid({"box": {"limit": 2}, "key": "id", "columns": {"id": "text"}, **PAIRS})
    assert not Path(sys.path[0], "imported").exists()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "once = iter([['1', 'a']]); table = RowTable(['id', 'v'], lambda: once); table.count_records()",
            "start again",
        ),
        (
            "table = RowTable(['id', 'v'], lambda: [['1', 'a']]); one = table.batches; "
            "table.batches = lambda places: [*one(places), *one(places)]",
            "did not number its rows upwards",
        ),
    ],
)
def test_a_table_that_loses_or_misnumbers_rows_loads_nothing(site, install, body, message):
    install(f"def read(path, context): {body}; return table\nPAIRS = FormatPlugin(read)")
    site.put("t_2024-01-01.pairs", "1=a\n")
    assert message in site.run(code=2)
    assert site.status("t_2024-01-01.pairs", "status") != ("loaded",)


def test_a_reader_may_fill_one_list_again_and_again(site, install):
    install("""def rows(path, row=[]):
    for line in lines(path): row[:] = line.split("="); yield row
PAIRS = FormatPlugin(lambda path, context: RowTable(["id", "v"], lambda: rows(path)))""")
    site.put("t_2024-01-01.pairs", "1=a\n2=b\n3=c\n")
    site.run()
    assert site.show() == [(1, "a"), (2, "b"), (3, "c")]


def test_a_format_that_lacks_its_options_fails_only_the_file_with_its_ending(site, install):
    install("class Options(Model): mark: str\nPAIRS = FormatPlugin(read, Options)")
    site.put("t_2024-01-01.pairs", "1=a\n")
    site.put("t_2024-01-02.csv", ids(1, 1))
    assert "needs format.type and format.options" in site.run(code=1)
    assert site.show() == [(1, "v1")]


def test_a_format_that_fails_on_a_file_fails_it_alone_and_stores_no_cell(site, install):
    install("def lines(path): return [str(int(line[0])) + line[1:] for line in path.read_text().splitlines()]")
    site.put("t_2024-01-01.pairs", "§=b\n")
    site.put("t_2024-01-02.pairs", "1=a\n2=b=c\n")
    site.run(code=1)
    status, reason = site.status("t_2024-01-01.pairs", "status", "reason")
    assert status == "failed" and "of acme 1.2 raised ValueError while reading" in reason and "§" not in reason
    assert site.show() == [(1, "a")] and site.rejects("line") == [(2,)]


@pytest.mark.parametrize(
    ("rewrite", "message"),
    [
        ("None", "cannot write its files again"),
        ("lambda path, rows, target, context: target.write_bytes(path.read_bytes())", "would read differently"),
        ("lambda *_: None", "wrote no file"),
    ],
)
def test_a_file_that_a_plugin_does_not_rewrite_is_reported(site, install, rewrite, message):
    install(f"PAIRS = FormatPlugin(read, Options, {rewrite})")
    site.put("t_2024-01-01.pairs", "1=a\n2=b\n")
    site.run()
    said = site.cli("erase", "t", "--key", "2", "--confirm", code=1).output
    assert "t_2024-01-01.pairs" in said and message in said
    assert site.show() == [(1, "a")]


def test_a_source_whose_plugin_has_gone_says_so_and_loses_nothing(site, install, monkeypatch):
    without = list(sys.path)
    install()
    site.config(**PAIRS)
    site.put("t_2024-01-01.pairs", "1=a\n")
    site.run()
    before = contents(site.root / "data/lake/t")
    with monkeypatch.context() as uninstalled:
        uninstalled.setattr(sys, "path", without)
        assert "that plugin is not installed" in site.run(code=2)
        assert "a" in site.cli("sql", "SELECT v FROM history.t_current").stdout
        site.config(format=None)  # the stored config still opens, and the loaded file is not given up unasked
        assert "rebuild" in site.run(code=1)
    site.config(**PAIRS)
    site.run()
    assert site.show() == [(1, "a")]
    assert {n: d for n, d in before.items() if "raw/" in n}.items() <= contents(site.root / "data/lake/t").items()


def test_a_file_whose_ending_has_no_plugin_says_so_and_loads_once_it_has(site, install):
    site.put("t_2024-01-01.pairs", "1=a\n2=b\n")
    assert "No plugin is installed for the ending .pairs" in site.run(code=1)
    install()
    site.run()
    assert site.show() == [(1, "a"), (2, "b")]


@pytest.mark.parametrize("value", ["b", "\x01" * 9], ids=["text", "binary"])
def test_an_erasure_waits_for_the_plugin_that_read_a_file(site, install, monkeypatch, value):
    without = list(sys.path)
    install("PAIRS = FormatPlugin(read, Options, lambda path, rows, target, context: target.write_text('1=a\\n'))")
    site.put("t_2024-01-01.pairs", f"1=a\n2={value}\n")
    site.run()
    with monkeypatch.context() as uninstalled:
        uninstalled.setattr(sys, "path", without)
        assert "install its plugin again" in site.cli("erase", "t", "--key", "2", "--confirm", code=1).output
    site.run()
    assert site.show() == [(1, "a")]


@pytest.mark.parametrize(
    "upgrade", ["def lines(path): raise KeyError", "PAIRS = FormatPlugin(lambda *_: RowTable(['a', 'b'], list))"]
)
def test_an_erasure_waits_while_an_upgraded_plugin_cannot_read_a_loaded_file(site, install, monkeypatch, upgrade):
    install()
    site.put("t_2024-01-01.pairs", "1=a\n2=b\n")
    site.run()
    with monkeypatch.context() as upgraded:
        upgraded.setattr(sys, "path", list(sys.path))
        install(upgrade)
        assert "in the version that read it" in site.cli("erase", "t", "--key", "2", "--confirm", code=1).output
    site.cli("run", code=None)
    assert site.show() == [(1, "a")]


class TestAFormatWithoutRewrite(FormatSuite):
    can_rewrite = False

    @pytest.fixture
    def sample(self, install):
        install()
        return SampleFile(
            "t.pairs", b"1=a\n2=b\n3=\n", [{"id": n, "v": v} for n, v in zip("123", ["a", "b", None], strict=True)]
        )
