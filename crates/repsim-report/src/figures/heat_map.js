// A labelled matrix. Its text is vector, and its cells are one embedded image.

/** The most pixels along a side, which is about 200 to the inch. Further cells are averaged. */
const PIXELS = 1000;
const LARGEST_CELL = 34;
/** The cells' usual height at most, and the height that still fits a page, which a map of models may take for its names. */
const USUAL_HEIGHT = 340;
const PAGE_HEIGHT = 432;
/** The most width that two columns of names may take. */
const WIDEST_LANES = 150;
/** The palette's last colour is for a cell without a score. */
const NO_SCORE = 255;

/**
 * @typedef {object} Axis
 * @property {number[]} places The rows or columns that are shown.
 * @property {string[]} labels One for each of them, or none.
 * @property {{label: string, start: number, end: number}[]} groups The models.
 */
/**
 * @typedef {object} HeatMap
 * @property {string} title
 * @property {string[]} captions
 * @property {number} sign 1 if higher is closer, and else −1.
 * @property {Axis} rows
 * @property {Axis} columns
 * @property {Matrix} score By the axes' places.
 * @property {?Ends} range The scores that the colours span, unless they follow the data.
 * @property {boolean} isOfModels Such a map leaves its diagonal blank, and marks its closest pair.
 */
/** @typedef {{row: number, column: number, score: number}} Cell */

/** Where one side's labels stand. Models that lie too close for one column of names take turns in two.
 * @param {Axis} axis @param {number} cell */
function axisLayout(axis, cell) {
  const hasLabels = cell >= LINE && axis.labels.length > 0;
  const inner = hasLabels ? widest(axis.labels) + 7 : 2;
  const laneWidth = widest(axis.groups.map((group) => group.label)) + 5;
  const groupSize = (cell * axis.places.length) / axis.groups.length;
  const lanes = groupSize < LINE && 2 * groupSize >= LINE && 2 * laneWidth <= WIDEST_LANES ? 2 : 1;
  return { hasLabels, inner, laneWidth, lanes, width: inner + lanes * laneWidth + 3 };
}

/** Labels to the left of the origin, and boundaries across `length` to its right. It says whether every model is named.
 * @type {(drawing: Drawing, transform: string, axis: Axis, cell: number, length: number) => boolean} */
function drawAxis(drawing, transform, axis, cell, length) {
  const side = new Drawing();
  const { hasLabels, inner, laneWidth, lanes } = axisLayout(axis, cell);
  if (hasLabels) axis.labels.forEach((label, at) => side.text(-3, (at + 0.5) * cell, label));
  const freeFrom = Array(lanes).fill(-Infinity);
  let named = 0;
  for (const group of axis.groups) {
    const start = group.start * cell;
    const end = group.end * cell;
    const middle = (start + end) / 2;
    const lane = freeFrom.findIndex((free) => middle >= free);
    if (lane >= 0) {
      freeFrom[lane] = middle + LINE - 0.01;
      named++;
      side.text(-inner - 3 - lane * laneWidth, middle, group.label);
      side.path([[-inner, start + 0.1 * cell], [-inner, end - 0.1 * cell]]);
      if (lane) side.path([[-inner, middle], [-inner - laneWidth - 1, middle]], { stroke: "#bbb", "stroke-width": 0.3 });
    }
    if (start > 0 && end - start > 3) {
      side.path([[0, start], [length, start]], { stroke: "white", "stroke-width": Math.min(1, (end - start) / 30) });
    }
  }
  drawing.add("g", { transform, "text-anchor": "end" }, side.markup);
  return named === axis.groups.length;
}

/** One pass over a map's cells gives each pixel's mean score, and the extreme cells. Those leave out a layer with itself.
 * @param {HeatMap} map */
function survey({ rows, columns, score, isOfModels }) {
  const height = Math.min(rows.places.length, PIXELS);
  const width = Math.min(columns.places.length, PIXELS);
  const sums = new Float64Array(height * width);
  const counts = new Uint32Array(height * width);
  const places = columns.places;
  const pixelColumns = places.map((_, column) => Math.floor((column * width) / places.length));
  let lowest = { row: 0, column: 0, score: Infinity };
  let highest = { row: 0, column: 0, score: -Infinity };
  let known = 0;
  let hasGaps = false;
  rows.places.forEach((place, row) => {
    const firstPixel = width * Math.floor((row * height) / rows.places.length);
    const itself = data.square ? places.indexOf(place) : -1;
    for (let column = 0; column < places.length; column++) {
      const value = score(place, places[column]);
      if (column === itself && isOfModels) continue;
      if (Number.isNaN(value)) {
        hasGaps = true;
        continue;
      }
      const pixel = firstPixel + pixelColumns[column];
      sums[pixel] += value;
      counts[pixel]++;
      if (column === itself) continue;
      known++;
      if (value < lowest.score) lowest = { row, column, score: value };
      if (value > highest.score) highest = { row, column, score: value };
    }
  });
  return { height, width, means: sums.map((sum, pixel) => sum / counts[pixel]), lowest, highest, known, hasGaps };
}

/** Few cells are repeated, so that a viewer that smooths images still shows their edges.
 * @type {(drawing: Drawing, box: Attributes, colours: Uint8Array, width: number) => void} */
function drawImage(drawing, box, colours, width) {
  const height = colours.length / width;
  const [down, across] = [height, width].map((cells) => Math.min(48, Math.floor(PIXELS / cells)));
  const pixels = new Uint8Array(colours.length * down * across);
  const stride = width * across;
  for (let row = 0; row < height; row++) {
    const line = colours.subarray(row * width, (row + 1) * width);
    const stretched = across > 1 ? new Uint8Array(stride) : line;
    if (across > 1) line.forEach((colour, column) => stretched.fill(colour, column * across, (column + 1) * across));
    for (let copy = 0; copy < down; copy++) pixels.set(stretched, (row * down + copy) * stride);
  }
  const style = "image-rendering:pixelated";
  drawing.add("image", { ...box, preserveAspectRatio: "none", style, "xlink:href": pngAddress(pixels, stride) });
}

/** @type {(drawing: Drawing, left: number, length: number, range: Ends, colour: (score: number) => number) => void} */
function drawColourBar(drawing, left, length, range, colour) {
  const ramp = span(0, 256).map(scale([0, 255], range[1], range[0]));
  drawImage(drawing, { x: left, y: 0, width: 8, height: length }, Uint8Array.from(ramp, colour), 1);
  for (const tick of ticks(range)) {
    const y = scale(range, length, 0)(tick.value);
    drawing.path([[left + 8, y], [left + 10, y]]);
    drawing.text(left + 12, y, tick.text);
  }
}

/** The place and the size of the cells. @param {HeatMap} map */
function cellLayout({ rows, columns, isOfModels }) {
  const height = rows.places.length;
  const width = columns.places.length;
  const tallest = isOfModels ? Math.max(USUAL_HEIGHT, Math.min(height * LINE, PAGE_HEIGHT)) : USUAL_HEIGHT;
  const fitting = Math.min(tallest / height, LARGEST_CELL);
  const left = axisLayout(rows, fitting).width;
  const across = Math.min((WIDTH - left - 56) / width, LARGEST_CELL);
  const down = height === width ? Math.min(fitting, Math.max(across, LINE)) : fitting;
  return { left, across, down, wide: across * width, tall: down * height };
}

/** @type {(map: HeatMap) => Figure} */
function heatMap(map) {
  const { rows, columns, sign } = map;
  const { width, means, lowest, highest, known, hasGaps } = survey(map);
  // One pair alone would make the least difference look large.
  const range = map.range ?? extent([lowest.score, highest.score, known <= 2 ? 0 : NaN]);
  const [farthest, closest] = sign > 0 ? range : [range[1], range[0]];
  const steps = (NO_SCORE - 1) / (closest - farthest);
  /** @type {(score: number) => number} */
  const colour = (score) => (Number.isNaN(score) ? NO_SCORE : Math.max(0, Math.min(NO_SCORE - 1, Math.round((score - farthest) * steps))));

  const drawing = new Drawing();
  const { left, across, down, wide, tall } = cellLayout(map);
  /** @type {(row: number, column: number, attributes: Attributes) => void} */
  const drawCell = (row, column, attributes) => {
    drawing.rect([left + column * across, left + (column + 1) * across], [row * down, (row + 1) * down], attributes);
  };
  drawImage(drawing, { class: "cells", x: left, y: 0, width: wide, height: tall }, new Uint8Array(means.map(colour)), width);
  const hasBlanks = map.isOfModels && data.square;
  const hasNumbers = across >= 28 && down >= 12;
  rows.places.forEach((place, row) => {
    const blank = hasBlanks ? columns.places.indexOf(place) : -1;
    if (blank >= 0) drawCell(row, blank, { class: "blank", fill: "white" });
    for (let column = 0; hasNumbers && column < width; column++) {
      const score = means[row * width + column];
      const style = { "text-anchor": "middle", fill: data.palette[colour(score)][1] > 165 ? "black" : "white" };
      if (column !== blank) drawing.text(left + (column + 0.5) * across, (row + 0.5) * down, Number.isNaN(score) ? "-" : shown(score), style);
    }
  });
  const namesRows = drawAxis(drawing, `translate(${hundredths(left)} 0)`, rows, down, wide);
  const namesColumns = drawAxis(drawing, `translate(${hundredths(left)} ${hundredths(tall)}) rotate(-90)`, columns, across, tall);
  const barLength = Math.max(70, Math.min(tall, 200));
  drawColourBar(drawing, left + wide + 8, barLength, range, colour);

  const captions = [...map.captions];
  if (map.isOfModels && known > 2) {
    const { row, column, score } = sign > 0 ? highest : lowest;
    drawCell(row, column, { class: "closest", fill: "none", stroke: "#e6003c", "stroke-width": 1.2 });
    captions.push(`The closest pair is outlined: ${rows.groups[row].label} and ${columns.groups[column].label}, at ${shown(score)}.`);
  }
  if (hasBlanks) captions.push("A model with itself is left blank.");
  if (sign < 0) captions.push("A distance: lower scores are closer, and brighter.");
  if (hasGaps) captions.push("Grey has no score.");
  if (data.square && namesRows && !namesColumns) captions.push("Only some of the columns are named.");
  else if (!namesRows || !namesColumns) captions.push("Only some of the models are named.");
  return framed(map.title, drawing, Math.max(tall + axisLayout(columns, across).width, barLength + 4), captions);
}
