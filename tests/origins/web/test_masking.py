"""A secret that a server repeats is never stored, and what the source loads is never changed."""

import bz2
import gzip
import html
import json
from base64 import b64encode, urlsafe_b64encode
from urllib.parse import quote, quote_plus

import pytest

from support.expanding import parquet_of
from support.files import xlsx, zipped
from support.web import Reply
from tallybook.adapters.origins.base import CHUNK_BYTES, OriginError

SECRET = "k3Y/x9+Zq&w 7=é"
SPELLINGS = [
    SECRET,
    quote(SECRET),
    quote_plus(SECRET),
    quote(quote(SECRET, safe=""), safe=""),
    quote(SECRET, safe="").replace("%2F", "%2f"),
    json.dumps(SECRET)[1:-1].replace("/", "\\/").replace("&", "\\u0026"),
    html.escape(SECRET),
    b64encode(SECRET.encode()).decode().rstrip("="),
]
KEY = {"params": {"api_key": "${V}"}}


def stored(opened):
    [listed] = opened.listing()
    return b"".join(opened.fetch(listed))


@pytest.fixture
def page(origin, web, monkeypatch):
    """Return what is stored of an API's answer to a request that had this value."""

    def fetched(value, answer, login=KEY, path="/", **entries):
        monkeypatch.setenv("V", value)
        web.routes[path.replace("${V}", value)] = answer
        api = {"url": web.url + path, "every": "month"} | login
        return json.loads(stored(origin(api=api, **{"format": {"records": "data"}} | entries)))

    return fetched


@pytest.fixture
def download(origin, web, monkeypatch):
    """Return what is stored of a file that was asked for with this value."""

    def fetched(value, content, name="t.csv", login=KEY):
        monkeypatch.setenv("V", value)
        web.routes[f"/{name}"] = content
        return stored(origin(files=f"{web.url}/{name}", http=login))

    return fetched


def test_each_spelling_is_masked_wherever_the_chunks_end(download):
    before = [" " * (CHUNK_BYTES - 5 - len(spelling)) for spelling in SPELLINGS]
    error_page = "<html>" + "".join(map(str.__add__, before, SPELLINGS))
    assert download(SECRET, error_page).decode() == "<html>" + "".join(f"{spaces}***" for spaces in before)


@pytest.mark.parametrize("value", ["SEKRITkey123", "0b9e4c1a-77aa-4f0e-9d55-3c2f0a1b6e7d"])
@pytest.mark.parametrize(
    "login",
    [
        {"params": {"appid": "${V}"}},
        {"params": {"q": "v2:${V}"}},
        {"headers": {"X-Own": "${V}"}},
        {"auth": {"bearer": "${V}"}},
    ],
)
def test_a_secret_is_masked_whatever_it_was_sent_as(page, login, value):
    answer = {"self": f"/?a={value}", "data": [{"id": 1, "v": "a", "by": value}]}
    assert page(value, answer, login) == {"self": "/?a=***", "data": [{"id": 1, "v": "a", "by": "***"}]}


@pytest.mark.parametrize(("value", "mask"), [("1", "0"), ("id", "***"), ("test", "***"), ("data", "***")])
def test_a_common_secret_is_masked_where_it_is_echoed_and_stays_in_the_data(page, value, mask):
    def answer(echo):
        records = [{"id": 1, "v": value, "note": f"/?sort_api_key={value}&api_key={value}.5"}]
        return {"self": f"/?api_key={echo}&page=1", "asked": {"apiKey": echo}, "total": 1, "data": records}

    assert page(value, answer(value)) == answer(mask)


@pytest.mark.parametrize("value", ["Zq7x9", "abc", "test"])
def test_a_short_secret_that_no_record_has_is_masked_in_any_words(page, value):
    records = [{"id": 1, "v": f"con{value}ant"}]
    assert page(value, {"note": f"Key {value} ends", "data": records}) == {"note": "Key *** ends", "data": records}


@pytest.mark.parametrize(
    ("login", "path", "echo"),
    [
        ({"auth": {"bearer": "${V}"}}, "/", "Bearer {}"),
        ({"auth": {"basic": {"user": "ann", "password": "${V}"}}}, "/", "https://ann:{}@host"),
        ({"headers": {"X-Api-Key": "${V}"}}, "/", "x-api-key: {}"),
        (KEY, "/v1/${V}/rows", "/v1/{}/rows"),
    ],
)
def test_a_common_secret_is_known_by_what_it_was_sent_with(page, login, path, echo):
    records = [{"id": 1, "v": "ab"}]
    answer = page("ab", {"request": echo.format("ab"), "data": records}, login, path)
    assert answer == {"request": echo.format("***"), "data": records}


@pytest.mark.parametrize("value", ["test", "SEKRITkey123"])
@pytest.mark.parametrize("start", ["", "?", "/?"])
def test_a_secret_within_base64_is_masked(page, value, start):
    cursor = urlsafe_b64encode(f"{start}api_key={value}&page=2".encode()).decode()
    assert "***" in page(value, {"state": cursor, "data": [{"id": 1}]})["state"]


@pytest.mark.parametrize(("value", "cell"), [("SEKRITkey123", "x{}y"), ("Zq7x9", "{}"), ("test", "/?api_key={}")])
def test_an_answer_is_refused_if_masking_would_change_what_is_loaded(download, value, cell):
    cell = cell.format(value)
    with pytest.raises(OriginError, match=r"not stored.*the column v") as refusal:
        download(value, f"id,v\n1,{cell}\n")
    assert value not in str(refusal.value)


def test_a_page_is_refused_if_masking_would_change_a_value_or_its_date(page):
    with pytest.raises(OriginError, match="the column v"):
        page("SEKRITkey123", {"data": [{"id": 1, "v": "SEKRITkey123"}]})
    with pytest.raises(OriginError, match="as_of"):
        page("202401310900", {"at": "202401310900", "data": [{"id": 1}]}, as_of={"column": "at"})


def test_a_column_under_a_new_header_counts_as_loaded(download):
    with pytest.raises(OriginError, match="lacks by name"):
        download("SEKRITkey123", "id,value\n1,SEKRITkey123\n")


def test_for_a_wrangle_hook_only_the_request_is_masked(site, page):
    (site.root / "source_defs").mkdir(exist_ok=True)
    (site.root / "source_defs/t.py").write_text("def wrangle(path):\n    return path\n")
    assert page("Zq7x9", {"self": "/?api_key=Zq7x9", "data": []}) == {"self": "/?api_key=***", "data": []}
    with pytest.raises(OriginError, match="hook may read"):
        page("Zq7x9", {"by": "Zq7x9", "data": []})


def test_a_column_named_like_the_parameter_is_an_echo_only_if_it_has_nothing_else(page, download):
    records = [{"id": 1, "v": "a", "api_key": "ab"}, {"id": 2, "api_key": "cd"}]
    assert page("ab", {"data": records}) == {"data": records}
    assert page("ab", {"data": records[:1]}) == {"data": [{"id": 1, "v": "a", "api_key": "***"}]}


def test_a_csv_column_that_only_repeats_a_common_secret_is_refused(download):
    with pytest.raises(OriginError, match="a column of its own"):
        download("ab", "id,v,api_key\n1,a,ab\n")


def test_a_value_of_plain_words_is_masked_around_the_records(page):
    answer = {"self": "/?a=open-sesame", "asked": {"a": "open-sesame"}, "data": [{"id": 1}]}
    masked = {"self": "/?a=***", "asked": {"a": "***"}, "data": [{"id": 1}]}
    assert page("open-sesame", answer, {"params": {"a": "${V}"}}) == masked


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("region", "eu"),
        ("region", "eu-west-1"),
        ("since", "2024-01-31"),
        ("since", "2024-01-31T09:00:00Z"),
        ("since", "20240131T090000Z"),
        ("isin", "US0378331005"),
        ("account", "12345678"),
        ("token", "bitcoin"),
        ("org_id", "0b9e4c1a-77aa-4f0e-9d55-3c2f0a1b6e7d"),
    ],
)
def test_a_harmless_variable_stays_in_the_data(page, origin, web, name, value):
    records, login = [{"v": value, "link": f"/?{name}={value}"}], {"params": {name: "${V}"}}
    assert page(value, {"data": records}, login) == {"data": records}
    web.routes["/t.csv"] = f"v\n{value}\n"
    assert stored(origin(api=None, files=f"{web.url}/t.csv", http=login, format=None)) == f"v\n{value}\n".encode()


def test_a_title_is_masked_in_a_compressed_download(download):
    text = "Report for ?api_key={}\n\nid,v\n1,test\n"
    masked = download("test", bz2.compress(text.format("test").encode()), "t.csv.bz2")
    assert gzip.decompress(masked).decode() == text.format("***")


BINARY = {
    "t.csv.gz": lambda cell: gzip.compress(f"id,v\n1,{cell}\n".encode()),
    "t.zip": lambda cell: zipped({"t.csv": "id,v\n1,a\n", "readme.txt": f"{cell} " * 9}),
    "t.xlsx": lambda cell: xlsx([["id", "v"], [1, cell]]),
    "t.parquet": lambda cell: parquet_of([f"{cell} " * 99], write_statistics=False),
    "t.csv": lambda cell: f"id,v\n1,{cell}\n".encode("utf-16"),
}


@pytest.mark.parametrize("name", BINARY)
def test_a_binary_download_is_stored_as_it_came_or_not_at_all(download, name):
    assert download("SEKRITkey123", content := BINARY[name]("other"), name) == content
    assert download("test", content := BINARY[name]("test"), name) == content
    with pytest.raises(OriginError, match="not stored"):
        download("SEKRITkey123", BINARY[name]("SEKRITkey123"), name)


@pytest.mark.parametrize(
    ("value", "path", "name"),
    [
        ("1", "/t_2024-01-31.csv?appid=${API_KEY}", "t_2024-01-31.csv"),
        ("Zq7x9", "/t_${API_KEY}.csv", "t_.csv"),
        ("ab", "/abc/${API_KEY}", "abc"),
        ("eu", "/t.csv?region=${REGION}", "t_region=eu.csv"),
    ],
)
def test_a_short_secret_is_in_no_name_or_version(origin, web, monkeypatch, value, path, name):
    monkeypatch.setenv("API_KEY", value)
    monkeypatch.setenv("REGION", value)
    web.routes[path.partition("?")[0].replace("${API_KEY}", value)] = Reply("id,v\n", headers={"ETag": '"7-Zq7x9"'})
    [listed] = origin(files=web.url + path).listing()
    assert listed.name == name
    assert ("Zq7x9" in listed.version) == (value != "Zq7x9")


@pytest.mark.parametrize("name", ["isin", "account_number", "tenant"])
def test_a_random_value_that_says_what_the_data_is_about_is_data(page, name):
    answer = {"data": [{"id": 1, "v": "GB00B03MLX29"}]}
    assert page("GB00B03MLX29", answer, {"params": {name: "${V}"}}) == answer


@pytest.mark.parametrize(("value", "echo"), [("9f86d081aabb", b"9F86D081AABB"), ("pässw0rd", b"p\xe4ssw0rd")])
def test_an_echo_in_another_case_or_in_latin_1_is_masked(download, value, echo):
    assert download(value, b"<html>Invalid key " + echo) == b"<html>Invalid key ***"


@pytest.mark.parametrize("answer", ["<html>Invalid key abc</html>", '{"error": "Invalid key abc"}'])
def test_an_error_page_with_a_short_secret_is_refused(download, answer):
    with pytest.raises(OriginError, match="error page"):
        download("abc", answer, "t.json")
