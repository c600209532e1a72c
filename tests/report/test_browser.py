import pytest

from support.browser import browser_page
from support.marts import mart

MARKUP = ["</script><img src=x onerror=alert(1)>", "<a href='/x'>y</a>", "%{x} &amp; <b>b</b>", "javascript:alert(1)"]
ADDRESS = "http://127.0.0.1/a?b='><i>"
FILE = "<img src=x onerror=alert(1)>%{y}_2024-01-01.csv"
COLUMN = "<img src=x>"


@pytest.mark.slow
def test_charts_are_drawn_and_text_stays_text(embedded, report):
    embedded.put(FILE, "id,v\n" + "".join(f"{9 - n},{text}\n" for n, text in enumerate([*MARKUP, ADDRESS])))
    embedded.day(2, f"id,{COLUMN},w\n1,a,b\n")
    charts = [
        {"title": MARKUP[0], "kind": "bar", "x": "v", "y": "id", "split": "v"},
        {"title": "Table", "kind": "table", "links": "v"},
    ]
    query = f"SELECT DATE '{{{{ ds }}}}' AS date, id, v, v AS \"{COLUMN}\" FROM {{{{ as_of('t') }}}}"
    mart(embedded, "m", query, end="2024-01-01", charts=charts)
    embedded.run(code=1)
    address, requests, complaints = report(embedded).path.as_uri(), [], []
    with browser_page() as page:
        page.on("request", lambda request: requests.append(request.url))
        for event in "console", "pageerror", "dialog":
            page.on(event, lambda complaint: complaints.append(complaint))
        page.goto(address)
        plots = page.locator(".plot").all()
        for plot in plots:
            plot.scroll_into_view_if_needed()
            plot.locator("canvas[width]").wait_for()

        drawn = plots[0].locator("canvas").evaluate("canvas => Chart.getChart(canvas).data.labels")
        assert drawn == [*MARKUP, ADDRESS]
        assert [text.strip() for text in page.locator(".plot-legend").first.locator("li").all_text_contents()] == [
            *MARKUP,
            ADDRESS,
        ]
        values = page.locator(".plot-values").nth(1)
        values.locator("summary").press("Enter")
        assert FILE in values.inner_text()
        assert set(page.locator("#dashboard-1 td").all_text_contents()) >= set(MARKUP)
        assert COLUMN in page.locator("#attention").inner_text()
        assert [link.get_attribute("href") for link in page.locator("a:not([href^='#'])").all()] == [ADDRESS]
        assert page.locator("img").count() == 0

        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert (requests, complaints) == ([address], [])

        with page.expect_console_message(lambda message: "Content Security Policy" in message.text):
            page.evaluate("fetch('data:,').catch(() => {})")
