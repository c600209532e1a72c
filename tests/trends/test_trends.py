"""The example's tables equal a plain-Python computation, on every warehouse."""

import json
from contextlib import ExitStack
from datetime import UTC, date, datetime
from itertools import groupby

import pytest
import yaml

from support.dagster import Marts, scheduling_instance
from support.trends import EXAMPLE, MARTS, expected, install, tables
from tallybook.config import document
from tallybook.config.source import Source
from tallybook.errors import ConfigError

pytestmark = pytest.mark.slow


@pytest.fixture
def serve(site, monkeypatch):
    """Installs the example, and serves it so many days of generated feeds."""
    monkeypatch.syspath_prepend(EXAMPLE)
    from feeds import Feeds
    from offline import serving

    def start(days):
        feeds = Feeds(date(2024, 1, 1), days)
        for name, value in stack.enter_context(serving(feeds)).items():
            monkeypatch.setenv(name, value)
        return feeds

    install(site)
    with ExitStack() as stack:
        yield start


def edit(site, name, **entries):
    path = site.root / "configs" / name
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | entries, sort_keys=False))


def test_a_day_waits_for_its_24_hours(site, serve, monkeypatch):
    feeds = serve(2)
    monkeypatch.setenv("TRENDS_SUMS_START", "2024-01-02")  # no mart may start after its end
    late = feeds.hours.pop(hour := datetime(2024, 1, 2, 0, tzinfo=UTC))
    assert "Columns that the config does not know" not in site.run()
    assert (before := tables(site)) == expected(feeds)
    assert {row[0] for row in before["github_daily_metrics"]} == {"2024-01-01"}
    assert max(delivery["rows"] for delivery in site.read("status", "hackernews_stories")) > 1_000

    feeds.hours[hour] = late  # which also holds a star of the day before
    site.run()
    assert (after := tables(site)) == expected(feeds)
    assert not set(before["github_daily_metrics"]) <= set(after["github_daily_metrics"])


def test_the_sums_take_in_an_hour_that_is_ten_days_late(site, serve):
    """For speed, events come as one file a day, and so no day waits for 24 of them."""
    feeds = serve(30)
    edit(site, "github_events.yaml", files="inbox/*.jsonl", start=None, end=None)
    edit(site, "marts/github_daily_metrics.yaml", ready=None)
    late = datetime(2024, 1, 20, 5, tzinfo=UTC)

    def deliver(name, hours):
        site.put(f"{name}.jsonl", "".join(json.dumps(event) + "\n" for hour in hours for event in feeds.hours[hour]))

    for day, hours in groupby(sorted(feeds.hours.keys() - {late}), datetime.date):
        deliver(day, hours)
    site.run()
    before, wanted = tables(site), expected(feeds)
    assert before["hackernews_github_agg"] != wanted["hackernews_github_agg"]

    deliver("2024-01-20T05", [late])
    site.run()
    assert tables(site) == wanted
    assert all(wanted.values())
    assert (0,) * 6 in [row[5:] for row in wanted["hackernews_github_agg"]]


def test_dagster_alone_takes_the_feeds_to_the_last_mart(site, serve, monkeypatch, tmp_path_factory):
    """For speed, the sums look back no further than the one day that there is."""
    feeds = serve(1)
    monkeypatch.setenv("TRENDS_SUMS_START", "2024-01-01")
    edit(site, "marts/github_agg.yaml", look_back=0)
    sums = site.root / "configs/marts/github_agg.sql"
    sums.write_text(sums.read_text().replace("-27", "0"))
    with scheduling_instance(tmp_path_factory.mktemp("dagster")) as instance:
        dagster = Marts(site, instance)
        assert all(result.success for result in dagster.settle() + dagster.build())
        assert [dagster.green(name) for name in MARTS] == [[1]] * 4
    built, wanted = tables(site), expected(feeds)
    assert built["github_daily_metrics"] == wanted["github_daily_metrics"]
    assert [row[:5] for row in built["hackernews_github_agg"]] == wanted["hackernews_agg"] != []


def read(name):
    return document.read(EXAMPLE / f"configs/{name}.yaml", name, Source, name=name)


def test_the_real_hosts_are_the_default(monkeypatch):
    for name in "GH_ARCHIVE_URL", "HN_API_URL":
        monkeypatch.delenv(name, raising=False)
    assert read("github_events").files == "https://data.gharchive.org/%Y-%m-%d-%-H.json.gz"
    assert read("hackernews_stories").origin_plugin.api.url == "https://hn.algolia.com/api/v1/search_by_date"


def test_a_url_from_the_environment_is_not_kept_in_the_config(monkeypatch):
    monkeypatch.setenv("GH_ARCHIVE_URL", "http://ann:secret@127.0.0.1")
    assert read("github_events").files == "${GH_ARCHIVE_URL}/%Y-%m-%d-%-H.json.gz"


def test_a_bad_date_from_the_environment_is_a_mistake(monkeypatch):
    monkeypatch.setenv("TRENDS_START", "soon")
    with pytest.raises(ConfigError, match="line 3: start: should be a date"):
        read("github_events")
