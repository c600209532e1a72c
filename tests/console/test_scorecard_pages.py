"""A source's scorecard, and the overview of all."""

COLUMN = "<img src=x>"


def test_a_scorecard_has_counts_and_no_value(embedded, embedded_console):
    site, console = embedded, embedded_console
    assert "Nothing has arrived yet" in console.get("/sources/t/scorecard").text
    site.config(columns={"id": "integer", COLUMN: {"type": "integer", "from": "v"}})
    site.day(1, "id,v\n1,1\n2,secret\n")
    site.put("t_2024-02-01.csv", "id,v\n1,1\n2,2\n")
    site.run()
    page = console.get("/sources/t/scorecard").text
    assert "25% of 4" in page
    assert "&lt;img src=x&gt;" in page
    assert "until the config has an entry like <code>expect" in page
    assert not any(text in page for text in (COLUMN, "secret", "Deadlines"))

    assert 'href="/sources/t?year=2024&amp;day=2024-02"' in page
    listed = console.get("/sources/t?year=2024&day=2024-02").text.partition('id="deliveries"')[2]
    assert ("t_2024-01-01" in listed, "t_2024-02-01" in listed) == (False, True)

    assert console.get("/sources/t/scorecard?format=json&by=column").json() == [
        {"source": "t", "month": "2024-01", "column": COLUMN, "rejected": 1}
    ]
    assert [row["month"] for row in console.get("/scorecard?format=json&from=2024-02").json()] == ["2024-02"]
    assert 'href="/sources/t/scorecard?to=2024-01"' in console.get("/scorecard?to=2024-01").text
    assert "is not a month" in console.get("/sources/t/scorecard?from=May", 400).text
