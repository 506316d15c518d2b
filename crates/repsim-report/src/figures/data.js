"use strict";
// The run's data, and the words for it. The scripts in this folder use no browser, since they also draw the files.
// Their host defines `data`, `decodeBase64` and `pngAddress`.

/** @typedef {{isWide: boolean, bytes: string}} Packed */
/** @typedef {[number, number]} Ends */
/** @typedef {{name: string, label: string, start: number, end: number}} Model */
/** @typedef {{name: string, label: string, model: number, status: string}} Layer */
/** @typedef {{models: Model[], layers: Layer[]}} Side */
/**
 * @typedef {object} Bar
 * @property {number} model
 * @property {string} label
 * @property {?number} value
 * @property {?number} low
 * @property {?number} high
 * @property {number} [rank]
 * @property {string} [name] In full, for the search.
 * @property {?string} [layer]
 * @property {?string} [targetLayer]
 * @property {?number} [heldOut]
 * @property {boolean} [isAboveChance]
 * @property {string} [beats] The ranks that it beats.
 */
/**
 * @typedef {object} Ranking
 * @property {Bar[]} bars
 * @property {string[]} captions
 * @property {string[][]} table Its titles, and then a row for each bar.
 * @property {string[]} notes
 * @property {?string} lead The test of the first model against the second.
 * @property {?number} subjects
 * @property {?Ends} ceiling
 * @property {string[]} ceilingCaptions
 * @property {Packed} means Each layer's.
 * @property {Packed} errors Their standard errors.
 */
/**
 * @typedef {object} Summary
 * @property {Packed} values
 * @property {?Packed[]} ends
 * @property {?{means: Packed, reached: Packed, calibrated: Packed}} chance
 * @property {?number[]} families The models in an order that puts close ones together.
 */
/**
 * @typedef {object} Measure
 * @property {string} name
 * @property {string} title
 * @property {number} sign 1 if higher is closer, and else −1.
 * @property {?string} direction What `{row}` and `{column}` each do, if it is not symmetric.
 * @property {boolean} mirrored Whether its matrices hold only their lower triangles.
 * @property {Ends} range
 * @property {Packed} scores
 * @property {(?number)[]} matches Each row's closest column.
 * @property {Summary[]} summaries By rule.
 * @property {Ranking[]} rankings By target.
 * @property {{label: string, ends: Packed[]}} [intervals]
 * @property {{shuffles: number, means: Packed, reached: Packed, reachedByAny: ?Packed}} [chance]
 */
/**
 * @typedef {object} Data
 * @property {boolean} square Whether the columns are the rows.
 * @property {boolean} subjects
 * @property {boolean} ranksLayers Whether the zoo is one model, whose layers are ranked.
 * @property {string} size What was compared with what, in words.
 * @property {Side} rows
 * @property {Side} columns
 * @property {Measure[]} measures
 * @property {{name: string, description: string}[]} rules The first is the default.
 * @property {Record<string, number[]>} matchedDepths For two models' numbers of layers, such as "7,13".
 * @property {?Ends} range
 * @property {number[][]} palette
 * @property {string[]} lines
 * @property {{ascii: number[], other: number, emoji: number}} letterWidths In ems.
 * @property {string[]} warnings
 * @property {string} methods
 * @property {string[]} notes
 * @property {string[]} files
 */

/** Scores are packed as whole numbers of this many to the unit. */
const SCORE_UNIT = 1e4;

/** @type {Map<Packed, Int16Array | Int32Array>} */
const unpacked = new Map();

/** The whole numbers, and the one that stands for NaN. @type {(packed: Packed) => {numbers: Int16Array | Int32Array, missing: number}} */
function unpack(packed) {
  const numbers = unpacked.get(packed) ?? new (packed.isWide ? Int32Array : Int16Array)(decodeBase64(packed.bytes));
  unpacked.set(packed, numbers);
  return { numbers, missing: packed.isWide ? -(2 ** 31) : -(2 ** 15) };
}

/** @typedef {(row: number, column: number) => number} Matrix */

/** @type {(packed: Packed, width: number, isTriangle: boolean, unit: number) => Matrix} */
function matrix(packed, width, isTriangle, unit) {
  const { numbers, missing } = unpack(packed);
  return (row, column) => {
    let place = row * width + column;
    if (isTriangle) place = row > column ? (row * (row + 1)) / 2 + column : (column * (column + 1)) / 2 + row;
    const number = numbers[place];
    return number === missing ? NaN : number / unit;
  };
}

/** @type {(measure: Measure, packed: Packed, unit?: number) => Matrix} */
const ofLayers = (measure, packed, unit = SCORE_UNIT) => matrix(packed, data.columns.layers.length, measure.mirrored, unit);
/** @type {(packed: Packed, unit?: number) => Matrix} */
const ofModels = (packed, unit = SCORE_UNIT) => matrix(packed, data.columns.models.length, false, unit);

/** @type {(packed: Packed) => (place: number) => number} */
function list(packed) {
  const column = matrix(packed, 1, false, SCORE_UNIT);
  return (place) => column(place, 0);
}

/** @type {(score: number) => string} */
const shown = (score) => (Number.isNaN(score) ? "undefined" : (Math.round(1e3 * score) / 1e3 + 0).toFixed(3));
/** @type {(ends: Matrix[], row: number, column: number) => string} */
const shownEnds = (ends, row, column) => (Number.isNaN(ends[0](row, column)) ? "none" : ends.map((end) => shown(end(row, column))).join(" to "));
/** @type {(count: number, noun: string) => string} */
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
/** @type {(start: number, end: number) => number[]} */
const span = (start, end) => Array.from({ length: end - start }, (_, at) => start + at);

/** @type {(side: Side, place: number) => string} */
function fullName(side, place) {
  const layer = side.layers[place];
  const model = side.models[layer.model].name;
  return model ? `${model} / ${layer.name}` : layer.name;
}

/** Which side does what, if the measure is not symmetric. @type {(measure: Measure, row: string, column: string) => string[]} */
function direction(measure, row, column) {
  const text = measure.direction?.replace(/\{row\}|\{column\}/g, (field) => (field === "{row}" ? row : column));
  return text ? [`Not symmetric: ${text}.`] : [];
}
