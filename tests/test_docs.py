"""The docs cannot drift: references are generated, examples run, and links lead somewhere."""

import csv
import io
import re
import runpy
import shlex
import subprocess
import tomllib

import pytest
import yaml

from support.example import REPOSITORY, tallybook
from tallybook.config import document
from tallybook.config.mart import Mart
from tallybook.config.settings import Settings
from tallybook.config.source import Source
from tallybook.model.dating import date_in

DOCS, PACKAGE = REPOSITORY / "docs", REPOSITORY / "platform/tallybook"
PAGES = sorted([*REPOSITORY.glob("*.md"), *DOCS.glob("*.md"), *REPOSITORY.glob("[!.]*/README.md")])
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))


def blocks(page, language):
    return [code for stated, code in FENCED.findall(page.read_text()) if stated == language]


def prose(page):
    return FENCED.sub("", page.read_text())


def table(page, header):
    """The rows of the table with this header, as lists of cells."""
    lines = page.read_text().split(f"{header}\n")[1].partition("\n\n")[0].splitlines()[1:]
    return [[cell.strip() for cell in line[1:-1].split("|")] for line in lines]


def quoted(text):
    return re.findall("`(.+?)`", text)


@pytest.mark.parametrize("name", ["config.md", "commands.md", "marts.md"])
def test_references_are_up_to_date(name):
    text, generate = (DOCS / name).read_text(), runpy.run_path(str(DOCS / "generate.py"))
    assert generate["GENERATED"].search(text)
    assert text == generate["regenerated"](text), "run `make docs`"


def test_every_environment_variable_is_documented():
    used = {name for file in PACKAGE.rglob("*.py") for name in re.findall(r"TALLYBOOK_[A-Z_]+", file.read_text())}
    assert used <= {name for page in PAGES for name in re.findall(r"TALLYBOOK_[A-Z_]+", page.read_text())}


@each_page
def test_links_resolve(page):
    for link in re.findall(r"\]\((?!\w+://)(\S+?)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            headings = re.findall("^#+ (.+)", prose(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], link


def test_the_readme_lists_every_page():
    readme = (REPOSITORY / "README.md").read_text()
    assert [page.name for page in DOCS.glob("*.md") if f"(docs/{page.name})" not in readme] == []


def test_the_architecture_names_real_code():
    paths = [text for text in quoted(prose(DOCS / "architecture.md")) if re.fullmatch(r"[\w/]+(\.py|/)", text)]
    assert paths
    assert [path for path in paths if not (PACKAGE / path).exists() and not (REPOSITORY / path).exists()] == []


def test_yaml_examples_are_valid(tmp_path):
    """A block is settings, a mart, a source or some of its entries; or else it starts with Dagster's file's name."""
    examples = [(page, code) for page in PAGES for code in blocks(page, "yaml")]
    assert examples
    for page, code in examples:
        stated, file = yaml.safe_load(code).keys(), tmp_path / "example.yaml"
        if stated <= Settings.model_fields.keys():
            file.write_text(code)
            document.read(file, page.name, Settings)
        elif code.startswith("# configs/marts/"):
            file.write_text(code)
            document.read(file, page.name, Mart, name="example")
        elif not re.match(r"# .*(dagster|workspace|defs)\.yaml", code):
            origin = {} if stated & {"page", "api"} else {"files": "inbox/*"}
            rest = origin | ({} if "columns" in stated else {"key": "id", "columns": {"id": "text"}})
            file.write_text(
                code + "".join(f"{entry}: {value}\n" for entry, value in rest.items() if entry not in stated)
            )
            document.read(file, page.name, Source, name="example")


def test_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tallybook("init", ".")
    lines = "".join(blocks(DOCS / "commands.md", "sh")).splitlines()
    lines += [text for text in quoted(prose(REPOSITORY / "examples/README.md")) if text.startswith("tallybook ")]
    assert lines
    for line in lines:
        tallybook(*shlex.split(line, comments=True)[1:])
    [query], [program] = blocks(DOCS / "concepts.md", "sql"), blocks(DOCS / "commands.md", "python")
    assert "Example Bakery" in tallybook("sql", query).stdout
    exec(program, {})


def test_the_tutorial_gives_the_output_that_it_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = ""
    for language, code in FENCED.findall((DOCS / "tutorial.md").read_text()):
        if language == "sh":
            for command in filter(None, re.split(r"^(tallybook .*)\n", code, flags=re.MULTILINE)):
                if command.startswith("tallybook "):
                    arguments = shlex.split(command, comments=True)[1:]
                    printed = tallybook(*arguments, code=int(command.endswith("# exits with 1"))).output
                else:
                    subprocess.run(["sh", "-ec", command], check=True)
        elif language == "yaml":
            assert yaml.safe_load(code) == yaml.safe_load((tmp_path / "configs/customers.yaml").read_text())
        else:
            assert " ".join(code.split()) in " ".join(printed.replace("─", "").split())


def test_the_recipes_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tallybook("init", ".")
    tallybook("run")
    for line in "".join(blocks(DOCS / "recipes.md", "sh")).splitlines():
        printed = tallybook(*shlex.split(line, comments=True)[1:]).output
    assert "agree" in printed  # the last recipe verifies what the others left


def test_the_architecture_shows_the_layers_that_the_linter_holds():
    contract, *_ = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    shown = [quoted(packages) for packages, _ in table(DOCS / "architecture.md", "| packages | job |")]
    assert [" | ".join(packages).replace("/", "").replace(".py", "") for packages in shown] == contract["layers"]


def test_names_are_dated_as_documented():
    dated = [(names, as_of) for names, as_of in table(DOCS / "concepts.md", "| name | as_of |") if as_of.endswith("Z")]
    assert dated
    for names, as_of in dated:
        assert {f"{date_in(name):%Y-%m-%dT%H:%M:%SZ}" for name in quoted(names)} == {as_of}


@pytest.mark.parametrize("row", table(DOCS / "config.md", "| type | read | rejected |"), ids=lambda row: row[0])
def test_values_are_read_as_documented(embedded, row):
    [kind], read, rejected = map(quoted, row)
    embedded.config(columns={"id": "integer", "v": kind})
    file = io.StringIO()
    csv.writer(file).writerows([("id", "v"), *enumerate(read + rejected)])
    embedded.day(1, file.getvalue())
    embedded.run()
    assert [(read + rejected)[number] for number, value in embedded.show() if value is not None] == read
    assert len(embedded.rejects("line")) == len(rejected)
