// Draws each .plot (see Plot in widgets.py) with Chart.js when it comes near the screen.
// Chart.js paints on a canvas, so no text is read as markup. The table below each plot holds the same values.
"use strict";

(() => {
  const plots = [...document.querySelectorAll(".plot")];
  const shortened = (text, most) => ([...text].length > most ? `${[...text].slice(0, most - 1).join("")}…` : text);
  const inDigits = (value, digits, notation) => value.toLocaleString("en", { maximumSignificantDigits: digits, notation });
  // A tick is never rounded, since the ticks of an axis that does not start at zero may differ only in their last digits.
  const isShort = ({ value }) => !value || (Math.abs(value) >= 1e5 && Number(value.toPrecision(3)) === value);
  const tick = (value, ticks) => inDigits(value, 15, ticks.every(isShort) ? "compact" : "standard");
  const isBars = (plot) => plot.shape === "stack" || plot.shape === "group";

  // Formats a number in few digits, but in enough that a fraction never looks whole, like `rounded` in widgets.py.
  function spelled(value) {
    if (Number.isInteger(value)) return value.toLocaleString("en");
    let digits = Math.abs(value) < 1 ? 3 : Math.floor(Math.log10(Math.abs(value))) + 3;
    while (digits < 15 && Number.isInteger(Number(value.toPrecision(digits)))) digits += 1;
    return inDigits(value, digits);
  }

  function dataset(plot, series, colour) {
    const values = series.values.map((value) => (series.below && value ? -value : value));
    const ink = colour(series.colour);
    const isMarked = (at) => plot.marked.includes(at);
    const common = { label: series.name, data: plot.x ? values.map((y, at) => ({ x: plot.x[at], y })) : values };
    if (isBars(plot)) {
      const backgroundColor = values.map((_, at) => (isMarked(at) ? `${ink}40` : ink));
      const borderWidth = values.map((_, at) => (isMarked(at) ? 1.5 : 0));
      const share = values.length > 60 ? 1 : 0.88; // thin bars have no room for gaps
      return { ...common, backgroundColor, borderColor: ink, borderWidth, maxBarThickness: 56, categoryPercentage: share, barPercentage: share };
    }
    // A point with no neighbour is part of no line, and would not show without a marker.
    const isAlone = (at) => values.length < 8 || (values[at - 1] ?? values[at + 1] ?? null) === null;
    return {
      ...common,
      borderColor: ink,
      borderWidth: 2,
      pointBackgroundColor: ink,
      stepped: plot.shape === "steps",
      clip: 8,
      pointStyle: values.map((_, at) => (isMarked(at) ? "crossRot" : "circle")),
      pointRadius: values.map((_, at) => (isMarked(at) ? 6 : isAlone(at) ? 2.5 : 0)),
    };
  }

  // Returns ticks at the plot's own points, far enough apart for their labels.
  function spacedTicks(plot, width) {
    const room = 24 + 7 * Math.max(...plot.labels.map((label) => label.length));
    const gap = ((plot.x.at(-1) - plot.x[0]) * room) / Math.max(width - 60, room);
    const kept = [];
    for (const value of plot.x) if (!kept.length || value - kept.at(-1).value >= gap) kept.push({ value });
    return kept;
  }

  function placeAxis(plot) {
    const axis = { stacked: plot.shape === "stack", grid: { display: false }, border: { display: false } };
    if (plot.x) {
      return {
        ...axis,
        type: "linear",
        bounds: "data",
        offset: false,
        ...padded(plot),
        afterBuildTicks: (scale) => (scale.ticks = spacedTicks(plot, scale.chart.width)),
        ticks: { maxRotation: 0, autoSkip: false, callback: (value) => plot.labels[plot.x.indexOf(value)] },
      };
    }
    function callback(at) {
      return shortened((plot.ticks ?? plot.labels)[at], plot.ranked ? Math.floor(this.chart.width / 16) : 20);
    }
    return { ...axis, type: "category", ticks: { maxRotation: 0, autoSkip: !plot.ranked, autoSkipPadding: 24, callback } };
  }

  // Returns the ends of an axis that has room for the first and the last bar, or for a single point.
  function padded({ x, ...plot }) {
    const step = x.length > 1 ? Math.min(...x.slice(1).map((value, at) => value - x[at])) : 2;
    const margin = isBars(plot) || x.length === 1 ? step / 2 : 0;
    return { min: x[0] - margin, max: x.at(-1) + margin };
  }

  function valueAxis(plot, colour) {
    const isWhole = plot.series.every((series) => series.values.every((value) => Number.isInteger(value ?? 0)));
    return {
      type: "linear",
      stacked: plot.shape === "stack",
      beginAtZero: isBars(plot), // a bar's length is its value, while a line shows change
      grid: { color: colour("line"), drawTicks: false },
      border: { display: false },
      ticks: { maxTicksLimit: 6, padding: 6, ...(isWhole && { precision: 0 }), callback: (value, _, ticks) => tick(value, ticks) + plot.unit },
    };
  }

  function draw(element) {
    const [plot, style] = [JSON.parse(element.dataset.plot), getComputedStyle(element)];
    const colour = (name) => style.getPropertyValue(`--${name}`).trim();
    const canvas = element.querySelector("canvas");
    Chart.getChart(canvas)?.destroy();
    Chart.defaults.color = style.color;
    Chart.defaults.font.family = style.fontFamily;
    if (plot.ranked) element.style.height = `${40 + plot.labels.length * (14 + 10 * (plot.shape === "group" ? plot.series.length : 1))}px`;
    const [places, values] = [placeAxis(plot), valueAxis(plot, colour)];
    const callbacks = {
      title: ([item]) => (item ? shortened(plot.labels[item.dataIndex], 48) : ""),
      label: ({ datasetIndex, dataIndex }) => {
        const { name, values } = plot.series[datasetIndex];
        return values[dataIndex] === null ? "" : `${shortened(name, 32)}: ${spelled(values[dataIndex])}${plot.unit}`;
      },
      labelColor: ({ dataset }) => ({ backgroundColor: dataset.borderColor, borderColor: dataset.borderColor }),
    };
    new Chart(canvas, {
      type: isBars(plot) ? "bar" : "line",
      data: { labels: plot.x ? undefined : plot.labels, datasets: plot.series.map((series) => dataset(plot, series, colour)) },
      options: {
        animation: false,
        maintainAspectRatio: false,
        indexAxis: plot.ranked ? "y" : "x",
        interaction: { mode: "index", intersect: false, axis: plot.ranked ? "y" : "x" },
        scales: plot.ranked ? { x: values, y: places } : { x: places, y: values },
        plugins: { legend: { display: false }, tooltip: { callbacks } },
      },
    });
  }

  const watcher = new IntersectionObserver(
    (changes) => {
      for (const { target } of changes.filter((change) => change.isIntersecting)) {
        watcher.unobserve(target);
        draw(target);
      }
    },
    { rootMargin: "400px" },
  );
  const watch = () => plots.forEach((element) => watcher.observe(element));
  watch();
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", watch);
  addEventListener("beforeprint", () => {
    document.documentElement.classList.add("printing");
    plots.forEach(draw);
  });
  addEventListener("afterprint", () => {
    document.documentElement.classList.remove("printing");
    watch();
  });
})();
