"""Every colour of text has the contrast that WCAG asks for, on every ground that the stylesheets put under it."""

import re
from importlib.resources import files
from itertools import product

import pytest

SHEET = (files("tallybook.ui.report") / "page/tallybook.css").read_text()
LIGHT, DARK = (
    {
        name: [int(digits[n : n + 2], 16) for n in (0, 2, 4)]
        for name, digits in re.findall(r"--([\w-]+): #(\w{6})", block)
    }
    for block in re.findall(r":root[^{]*\{(.*?)\}", SHEET.replace("#fff;", "#ffffff;"), re.DOTALL)[:2]
)
TEXTS = "ink", "muted", "link", "ok", "held", "failed"
TINT, HOVER = 0.13, 0.06  # the strongest tint of a text's own colour behind it, and that of a row under the pointer


def mix(colour, share, ground):
    return [share * one + (1 - share) * other for one, other in zip(colour, ground, strict=True)]


def contrast(*colours):
    def luminance(colour):
        red, green, blue = (c / 3294.6 if c <= 10.31 else ((c / 255 + 0.055) / 1.055) ** 2.4 for c in colour)
        return 0.2126 * red + 0.7152 * green + 0.0722 * blue

    darker, lighter = sorted(map(luminance, colours))
    return (lighter + 0.05) / (darker + 0.05)


@pytest.mark.parametrize("theme", [LIGHT, LIGHT | DARK], ids=["light", "dark"])
def test_texts_and_badges_can_be_read(theme):
    assert contrast([0, 0, 0], [255, 255, 255]) == pytest.approx(21)
    texts = {name: theme[name] for name in TEXTS}
    texts |= {name: mix(theme[name], 0.6, theme["ink"]) for name in ("updated", "deleted")}
    grounds = {name: theme[name] for name in ("page", "panel", "chosen")}
    grounds["hovered row"] = mix(theme["muted"], HOVER, theme["panel"])
    ratios = {
        (text, ground, tint): contrast(texts[text], mix(texts[text], tint, grounds[ground]))
        for text, ground, tint in product(texts, grounds, (0, TINT))
    }
    assert {pair: round(ratio, 2) for pair, ratio in ratios.items() if ratio < 4.5} == {}
