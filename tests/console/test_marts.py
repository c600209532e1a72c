import pytest
import yaml

from support.browser import browser_page
from support.marts import mart
from support.trends import EXAMPLE

SHOPS = """
    SELECT DATE '{{ ds }}' AS date, 90000 + n AS zip, '<b>' || n AS shop, extract(day FROM DATE '{{ ds }}')::INT AS sold
    FROM generate_series(1, 120) AS numbers(n)
"""
CHARTS = [
    {"title": "Sold", "y": "sold"},
    {"title": "Total", "kind": "number", "y": "sold"},
    {"title": "Shops", "kind": "table", "columns": ["zip"], "top": 50},
]


def build(site):
    ready = {"is_open": "SELECT '{{ ds }}' <> '2024-01-04'"}
    mart(site, "sales", SHOPS, end="2024-01-04", ready=ready, charts=CHARTS, dashboard="Shops / all")
    site.run()


def test_marts_of_other_periods(site, console):
    month = "SELECT DATE '{{ ds }}' AS date, 7 AS sold"
    mart(site, "monthly", month, every="month", end="2024-02-29", charts=CHARTS[:2], dashboard="All")
    mart(site, "whole", "SELECT 5 AS sold", every="change", charts=CHARTS[1:2], dashboard="All")
    site.run()
    assert "Values Date Sold 1 Jan 2024 7 1 Feb 2024 7" in console.text("/marts/monthly")
    assert "1 row in the table" in console.text("/marts/whole?to=2024-01-02")
    both = console.text("/dashboards/All")
    assert "Total All rows. Sold 5" in both
    assert "Total 1 Feb 2024 to 29 Feb 2024. Sold 7" in both
    assert "1970" not in console.text("/") + both


@pytest.mark.slow
def test_every_period_that_overlaps_the_chosen_days_is_shown(site, console):
    query = "SELECT DATE '{{ ds }}' AS date, 0.9996::FLOAT8 AS sold"
    for every, end in {"week": "2024-01-28", "month": "2024-07-31", "quarter": "2024-09-30"}.items():
        mart(site, every, query, every=every, end=end, charts=CHARTS[:2], dashboard="All")
    site.run()
    for address, says in {
        "marts/week?from=2024-01-10&to=2024-01-16": "2 rows from 2024-01-08 to 2024-01-21",
        "marts/month?from=2024-02-10&to=2024-02-20": "1 row from 2024-02-01 to 2024-02-29",
        "marts/month?from=2024-3-15&to=2024-06-20": "4 rows from 2024-03-01 to 2024-06-30",
        "marts/quarter?from=2024-05-10&to=2024-05-20": "Total 1 Apr 2024 to 30 Jun 2024. Sold 0.9996",
        "dashboards/All?from=2024-03-15&to=2024-06-20": "Sold 1 Mar 2024 to 30 Jun 2024.",
        "dashboards": "All Sold, Total",
    }.items():
        assert says in console.text(f"/{address}")
    assert 'href="/dashboards/All"' in console.get("/decisions").text


def test_days_ranges_and_pages(site, console):
    build(site)
    latest = console.text("/marts/sales")
    assert "Total 3 Jan 2024. Sold 360" in latest
    assert "2024-01-04 waiting Not ready: is_open." in latest
    assert "120 rows on 2024-01-03" in latest
    assert "Total 2 Jan 2024. Sold 240" in console.text("/marts/sales?to=2024-01-02")
    assert "None of the chosen days is built" in console.text("/marts/sales?from=2024-01-04&to=2024-01-04")

    ranged = "/marts/sales?from=2024-01-02&to=2024-01-03&sort=-zip&page="
    pages = [console.text(f"{ranged}{number}") for number in (1, 2, 3)]
    assert "Values Date Sold 2 Jan 2024 240 3 Jan 2024 360" in pages[0]
    assert "2024-01-03 90120 <b>120 3 2024-01-02 90120 <b>120 2 2024-01-03 90119" in pages[0]
    assert [text.count("<b>") for text in pages] == [100, 100, 40]
    assert "Rows 101 to 120 of 120. Zip 90101" in console.text("/dashboards/Shops%20%2F%20all?sales.2=3")


def test_a_mart_that_is_not_built_and_bad_addresses(embedded, embedded_console):
    mart(embedded, "sales", SHOPS, charts=CHARTS)
    assert "6 not built" in embedded_console.text("/marts/sales")
    assert "'soon' is not a date" in embedded_console.text("/marts/sales?to=soon", 400)
    assert "is after the last" in embedded_console.text("/marts/sales?from=2024-02-01&to=2024-01-01", 400)
    assert "no mart 'other'" in embedded_console.text("/marts/other", 404)
    embedded_console.get("/dashboards/other", 404)
    embedded.run()
    assert "no column 'x'" in embedded_console.text("/marts/sales?sort=x", 400)
    assert "No rows" in embedded_console.text("/marts/sales?to=0001-01-01")


def test_the_trends_charts_show_all_of_a_chosen_days_stories(site, console):
    config = yaml.safe_load((EXAMPLE / "configs/marts/hackernews_github_agg.yaml").read_text())
    stories = """
        SELECT DATE '{{ ds }}' AS date, 'ann' AS submitter, '{{ ds_nodash }}'::BIGINT * 100 + n AS story_id,
            'https://github.com/a/b' AS url, n AS score, 1 AS stars_last_1_day, 2 AS stars_last_7_days,
            3 AS stars_last_28_days, 4 AS forks_last_1_day, 5 AS forks_last_7_days, 6 AS forks_last_28_days
        FROM generate_series(1, 30) AS numbers(n)
    """
    mart(site, "hackernews_github_agg", stories, end="2024-01-02", charts=config["charts"])
    site.run()
    address = "/marts/hackernews_github_agg?to=2024-01-01"
    assert console.get(address).text.count('href="https://news.ycombinator.com/item?id=20240101') == 30
    assert "30 github.com/a/b 1 2 3 4 5 6 ann" in console.text(address)


@pytest.mark.slow
def test_charts_are_drawn_under_the_content_policy(site, console):
    build(site)
    complaints = []
    with browser_page() as page:
        for event in "console", "pageerror":
            page.on(event, lambda complaint: complaints.append(complaint))
        page.set_viewport_size({"width": 390, "height": 800})
        page.goto(f"{console.url}/marts/sales")
        page.get_by_role("link", name="← 2024-01-02").click()
        page.locator(".plot").scroll_into_view_if_needed()
        points = page.locator("canvas[width]").evaluate("canvas => Chart.getChart(canvas).data.datasets[0].data")
        assert [point["y"] for point in points] == [120, 240]
        assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert complaints == []
