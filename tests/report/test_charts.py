import pytest

from support.marts import mart, rebuilt_by
from tallybook.project import Project
from tallybook.service.attention.inbox import needs_attention
from tallybook.ui.report.widgets import rounded

SALES = "SELECT DATE '{{ ds }}' AS date, v AS shop, id AS sold FROM {{ as_of('t') }}"
LINE = {"title": "Sold", "y": "sold"}


def with_charts(site, *charts):
    mart(site, "sales", SALES, end="2024-01-03", charts=list(charts))


def deliver(site):
    site.day(1, "id,v\n1,a\n2,b\n")
    site.day(3, "id,v\n1,a\n2,b\n4,a\n1000,c\n")


def test_each_kind_and_that_charts_build_nothing_again(site, report):
    deliver(site)
    with_charts(site)
    site.run()
    with_charts(
        site,
        {"title": "All days", "y": "SOLD"},
        {"title": "Split", "y": "sold", "split": "shop", "top": 2, "days": 2},
        {"title": "Stack", "kind": "bar", "y": "sold", "split": "shop", "top": 2, "days": 2},
        {"title": "Ranked", "kind": "bar", "x": "shop", "y": "sold", "top": 2},
        {"title": "Total", "kind": "number", "y": "sold"},
        {"title": "Rows", "kind": "table", "columns": ["shop", "date"], "y": "sold", "top": 2},
        {
            "title": "Query",
            "y": "n",
            "sql": "SELECT date, count(*) AS n FROM marts.sales WHERE date < '{{ ds }}' GROUP BY 1",
        },
    )
    assert rebuilt_by(site, site.run, "sales") == [[]]
    page = report(site)
    assert page.attention == "Nothing needs attention"
    assert page.series("All days") == {"SOLD": [3, 3, 1007]}
    assert page.series("Split") == {"c": [None, 1000], "a": [1, 5]}
    assert page.series("Stack") == {"c": [None, 1000], "a": [1, 5], "1 other": [2, 2]}
    assert (page.plots["Ranked"]["labels"], page.series("Ranked")) == (["c", "a"], {"Sold": [1000, 5]})
    assert "Total 3 Jan 2024. Sold 1,007" in page.text
    assert "Top 2 of 4 rows. Shop Date c 3 Jan 2024 a 3 Jan 2024" in page.text
    assert page.series("Query") == {"N": [2, 2]}


def test_a_long_series_is_averaged(embedded, report):
    deliver(embedded)
    with_charts(embedded, {"title": "Long", "x": "n", "y": "n", "sql": "SELECT unnest(range(1200)) AS n"})
    embedded.run()
    page = report(embedded)
    assert page.series("Long") == {"N": list(range(1, 1200, 3))}
    assert "Each point is the mean of 3" in page.text


def test_a_faulty_chart_or_mart_leaves_the_rest(site, report):
    deliver(site)
    faults = {
        "no column 'slod'. Did you mean 'sold'?": {"y": "slod"},
        "shop is not a number": {"y": "shop"},
        "may read only marts": {"y": "id", "x": "v", "sql": "SELECT id, v FROM history.t"},
        "failed on a value": {"y": "n", "sql": "SELECT date, shop::INT AS n FROM marts.sales"},
    }
    with_charts(site, *({"title": "Faulty"} | chart for chart in faults.values()), LINE)
    mart(site, "broken", "SELECT FROM WHERE")
    mart(site, "failing", "SELECT DATE '2000-01-01' AS date")
    assert "3 days not built" in report(site).attention
    site.run(code=2)
    page = report(site)
    for expected in *faults, "tallybook check marts.broken", "tallybook preview marts.failing 2024-01-01":
        assert expected in page.attention
    assert list(page.series("Sold")) == ["Sold"]


@pytest.mark.parametrize(
    ("chart", "message"),
    [
        (LINE | {"kind": "lines"}, "charts.0.kind: 'lines' is not valid. Did you mean 'line'?"),
        ({"title": "Sold"}, "charts.0.y: is missing"),
        (LINE | {"links": "shop"}, "charts.0.links: has no meaning for `kind: line`"),
        (LINE | {"y": ["a", "b"], "split": "shop"}, "charts.0.split: needs a single `y`"),
        (LINE | {"sql": "SELECT 1", "days": 2}, "charts.0.days: has no meaning beside `sql`"),
        (LINE | {"y": "dat"}, "there is no column 'dat'. Did you mean 'date'?"),
    ],
)
def test_check_finds_mistakes(embedded, chart, message):
    with_charts(embedded, chart)
    assert message in embedded.cli("check", code=2).output


def test_a_line_has_gaps_for_days_that_wait_or_are_empty(embedded, report):
    query = "SELECT DATE '{{ ds }}' AS date, 5 AS sold WHERE '{{ ds }}' <> '2024-01-03'"
    own = LINE | {"title": "Own", "sql": "SELECT date, sold FROM marts.sales"}
    mart(embedded, "sales", query, ready="SELECT '{{ ds }}' <> '2024-01-05'", charts=[LINE, own])
    embedded.run()
    page = report(embedded)
    assert page.series("Sold") == page.series("Own") == {"Sold": [5, 5, None, 5, None, 5]}
    assert "Values Date Sold 1 Jan 2024 5 2 Jan 2024 5 3 Jan 2024 – 4 Jan" in page.text


def test_a_day_that_failed_its_check_is_marked(embedded, report):
    total = LINE | {"title": "Total", "kind": "number", "days": 6}
    query, check = "SELECT DATE '{{ ds }}' AS date, 5 AS sold", "SELECT '{{ ds }}' <> '2024-01-02'"
    mart(embedded, "sales", query, checks=check, charts=[LINE, total])
    embedded.run(code=1)
    page = report(embedded)
    assert page.plots["Sold"]["marked"] == [1]
    assert "Includes 1 day that failed: 2 Jan 2024. Sold 30" in page.text


def test_rows_only_at_month_ends_are_shown(embedded, report):
    query = "SELECT DATE '{{ ds }}' AS date, 7 AS sold WHERE '{{ ds }}' = '2024-01-31'"
    mart(embedded, "sales", query, start="2024-01-30", end="2024-02-02", charts=[LINE | {"kind": "number"}])
    embedded.run()
    assert "Sold 31 Jan 2024. Sold 7" in report(embedded).text


def test_an_edited_mart_is_out_of_date_and_a_typo_keeps_its_chart(embedded, report):
    def define(value):
        mart(embedded, "sales", f"SELECT DATE '{{{{ ds }}}}' AS date, {value} AS sold", end="2024-01-02", charts=[LINE])

    define("5")
    embedded.run()
    define("typo")
    page = report(embedded)
    assert "out of date" in page.attention
    assert "healthy" not in page.text.partition("Mart Health")[2]
    embedded.run(code=1)
    page = report(embedded)
    assert page.series("Sold") == {"Sold": [5, 5]}
    assert "Includes 2 days that failed" in page.text


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (0.9996, "0.9996"),
        (-0.99996, "-0.99996"),
        (1.004, "1.004"),
        (1999.999, "1,999.999"),
        (0.0004, "0.0004"),
        (1234.567, "1,234.57"),
        (2.5, "2.50"),
        (7.0, "7"),
        (0.1 * 3 * 10, "3"),
        (float("inf"), "inf"),
    ],
)
def test_no_fraction_is_shown_as_a_whole_number(value, shown):
    assert rounded(value) == shown


def test_only_amounts_have_their_digits_grouped(embedded, report):
    query = "SELECT DATE '{{ ds }}' AS date, 90210 AS zip, 12345 AS sold"
    charts = [LINE | {"kind": "table", "columns": ["zip", "sold"]}, LINE | {"title": "Zip", "kind": "bar", "x": "zip"}]
    mart(embedded, "sales", query, end="2024-01-01", charts=charts)
    embedded.run()
    assert report(embedded).text.count("Zip Sold 90210 12,345") == 2


def test_a_chart_of_an_unknown_kind_does_not_stop_the_mart(embedded, report):
    deliver(embedded)
    with_charts(embedded, LINE | {"title": "Pie", "kind": "pie"}, LINE)
    embedded.run(code=0)
    page = report(embedded)
    assert page.series("Sold") == {"Sold": [3, 3, 1007]}
    assert page.attention.count("charts.0.kind: 'pie' is not valid") == 1
    assert [concern.state for concern in needs_attention(Project(embedded.root)).concerns] == ["chart error"]


@pytest.mark.parametrize("line", ["FROM WHERE", "FROM history.nothing", "WHERE '{{ dz }}' > ''"])
def test_a_mistake_in_a_sql_file_names_that_file_and_line(embedded, report, line):
    mart(embedded, "sales", "sales.sql")
    (embedded.root / "configs/marts/sales.sql").write_text(f"-- Sales\nSELECT DATE '{{{{ ds }}}}' AS date\n{line}\n")
    assert "configs/marts/sales.sql, line 3" in report(embedded).attention


def test_a_mistake_in_a_check_names_it_and_preview_shows_it(site, report):
    def define(test):
        check = f"SELECT {test} FROM marts.sales"
        mart(site, "sales", "SELECT '{{ ds }}' AS date, 5 AS sold", end="2024-01-02", checks={"enough": check})

    def preview(code):
        return site.cli("preview", "marts.sales", "2024-01-01", code=code).output

    define("min(slod) > 0")
    site.run(code=1)
    assert "checks.enough" in report(site).attention
    assert "checks.enough" in preview(2)
    define("sum(sold) = 10")
    assert "would fail its checks: enough" in preview(0)
    site.run(code=1)  # the first day is alone in the table when it is checked
    assert "would fail" not in preview(0)


def test_backticks_become_code(embedded, report):
    deliver(embedded)
    with_charts(embedded, LINE | {"y": "slod"})
    page = report(embedded)
    assert "<code>y: slod</code>" in page.html
    assert "`" not in page.text
