"use strict";
// The run's data. Names come from users' files, so they reach the page only as text nodes.

/** @typedef {{isWide: boolean, bytes: string}} Packed */
/** @typedef {[number, number]} Ends */
/** @typedef {{name: string, label: string, start: number, end: number}} Model */
/** @typedef {{name: string, label: string, model: number, status: string}} Layer */
/** @typedef {{models: Model[], layers: Layer[]}} Side */
/** @typedef {{model: number, label: string, value: ?number, low: ?number, high: ?number, heldOut: ?number}} Bar */
/**
 * @typedef {object} Ranking
 * @property {Bar[]} bars
 * @property {string} caption
 * @property {string[][]} table Its titles, and then a row for each bar.
 * @property {string[]} notes
 * @property {?string} lead The test of the first model against the second.
 * @property {?number} subjects
 * @property {?Ends} ceiling
 * @property {?string} ceilingText
 * @property {[Packed, Packed]} curves Each layer's mean and standard error.
 */
/**
 * @typedef {object} Measure
 * @property {string} name
 * @property {number} sign 1 if higher is closer, and else −1.
 * @property {boolean} symmetric
 * @property {boolean} mirrored Whether its matrices hold only their lower triangles.
 * @property {Ends} range
 * @property {Packed} scores
 * @property {(?number)[]} matches Each row's closest column.
 * @property {{values: Packed, ends: ?Packed[], families: ?number[]}[]} summaries By rule.
 * @property {Ranking[]} rankings By target.
 * @property {{label: string, ends: Packed[]}} [intervals]
 * @property {{shuffles: number, means: Packed, reached: Packed, reachedByAny: ?Packed}} [chance]
 */
/**
 * @typedef {{square: boolean, subjects: boolean, rows: Side, columns: Side, measures: Measure[], rules: string[], defaultRule: number,
 *   range: ?Ends, palette: number[][], lines: string[], warnings: string[], methods: string, notes: string[],
 *   files: string[]}} Data
 */

/** @type {(id: string) => any} */
const $ = (id) => document.getElementById(id);
/** @type {Data} */
const data = JSON.parse($("data").textContent);

/** @type {Map<Packed, Int16Array | Int32Array>} */
const unpacked = new Map();

/** @type {(packed: Packed, unit?: number) => (at: number) => number} */
function list(packed, unit = 1e4) {
  let values = unpacked.get(packed);
  if (!values) {
    const text = atob(packed.bytes), bytes = new Uint8Array(text.length);
    for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
    values = packed.isWide ? new Int32Array(bytes.buffer) : new Int16Array(bytes.buffer);
    unpacked.set(packed, values);
  }
  const numbers = values, missing = packed.isWide ? -(2 ** 31) : -(2 ** 15);
  return (at) => (numbers[at] === missing ? NaN : numbers[at] / unit);
}

/** @typedef {(row: number, column: number) => number} Matrix */

/** @type {(measure: Measure, packed: Packed, unit?: number) => Matrix} */
function ofLayers(measure, packed, unit) {
  const at = list(packed, unit), width = data.columns.layers.length;
  if (!measure.mirrored) return (row, column) => at(row * width + column);
  return (row, column) => at(row > column ? (row * (row + 1)) / 2 + column : (column * (column + 1)) / 2 + row);
}

/** @type {(packed: Packed) => Matrix} */
function ofModels(packed) {
  const at = list(packed);
  return (row, column) => at(row * data.columns.models.length + column);
}

/** @type {(score: number) => string} */
const shown = (score) => (Number.isNaN(score) ? "undefined" : (Math.round(1e3 * score) / 1e3 + 0).toFixed(3));
/** @type {(ends: Matrix[], row: number, column: number) => string} */
const shownEnds = (ends, row, column) => ends.map((end) => shown(end(row, column))).join(" to ");
/** @type {(count: number, noun: string) => string} */
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
/** @type {(start: number, end: number) => number[]} */
const span = (start, end) => Array.from({ length: end - start }, (_, at) => start + at);

/** @type {(side: Side, at: number) => string} */
function fullName(side, at) {
  const layer = side.layers[at], model = side.models[layer.model].name;
  return model ? `${model} / ${layer.name}` : layer.name;
}

/** All that is known of a pair of layers beyond its score. @type {(measure: Measure, row: number, column: number) => string[]} */
function details(measure, row, column) {
  const { intervals, chance } = measure, lines = [];
  if (Number.isNaN(ofLayers(measure, measure.scores)(row, column))) {
    return [data.rows.layers[row].status, data.columns.layers[column].status].filter((status) => status !== "ok");
  }
  if (intervals) lines.push(`${intervals.label}: ${shownEnds(intervals.ends.map((end) => ofLayers(measure, end)), row, column)}`);
  if (!chance) return lines;
  /** @type {(packed: Packed) => string} */
  const p = (packed) => {
    const reached = ofLayers(measure, packed, 1)(row, column), digits = ((1 + reached) / (1 + chance.shuffles)).toPrecision(3);
    return reached ? `= ${digits}` : `≤ ${digits} (the least that ${counted(chance.shuffles, "shuffle")} can give)`;
  };
  lines.push(`chance: ${shown(ofLayers(measure, chance.means)(row, column))}`, `p ${p(chance.reached)}`);
  return chance.reachedByAny ? [...lines, `adjusted p ${p(chance.reachedByAny)}`] : lines;
}
