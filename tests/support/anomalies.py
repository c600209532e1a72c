"""For each hold that compares cells with the live ones, a second file that it holds."""

GOOD = ("K{n}", "{n}", "Köln {n}")
# By rule, the wrong file's cells, and the first key's cell before and after as the console shows them.
ANOMALIES = {
    "rescaled": (("K{n}", "{n}00", "Köln {n}"), ["10", "1000"]),
    "one_value": (("K{n}", "{n}", "none"), ["Köln 10", "none"]),
    "reencoded": (("K{n}", "{n}", "KÃ¶ln {n}"), ["Köln 10", "KÃ¶ln 10"]),
    "respelled": (("K\u200b{n}", "{n}", "Köln {n}"), ["K10", "K<U+200B>10"]),
}


def hold_for(site, rule):
    """Load 60 good rows, and have the next day's file held by this rule. Return that file's name."""
    site.config(columns={"id": "text", "price": "integer", "city": "text"})
    for day, cells in enumerate([GOOD, ANOMALIES[rule][0]], 1):
        name = site.day(day, "id,price,city\n" + "".join(",".join(cells).format(n=n) + "\n" for n in range(10, 70)))
    site.run(code=1)
    return name
