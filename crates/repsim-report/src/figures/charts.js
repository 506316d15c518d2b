// The bar chart of rankings, and the line chart of scores by depth.

const CEILING_STYLE = { fill: "#d9d9d9" };
/** If the labels left of the bars would be wider than this, the column of the target's layers is left out. */
const WIDEST_LABELS = 250;
const CURVES_HEIGHT = 190;
/** A curve gets a dot at each layer only if it has at most this many. */
const MOST_DOTS = 40;

/** @typedef {{title: string, axisTitle: string, captions: string[], ceiling?: ?Ends}} Chart */

/**
 * The range of an axis that holds these scores, 0 and the noise ceiling.
 * @type {(chart: Chart, scores: (?number | undefined)[]) => Ends}
 */
function axisRange(chart, scores) {
  const [low, high] = extent([0, ...(chart.ceiling ?? []), ...scores.map((score) => score ?? NaN)]);
  const margin = 0.05 * (high - low);
  return [low < 0 ? low - margin : low, high + margin];
}

/**
 * A column of one text for each bar.
 * @typedef {{title: string, texts: string[], width: number}} TextColumn
 */

/**
 * A column takes no width if no bar has a text.
 * @type {(title: string, texts: (?string | undefined)[]) => TextColumn}
 */
function textColumn(title, texts) {
  const cells = texts.map((text) => text ?? "");
  const width = cells.some(Boolean) ? widest([title, ...cells]) + 5 : 0;
  return { title, texts: cells, width };
}

/**
 * The columns to the left of the bars.
 * @type {(bars: Bar[]) => TextColumn[]}
 */
function labelColumns(bars) {
  const ranks = bars.map((bar) => bar.rank?.toString());
  const labels = bars.map((bar) => bar.label);
  const layers = bars.map((bar) => bar.layer);
  const targetLayers = bars.map((bar) => bar.targetLayer);
  const columns = [
    textColumn("", ranks),
    textColumn(data.ranksLayers ? "Layer" : "Model", labels),
    textColumn("Best layer", layers),
    textColumn("Target's layer", targetLayers),
  ];

  const width = columns.reduce((sum, column) => sum + column.width, 0);
  return width <= WIDEST_LABELS ? columns : columns.slice(0, -1);
}

/**
 * Shortens a long list of ranks: "2, 4, 6–8, 10" gives "…, 6–8, 10". The table under the chart has the whole list.
 * @type {(ranks: string) => string}
 */
function lastRanks(ranks) {
  const ranges = ranks.split(", ");
  return ranges.length > 3 ? `…, ${ranges.slice(-2).join(", ")}` : ranks;
}

/**
 * `y` gives the middle of each bar.
 * @type {(drawing: Drawing, column: TextColumn, left: number, y: (index: number) => number) => void}
 */
function drawTextColumn(drawing, { title, texts, width }, left, y) {
  if (width && title) drawing.text(left, 0, title, { fill: "#444", "font-style": "italic" });
  for (const [index, text] of texts.entries()) {
    if (text) drawing.text(left, y(index), text);
  }
}

/** @type {(drawing: Drawing, x: number, y: number) => void} */
function drawDiamond(drawing, x, y) {
  const radius = 2.4;
  /** @type {Point[]} */
  const corners = [
    [x - radius, y],
    [x, y - radius],
    [x + radius, y],
    [x, y + radius],
  ];
  drawing.path([...corners, corners[0]], { fill: "white", "stroke-width": 0.6 });
}

/**
 * Draws a bar, with its interval, a diamond at its held-out mean, and a star if it is above chance.
 * @type {(drawing: Drawing, bar: Bar, x: (score: number) => number, y: number, height: number) => void}
 */
function drawBar(drawing, bar, x, y, height) {
  if (bar.value === null) {
    drawing.text(x(0) + 3, y, "no score");
    return;
  }

  drawing.rect([x(0), x(bar.value)], [y - height / 2, y + height / 2], { fill: "#7fb2d9" });
  // A missing value becomes NaN, for which nothing is drawn.
  drawing.line(x(bar.low ?? NaN), y, x(bar.high ?? NaN), y, { "stroke-width": 0.9 });
  drawDiamond(drawing, x(bar.heldOut ?? NaN), y);
  if (bar.isAboveChance) {
    const right = x(Math.max(bar.value, bar.high ?? 0));
    drawing.text(right + 3, y + 2, "*", { "font-size": TITLE_FONT_SIZE });
  }
}

/**
 * Where the bars or curves are drawn, without their labels.
 * @typedef {{left: number, right: number, bottom: number}} PlotArea
 */

/**
 * Draws the axis of scores under the bars, and gives the y where its title ends.
 * @type {(drawing: Drawing, title: string, range: Ends, area: PlotArea) => number}
 */
function drawBarAxis(drawing, title, range, { left, right, bottom }) {
  const x = linearScale(range, left, right);
  drawing.line(left, bottom, right, bottom);
  const mostSteps = right - left > 180 ? 6 : 4;
  for (const tick of ticks(range, mostSteps)) {
    drawing.line(x(tick.value), bottom, x(tick.value), bottom + 2.5);
    drawing.text(x(tick.value), bottom + 8, tick.text, { "text-anchor": "middle" });
  }

  const titleLines = wrapped(title, right - left + 24);
  for (const [index, line] of titleLines.entries()) {
    drawing.text((left + right) / 2, bottom + 19 + index * LINE_HEIGHT, line, { "text-anchor": "middle" });
  }
  return bottom + 17 + titleLines.length * LINE_HEIGHT;
}

/** @type {(chart: Chart, bars: Bar[]) => Figure} */
function barChart(chart, bars) {
  const drawing = new Drawing();
  const top = LINE_HEIGHT;
  const rowHeight = bars.length > 20 ? 9.6 : 16;
  const bottom = top + rowHeight * bars.length;
  /** @type {(index: number) => number} */
  const y = (index) => top + rowHeight * (index + 0.5);

  let labelsEnd = 4;
  for (const column of labelColumns(bars)) {
    drawTextColumn(drawing, column, labelsEnd, y);
    labelsEnd += column.width;
  }
  const beatenRanks = bars.map((bar) => lastRanks(bar.beats ?? ""));
  const beats = textColumn("Beats", beatenRanks);
  drawTextColumn(drawing, beats, WIDTH - beats.width, y);

  const scores = bars.flatMap((bar) => [bar.value, bar.low, bar.high, bar.heldOut]);
  const range = axisRange(chart, scores);
  const left = Math.max(labelsEnd + 4, 20);
  const right = WIDTH - beats.width - 16;
  const x = linearScale(range, left, right);

  if (chart.ceiling) {
    // The band is widened a little, so that a ceiling with equal ends still shows.
    const [lower, upper] = chart.ceiling;
    drawing.rect([x(lower) - 0.5, x(upper) + 0.5], [top, bottom], CEILING_STYLE);
  }
  for (const [index, bar] of bars.entries()) drawBar(drawing, bar, x, y(index), 0.7 * rowHeight);
  drawing.line(x(0), top, x(0), bottom);

  const height = drawBarAxis(drawing, chart.axisTitle, range, { left, right, bottom });
  return framed(chart.title, drawing, height, chart.captions);
}

/**
 * One layer's score, and the ends of its band.
 * @typedef {{layer: string, score: number, low: number, high: number}} CurvePoint
 */
/**
 * @typedef {object} Curve
 * @property {string} label
 * @property {string} [detail] A second line in the legend.
 * @property {?number} style A curve without one is thin and grey, and is not in the legend.
 * @property {CurvePoint[]} points By depth.
 */

/** SVG dash patterns. After one curve of each colour, the colours repeat with the next pattern. */
const DASHES = ["none", "5 2", "1.2 1.6", "6 1.6 1.2 1.6"];

/** @type {(style: ?number) => Attributes} */
function strokeOf(style) {
  if (style === null) return { stroke: "#b0b0b0" };
  const colours = data.curveColours;
  const dashes = DASHES[Math.floor(style / colours.length)];
  return { stroke: colours[style % colours.length], "stroke-width": 1.2, "stroke-dasharray": dashes };
}

/**
 * Splits a curve at the layers whose `field` is NaN.
 * @template {CurvePoint} T
 * @param {T[]} points
 * @param {"score" | "low"} field
 */
function unbrokenSegments(points, field) {
  /** @type {T[][]} */
  const segments = [[]];
  for (const point of points) {
    if (Number.isNaN(point[field])) segments.push([]);
    else segments[segments.length - 1].push(point);
  }
  return segments.filter((segment) => segment.length);
}

/** @type {(drawing: Drawing, curve: Curve, x: (depth: number) => number, y: (score: number) => number) => void} */
function drawCurve(drawing, curve, x, y) {
  // A model of one layer has no depth, so it is drawn as a horizontal line across the chart.
  const isSingleLayer = curve.points.length === 1;
  const points = isSingleLayer ? [curve.points[0], curve.points[0]] : curve.points;
  const stroke = strokeOf(curve.style);
  const pointsWithX = points.map((point, depth) => ({ ...point, x: x(depth / (points.length - 1)) }));
  /** @type {(segment: typeof pointsWithX, field: "score" | "low" | "high") => Point[]} */
  const polyline = (segment, field) => segment.map((point) => [point.x, y(point[field])]);

  const isInLegend = curve.style !== null;
  if (isInLegend) {
    for (const segment of unbrokenSegments(pointsWithX, "low")) {
      const outline = [...polyline(segment, "low"), ...polyline(segment, "high").reverse()];
      drawing.path(outline, { class: "band", fill: stroke.stroke, stroke: "none", opacity: 0.13 });
    }
  }

  const hasDots = isInLegend && !isSingleLayer && points.length <= MOST_DOTS;
  for (const segment of unbrokenSegments(pointsWithX, "score")) {
    const line = polyline(segment, "score");
    drawing.path(line, { class: "curve", ...stroke });
    // A lone point would be invisible without a dot.
    if (hasDots || segment.length === 1) {
      for (const [cx, cy] of line) drawing.add("circle", { cx, cy, r: 1.3, fill: stroke.stroke });
    }
  }
}

/**
 * The layers' names, if all curves of several layers have the same ones.
 * @type {(curves: Curve[]) => ?string[]}
 */
function sharedLayerNames(curves) {
  const multiLayerCurves = curves.filter((curve) => curve.points.length > 1);
  if (!multiLayerCurves.length) return null;

  const nameLists = multiLayerCurves.map((curve) => curve.points.map((point) => point.layer));
  const [firstNames] = nameLists;
  return nameLists.every((names) => names.join("\n") === firstNames.join("\n")) ? firstNames : null;
}

/**
 * The ticks and the title of the axis of depth: the layers' names if all curves share them, or else relative depths.
 * @param {Curve[]} curves
 * @param {number} width
 */
function depthAxis(curves, width) {
  const names = sharedLayerNames(curves);
  if (!names) {
    return {
      title: "Relative depth, from the first layer to the last",
      ticks: ticks([0, 1]),
      isRotated: false,
      height: 19,
    };
  }

  // Names that do not fit side by side are rotated, and thinned out if they would still overlap.
  const spacing = width / (names.length - 1);
  const isRotated = widest(names) + 4 > Math.min(spacing, 60);
  const stride = isRotated ? Math.ceil(LINE_HEIGHT / spacing) : 1;
  const layerTicks = names.map((text, depth) => ({ value: depth / (names.length - 1), text }));
  return {
    title: "Layer",
    ticks: layerTicks.filter((_, depth) => depth % stride === 0),
    isRotated,
    height: isRotated ? widest(names) + 12 : 19,
  };
}

/**
 * Draws the axis of depth below `top`, and gives its height.
 * @type {(drawing: Drawing, curves: Curve[], x: (depth: number) => number, top: number) => number}
 */
function drawDepthAxis(drawing, curves, x, top) {
  const axis = depthAxis(curves, x(1) - x(0));
  for (const { value, text } of axis.ticks) {
    drawing.line(x(value), top, x(value), top + 2.5);
    // After `rotate(-90)`, the point (x, y) of the figure has the coordinates (−y, x).
    if (axis.isRotated) drawing.text(-top - 4, x(value), text, { transform: "rotate(-90)", "text-anchor": "end" });
    else drawing.text(x(value), top + 8, text, { "text-anchor": "middle" });
  }
  drawing.text(x(0.5), top + axis.height, axis.title, { "text-anchor": "middle" });
  return axis.height + 7;
}

/** @type {(drawing: Drawing, curves: Curve[], left: number) => void} */
function drawLegend(drawing, curves, left) {
  let y = LINE_HEIGHT / 2;
  for (const curve of curves) {
    drawing.line(left + 10, y, left + 26, y, { class: "key", ...strokeOf(curve.style) });
    drawing.text(left + 29, y, curve.label);
    if (curve.detail) {
      y += LINE_HEIGHT;
      drawing.text(left + 29, y, curve.detail, { fill: "#666" });
    }
    y += LINE_HEIGHT + 3;
  }
}

/**
 * Draws the lines of both axes, and the ticks and the title of the axis of scores.
 * @type {(drawing: Drawing, titleLines: string[], range: Ends, area: PlotArea) => void}
 */
function drawScoreAxis(drawing, titleLines, range, { left, right, bottom }) {
  const y = linearScale(range, bottom, 0);
  drawing.path([
    [left, 0],
    [left, bottom],
    [right, bottom],
  ]);
  for (const tick of ticks(range)) {
    drawing.line(left - 2.5, y(tick.value), left, y(tick.value));
    drawing.text(left - 4, y(tick.value), tick.text, { "text-anchor": "end" });
  }
  for (const [index, line] of titleLines.entries()) {
    // After `rotate(-90)`, the point (x, y) of the figure has the coordinates (−y, x).
    drawing.text(-bottom / 2, 8 + index * LINE_HEIGHT, line, { transform: "rotate(-90)", "text-anchor": "middle" });
  }
}

/** @type {(chart: Chart, curves: Curve[]) => Figure} */
function curveChart(chart, curves) {
  const legendCurves = curves.filter((curve) => curve.style !== null);
  const legendWidth = widest(legendCurves.flatMap((curve) => [curve.label, curve.detail ?? ""]));
  const titleLines = wrapped(chart.axisTitle, CURVES_HEIGHT);
  const left = 36 + titleLines.length * LINE_HEIGHT;
  const right = WIDTH - 36 - legendWidth;
  const bottom = CURVES_HEIGHT;

  const points = curves.flatMap((curve) => curve.points);
  const scores = points.flatMap(({ score, low, high }) => [score, low, high]);
  const range = axisRange(chart, scores);
  const x = linearScale([0, 1], left, right);
  const y = linearScale(range, bottom, 0);

  const drawing = new Drawing();
  if (chart.ceiling) {
    // The band is widened a little, so that a ceiling with equal ends still shows.
    const [lower, upper] = chart.ceiling;
    drawing.rect([left, right], [y(lower) + 0.5, y(upper) - 0.5], CEILING_STYLE);
  }
  // The first curve is drawn last, so that it lies on top.
  for (const curve of [...curves].reverse()) drawCurve(drawing, curve, x, y);
  drawLegend(drawing, legendCurves, right);
  drawScoreAxis(drawing, titleLines, range, { left, right, bottom });
  const axisHeight = drawDepthAxis(drawing, curves, x, bottom);

  const captions = [...chart.captions];
  if (points.some((point) => Number.isNaN(point.score))) captions.push("A gap is a layer without a score.");
  return framed(chart.title, drawing, bottom + axisHeight, captions);
}
