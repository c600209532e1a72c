"""`list_files` and `extract`."""

import pytest

from support.site import ids


@pytest.mark.parametrize("content", ["DATA", "DATA.decode()", "io.BytesIO(DATA)", "iter([DATA[:3], DATA[3:]])"])
def test_hooks_need_no_files_and_fetch_each_version_once(embedded, define, content):
    embedded.config(files=None)
    for version, value in (1, "a"), (1, "unseen"), (2, "b"):
        define(f"""
            import io
            DATA = b"id,v\\n1,{value}\\n"
            def list_files(): return {{"../../t_2024-01-01.csv": {version}}}
            def extract(name): return {content}
        """)
        embedded.run()
        assert embedded.show() == [(1, "ab"[version - 1])]
    assert [file.name for file in embedded.root.glob("data/lake/t/raw/*/*/*")] == ["t_2024-01-01.csv"] * 2


@pytest.mark.parametrize(("files", "folder"), [("inbox/*", ""), (None, "inbox/")])
def test_list_files_alone_chooses_files(embedded, define, files, folder):
    embedded.config(files=files)
    name = folder + embedded.day(1, ids(1, 2))
    embedded.day(2, ids(1, 3))
    define(f"def list_files(): yield {name!r}")
    embedded.run()
    assert [(d["name"], d["rows"]) for d in embedded.read("status", "t")] == [(name, 2)]


def test_an_extract_that_breaks_off_is_no_delivery_and_stops_no_other(embedded, define):
    embedded.config(files=None)
    define("""
        def list_files(): return ["t_2024-01-01.csv", "t_2024-01-02.csv"]
        def extract(name):
            yield "id,v\\n1,a\\n"
            assert name.endswith("2.csv")
    """)
    assert "source_defs/t.py, line 4: extract raised AssertionError" in embedded.run(code=1)
    assert [d["name"] for d in embedded.read("status", "t")] == ["t_2024-01-02.csv"]


def test_without_files_something_must_list_them(embedded, define):
    embedded.config(files=None)
    define("def extract(name): ...")
    assert "list_files" in embedded.run(code=2)


def test_a_local_file_is_previewed_without_the_fetching_hooks(embedded, define):
    embedded.config(files=None)
    define("def list_files(): raise OSError\ndef extract(name): raise OSError")
    assert "v2" in embedded.cli("preview", "t", f"inbox/{embedded.day(1, ids(1, 2))}").output
