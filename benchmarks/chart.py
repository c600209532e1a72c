"""The headline as a bar chart. It has no background, and its colours show on both white and black."""

from benchmarks.bench import WAREHOUSES, later_mean
from benchmarks.report import LABELS, Records, figure, figures, loads

GREY, BLUE = "#767d87", "#2f7fe8"
WIDTH, LABEL, BAR, LINE = 680, 240, 380, 22
Panels = dict[str, dict[str, float]]  # each tool's figure, by the panel's heading


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y}" {style}>{text}</text>'


class _Drawing:
    def __init__(self, labels: dict[str, str]) -> None:
        self.shapes: list[str] = []
        self.y, self._labels = -LINE, labels

    def title(self, text: str) -> None:
        self.y += LINE + 16
        self.shapes.append(_text(0, self.y, text, 'font-size="15" font-weight="600"'))

    def bars(self, panels: Panels) -> None:
        """Draw the panels to one scale."""
        longest = max(value for values in panels.values() for value in values.values())
        for heading, values in panels.items():
            self.y += LINE + 8
            self.shapes.append(_text(LABEL, self.y, heading, 'font-weight="600"'))
            for tool in sorted(values, key=lambda tool: (tool == "floor", values[tool])):
                self._bar(tool, values[tool], values[tool] / longest * BAR)

    def _bar(self, tool: str, value: float, length: float) -> None:
        self.y += LINE
        style = f'fill="{BLUE}" font-weight="600"' if tool == "Tallybook" else ""
        paint = {"Tallybook": f'fill="{BLUE}"', "floor": f'fill="none" stroke="{GREY}"'}.get(tool, 'opacity=".6"')
        self.shapes += [
            _text(LABEL - 8, self.y, self._labels.get(tool, tool), f'text-anchor="end" {style}'),
            f'<rect x="{LABEL}" y="{self.y - 12}" width="{length:.1f}" height="15" rx="2" {paint}/>',
            _text(LABEL + length + 6, self.y, figure(value), style),
        ]


def svg(records: Records) -> str | None:
    runs = {warehouse: found for warehouse in WAREHOUSES if (found := loads(records, warehouse))}
    if not runs:
        return None
    days = {tool: len(samples) for by_tool in runs.values() for tool, samples in by_tool.items()}
    most = max(days.values())
    drawing = _Drawing({t: LABELS.get(t, t) + (f" (2 to {n})" if n < most else "") for t, n in days.items()})
    title = f"Seconds to load {records['twelve']['rows']:,} rows, 3.5% changed: mean of deliveries 2 to {most}"
    drawing.title(title)
    drawing.bars({f"into {name}": {t: later_mean(s) for t, s in by_tool.items()} for name, by_tool in runs.items()})
    read = {name: times for name in WAREHOUSES if (times := figures(records, "twelve").get(f"current, {name}"))}
    if read:
        drawing.title("Milliseconds to sum the current rows by segment afterwards")
    for warehouse, times in read.items():
        drawing.bars({f"in {warehouse}": times})
    height = drawing.y + 12
    frame = f'width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" role="img"'
    font = f'font-family="system-ui, sans-serif" font-size="13" fill="{GREY}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {frame} {font}>'
    return "\n".join([opening, f"<title>{title}</title>", *drawing.shapes, "</svg>\n"])
