"""Works out the SVG paths of small charts and of shapes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import floor, isfinite, log10

import shapely

CHART_WIDTH, CHART_HEIGHT = 160, 32
SHAPE_SIZE, MARGIN = 120, 8


def line(values: Sequence[float]) -> str:
    """Return a path through evenly spaced values, on a scale from zero. A single value is a level line."""
    heights = _heights(values) * (2 if len(values) == 1 else 1)
    return "M" + "L".join(f"{n * CHART_WIDTH / (len(heights) - 1):.1f} {y:.1f}" for n, y in enumerate(heights))


def bars(values: Sequence[float]) -> str:
    step = CHART_WIDTH / len(values)
    return "".join(
        f"M{(n + 0.5) * step:.1f} {CHART_HEIGHT}V{min(y, CHART_HEIGHT - 2):.1f}"
        for n, y in enumerate(_heights(values))
        if values[n]
    )


def _heights(values: Sequence[float]) -> list[float]:
    top = max(values) or 1
    return [CHART_HEIGHT - value / top * (CHART_HEIGHT - 2) for value in values]


@dataclass(frozen=True)
class Drawing:
    """Shapes on one scale, so that a move shows."""

    paths: dict[str, dict[str, str]]  # of each WKT text, by `area`, `line` and `point`
    bar: float = 0  # the width of the scale bar; a lone point has none
    length: float = 0  # what the bar measures, in the shapes' own coordinates


def outlines(texts: Iterable[str | None]) -> Drawing:
    shapes = {text: shapely.from_wkt(text, on_invalid="ignore") for text in set(texts) if text}
    shapes = {text: shape for text, shape in shapes.items() if shape is not None and isfinite(sum(shape.bounds))}
    if not shapes:
        return Drawing({})
    left, bottom, right, top = shapely.total_bounds(list(shapes.values()))
    extent = max(right - left, top - bottom)
    scale = (SHAPE_SIZE - 2 * MARGIN) / (extent or 1)

    def path(part: shapely.Geometry) -> str:
        points = (shapely.get_coordinates(part) - ((left + right) / 2, (bottom + top) / 2)) * (scale, -scale)
        return "M" + "L".join(f"{x:.1f} {y:.1f}" for x, y in points + SHAPE_SIZE / 2)

    drawn = {}
    for text, shape in shapes.items():
        paths = dict.fromkeys(("area", "line", "point"), "")
        for part in _parts(shape.simplify(0.2 / scale)):
            if isinstance(part, shapely.Polygon):
                paths["area"] += "".join(f"{path(ring)}Z" for ring in shapely.get_rings(part))
            elif isinstance(part, shapely.Point):
                paths["point"] += f"{path(part)}h0"
            else:
                paths["line"] += path(part)
        drawn[text] = {kind: steps for kind, steps in paths.items() if steps}
    length = _round_below(extent / 2) if extent else 0
    return Drawing(drawn, length * scale, length)


def _round_below(number: float) -> float:
    """Return the largest of 1, 2, 5, 10, 20 and so on, or of their tenths, that a positive number reaches."""
    power = 10.0 ** floor(log10(number))
    return next((step * power for step in (5, 2) if step * power <= number), power)


def _parts(shape: shapely.Geometry) -> Iterator[shapely.Geometry]:
    if hasattr(shape, "geoms"):
        for part in shape.geoms:
            yield from _parts(part)
    elif not shape.is_empty:
        yield shape
