// Bars and curves.

const CEILING = { fill: "#d9d9d9" };
/** The most width that the texts to the left of the bars take before the target's layers are left out. */
const WIDEST_LABELS = 250;
const CURVES_HEIGHT = 190;

/** @typedef {{title: string, axisTitle: string, captions: string[], ceiling?: ?Ends}} Chart */

/** An axis for some scores, which also holds 0 and the noise ceiling. @type {(chart: Chart, scores: (?number | undefined)[]) => Ends} */
function axisFor(chart, scores) {
  const [low, high] = extent([0, ...(chart.ceiling ?? []), ...scores.map((score) => score ?? NaN)]);
  const margin = 0.05 * (high - low);
  return [low < 0 ? low - margin : low, high + margin];
}

/** @typedef {{title: string, texts: string[], width: number}} TextColumn */

/** It takes no width if no bar has a text. @type {(title: string, texts: (?string | undefined)[]) => TextColumn} */
function textColumn(title, texts) {
  const known = texts.map((text) => text ?? "");
  return { title, texts: known, width: known.some(Boolean) ? widest([title, ...known]) + 5 : 0 };
}

/** The columns to the left of the bars. @type {(bars: Bar[]) => TextColumn[]} */
function labelColumns(bars) {
  const columns = [
    textColumn("", bars.map((bar) => bar.rank?.toString())),
    textColumn(data.ranksLayers ? "Layer" : "Model", bars.map((bar) => bar.label)),
    textColumn("Best layer", bars.map((bar) => bar.layer)),
    textColumn("Target's layer", bars.map((bar) => bar.targetLayer)),
  ];
  return columns.reduce((sum, column) => sum + column.width, 0) <= WIDEST_LABELS ? columns : columns.slice(0, -1);
}

/** A long list of ranks keeps its end, and the table has all of it. @type {(ranks: string) => string} */
function lastRanks(ranks) {
  const runs = ranks.split(", ");
  return runs.length > 3 ? `…, ${runs.slice(-2).join(", ")}` : ranks;
}

/** @type {(drawing: Drawing, bar: Bar, x: (score: number) => number, y: number, height: number) => void} */
function drawBar(drawing, bar, x, y, height) {
  if (bar.value === null) return drawing.text(x(0) + 3, y, "no score");
  drawing.rect([x(0), x(bar.value)], [y - height / 2, y + height / 2], { fill: "#7fb2d9" });
  drawing.path([[x(bar.low ?? NaN), y], [x(bar.high ?? NaN), y]], { "stroke-width": 0.9 });
  const held = x(bar.heldOut ?? NaN);
  drawing.path([[held - 2.4, y], [held, y - 2.4], [held + 2.4, y], [held, y + 2.4], [held - 2.4, y]], { fill: "white", "stroke-width": 0.6 });
  if (bar.isAboveChance) drawing.text(x(Math.max(bar.value, bar.high ?? 0)) + 3, y + 2, "*", { "font-size": TITLE_FONT });
}

/** @type {(chart: Chart, bars: Bar[]) => Figure} */
function barChart(chart, bars) {
  const drawing = new Drawing();
  const top = LINE;
  const step = bars.length > 20 ? 9.6 : 16;
  const bottom = top + step * bars.length;
  /** @type {(place: number) => number} */
  const y = (place) => top + step * (place + 0.5);
  /** @type {(column: TextColumn, x: number) => void} */
  const drawColumn = ({ title, texts, width }, x) => {
    if (width && title) drawing.text(x, 0, title, { fill: "#444", "font-style": "italic" });
    texts.forEach((text, place) => text && drawing.text(x, y(place), text));
  };
  let left = 4;
  for (const column of labelColumns(bars)) {
    drawColumn(column, left);
    left += column.width;
  }
  const beats = textColumn("Beats", bars.map((bar) => lastRanks(bar.beats ?? "")));
  drawColumn(beats, WIDTH - beats.width);

  const range = axisFor(chart, bars.flatMap((bar) => [bar.value, bar.low, bar.high, bar.heldOut]));
  const start = Math.max(left + 4, 20);
  const end = WIDTH - beats.width - 16;
  const x = scale(range, start, end);
  if (chart.ceiling) drawing.rect([x(chart.ceiling[0]) - 0.5, x(chart.ceiling[1]) + 0.5], [top, bottom], CEILING);
  bars.forEach((bar, place) => drawBar(drawing, bar, x, y(place), 0.7 * step));
  drawing.path([[x(0), top], [x(0), bottom]]);
  drawing.path([[start, bottom], [end, bottom]]);
  for (const tick of ticks(range, end - start > 180 ? 6 : 4)) {
    drawing.path([[x(tick.value), bottom], [x(tick.value), bottom + 2.5]]);
    drawing.text(x(tick.value), bottom + 8, tick.text, { "text-anchor": "middle" });
  }
  const titleLines = wrapped(chart.axisTitle, end - start + 24);
  titleLines.forEach((line, at) => drawing.text((start + end) / 2, bottom + 19 + at * LINE, line, { "text-anchor": "middle" }));
  return framed(chart.title, drawing, bottom + 17 + titleLines.length * LINE, chart.captions);
}

/** One layer's score, and the ends of its band. @typedef {{layer: string, score: number, low: number, high: number}} CurvePoint */
/**
 * @typedef {object} Curve
 * @property {string} label
 * @property {string} [detail] A second line in the legend.
 * @property {?number} style A curve without one is thin and grey, and is not in the legend.
 * @property {CurvePoint[]} points By depth.
 */

/** After one curve of each colour, the colours repeat with the next pattern. */
const DASHES = ["none", "5 2", "1.2 1.6", "6 1.6 1.2 1.6"];

/** @type {(style: ?number) => Attributes} */
function strokeOf(style) {
  if (style === null) return { stroke: "#b0b0b0" };
  const dashes = DASHES[Math.floor(style / data.lines.length)];
  return { stroke: data.lines[style % data.lines.length], "stroke-width": 1.2, "stroke-dasharray": dashes };
}

/** The runs of neighbouring layers that have this part. @template {CurvePoint} T @param {T[]} points @param {"score" | "low"} part */
function unbrokenRuns(points, part) {
  /** @type {T[][]} */
  const runs = [[]];
  for (const point of points) {
    if (Number.isNaN(point[part])) runs.push([]);
    else runs[runs.length - 1].push(point);
  }
  return runs.filter((run) => run.length);
}

/** @type {(drawing: Drawing, curve: Curve, x: (depth: number) => number, y: (score: number) => number) => void} */
function drawCurve(drawing, curve, x, y) {
  // A model of one layer has no depth, so it is a level line.
  const isLevel = curve.points.length === 1;
  const points = isLevel ? [curve.points[0], curve.points[0]] : curve.points;
  const stroke = strokeOf(curve.style);
  const placed = points.map((point, depth) => ({ ...point, x: x(depth / (points.length - 1)) }));
  /** @type {(run: typeof placed, part: "score" | "low" | "high") => Point[]} */
  const edge = (run, part) => run.map((point) => [point.x, y(point[part])]);
  for (const run of curve.style === null ? [] : unbrokenRuns(placed, "low")) {
    drawing.path([...edge(run, "low"), ...edge(run, "high").reverse()], { class: "band", fill: stroke.stroke, stroke: "none", opacity: 0.13 });
  }
  for (const run of unbrokenRuns(placed, "score")) {
    drawing.path(edge(run, "score"), { class: "curve", ...stroke });
    const hasDots = run.length === 1 || (curve.style !== null && !isLevel && points.length <= 40);
    if (hasDots) for (const [cx, cy] of edge(run, "score")) drawing.add("circle", { cx, cy, r: 1.3, fill: stroke.stroke });
  }
}

/** Draws the axis of depth below `top`, and gives its height. It names the layers if all curves share them.
 * @type {(drawing: Drawing, curves: Curve[], x: (depth: number) => number, top: number) => number} */
function drawDepthAxis(drawing, curves, x, top) {
  const lists = curves.map((curve) => curve.points.map((point) => point.layer)).filter((layers) => layers.length > 1);
  const [names = []] = lists;
  const areShared = names.length > 0 && lists.every((layers) => layers.join("\n") === names.join("\n"));
  const spacing = (x(1) - x(0)) / (names.length - 1);
  const isUpright = areShared && widest(names) + 4 > Math.min(spacing, 60);
  const every = isUpright ? Math.ceil(LINE / spacing) : 1;
  const layers = names.map((text, depth) => ({ value: depth / (names.length - 1), text })).filter((_, depth) => depth % every === 0);
  for (const { value, text } of areShared ? layers : ticks([0, 1])) {
    drawing.path([[x(value), top], [x(value), top + 2.5]]);
    if (isUpright) drawing.text(-top - 4, x(value), text, { transform: "rotate(-90)", "text-anchor": "end" });
    else drawing.text(x(value), top + 8, text, { "text-anchor": "middle" });
  }
  const height = isUpright ? widest(names) + 12 : 19;
  drawing.text(x(0.5), top + height, areShared ? "Layer" : "Relative depth, from the first layer to the last", { "text-anchor": "middle" });
  return height + 7;
}

/** @type {(chart: Chart, curves: Curve[]) => Figure} */
function curveChart(chart, curves) {
  const drawing = new Drawing();
  const named = curves.filter((curve) => curve.style !== null);
  const titleLines = wrapped(chart.axisTitle, CURVES_HEIGHT);
  const left = 36 + titleLines.length * LINE;
  const right = WIDTH - 36 - widest(named.flatMap((curve) => [curve.label, curve.detail ?? ""]));
  const bottom = CURVES_HEIGHT;
  const range = axisFor(chart, curves.flatMap((curve) => curve.points.flatMap(({ score, low, high }) => [score, low, high])));
  const x = scale([0, 1], left, right);
  const y = scale(range, bottom, 0);
  if (chart.ceiling) drawing.rect([left, right], [y(chart.ceiling[0]) + 0.5, y(chart.ceiling[1]) - 0.5], CEILING);
  for (const curve of [...curves].reverse()) drawCurve(drawing, curve, x, y);
  let level = LINE / 2;
  for (const curve of named) {
    drawing.path([[right + 10, level], [right + 26, level]], { class: "key", ...strokeOf(curve.style) });
    drawing.text(right + 29, level, curve.label);
    if (curve.detail) drawing.text(right + 29, (level += LINE), curve.detail, { fill: "#666" });
    level += LINE + 3;
  }

  drawing.path([[left, 0], [left, bottom], [right, bottom]]);
  for (const tick of ticks(range)) {
    drawing.path([[left - 2.5, y(tick.value)], [left, y(tick.value)]]);
    drawing.text(left - 4, y(tick.value), tick.text, { "text-anchor": "end" });
  }
  titleLines.forEach((line, at) => drawing.text(-bottom / 2, 8 + at * LINE, line, { transform: "rotate(-90)", "text-anchor": "middle" }));
  const axisHeight = drawDepthAxis(drawing, curves, x, bottom);
  const hasGaps = curves.some((curve) => curve.points.some((point) => Number.isNaN(point.score)));
  return framed(chart.title, drawing, bottom + axisHeight, [...chart.captions, ...(hasGaps ? ["A gap is a layer without a score."] : [])]);
}
