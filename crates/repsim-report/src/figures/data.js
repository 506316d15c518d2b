"use strict";
// The types of the run's data, and the functions that unpack and format it.
// The scripts in this folder use no browser API, since QuickJS runs them too, to draw the SVG files.
// Their host defines `data`, `decodeBase64` and `pngDataUrl`.

/**
 * Integers of 16 bits, or of 32 if `isWide`, in base 64.
 * @typedef {{isWide: boolean, bytes: string}} Packed
 */
/**
 * A low and a high value.
 * @typedef {[number, number]} Ends
 */
/**
 * A model's layers are those of its side from `start` up to `end`.
 * @typedef {{name: string, label: string, start: number, end: number}} Model
 */
/**
 * `label` is `name`, shortened to fit a figure. `status` is "ok", or says why the layer has no score.
 * @typedef {{name: string, label: string, model: number, status: string}} Layer
 */
/**
 * All rows, or all columns.
 * @typedef {{models: Model[], layers: Layer[]}} Side
 */
/**
 * @typedef {object} Bar
 * @property {number} model
 * @property {string} label
 * @property {?number} value
 * @property {?number} low
 * @property {?number} high
 * @property {number} [rank]
 * @property {string} [name] The unshortened name, for the search.
 * @property {?string} [layer]
 * @property {?string} [targetLayer]
 * @property {?number} [heldOut] The mean at the layer that the other subjects prefer.
 * @property {boolean} [isAboveChance]
 * @property {string} [beats] The ranks that it beats.
 */
/**
 * The rows' models, or their layers, against one target. A target is a model of the columns.
 * @typedef {object} Ranking
 * @property {Bar[]} bars
 * @property {string[]} captions
 * @property {string[][]} table Its titles, and then a row for each bar.
 * @property {string[]} notes
 * @property {?string} lead The test of the first model against the second.
 * @property {?number} subjects
 * @property {?Ends} ceiling The noise ceiling.
 * @property {string[]} ceilingCaptions
 * @property {Packed} means The mean score of each row.
 * @property {Packed} errors The standard errors of `means`.
 */
/**
 * One number for each pair of models, from the scores of their layers. A rule says which of those scores are averaged.
 * @typedef {object} Summary
 * @property {Packed} values
 * @property {?Packed[]} ends The low and the high ends of the intervals.
 * @property {?{means: Packed, reached: Packed, calibrated: Packed}} chance
 * @property {?number[]} clusteredOrder The models in an order that puts close ones together. Only a square run has it.
 */
/**
 * @typedef {object} Measure
 * @property {string} name
 * @property {string} title
 * @property {number} sign 1 if higher is closer, and else −1.
 * @property {?string} direction What `{row}` and `{column}` each do, if it is not symmetric.
 * @property {boolean} mirrored Whether its matrices hold only their lower triangles.
 * @property {Ends} range The measure's whole range, for colours that do not follow the data.
 * @property {Packed} scores
 * @property {(?number)[]} matches Each row's closest column.
 * @property {Summary[]} summaries By rule.
 * @property {Ranking[]} rankings By target.
 * @property {{label: string, ends: Packed[]}} [intervals]
 * @property {{shuffles: number, means: Packed, reached: Packed, reachedByAny: ?Packed}} [chance]
 *   `reached` counts the shuffles that reached each score, which gives its p-value. `reachedByAny` counts those in
 *   which any pair of layers of the two models reached it, which gives the adjusted p-value.
 */
/**
 * @typedef {object} Data
 * @property {boolean} square Whether the columns are the rows.
 * @property {boolean} subjects Whether each target's layers are subjects.
 * @property {boolean} ranksLayers Whether the zoo is one model, whose layers are ranked.
 * @property {string} size What was compared with what, in words.
 * @property {Side} rows
 * @property {Side} columns
 * @property {Measure[]} measures
 * @property {{name: string, description: string}[]} rules The first is the default.
 * @property {Record<string, number[]>} matchedDepths The key "3,5" holds [0, 2, 4]: for each layer of a row model of
 *   3 layers, the layer at the same relative depth in a column model of 5.
 * @property {?Ends} range The scores that the colours span, if the user fixed them.
 * @property {number[][]} palette The heat maps' colours, as red, green and blue.
 * @property {string[]} curveColours
 * @property {{ascii: number[], other: number, emoji: number}} letterWidths In ems.
 * @property {string[]} warnings
 * @property {string} methods
 * @property {string[]} notes
 * @property {string[]} files
 */

/** A packed score is the score times this number. */
const SCORE_SCALE = 1e4;
/** Counts are packed as they are. */
const COUNT_SCALE = 1;

/** @type {Map<Packed, Int16Array | Int32Array>} */
const unpackCache = new Map();

/**
 * Gives the integers, and the value among them that stands for NaN.
 * @type {(packed: Packed) => {numbers: Int16Array | Int32Array, missing: number}}
 */
function unpack(packed) {
  let numbers = unpackCache.get(packed);
  if (!numbers) {
    const buffer = decodeBase64(packed.bytes);
    numbers = packed.isWide ? new Int32Array(buffer) : new Int16Array(buffer);
    unpackCache.set(packed, numbers);
  }
  return { numbers, missing: packed.isWide ? -(2 ** 31) : -(2 ** 15) };
}

/** @typedef {(row: number, column: number) => number} Matrix */

/**
 * `isTriangle` says that only the lower triangle of a symmetric matrix is stored.
 * @type {(packed: Packed, layout: {width: number, isTriangle: boolean, scale: number}) => Matrix}
 */
function unpackMatrix(packed, { width, isTriangle, scale }) {
  const { numbers, missing } = unpack(packed);
  return (row, column) => {
    let index = row * width + column;
    // Row r of the triangle starts after r(r + 1)/2 numbers. A cell above the diagonal is read from its mirror image.
    if (isTriangle) index = row > column ? (row * (row + 1)) / 2 + column : (column * (column + 1)) / 2 + row;
    const number = numbers[index];
    return number === missing ? NaN : number / scale;
  };
}

/**
 * Unpacks a matrix of layers by layers.
 * @type {(measure: Measure, packed: Packed, scale?: number) => Matrix}
 */
function layerMatrix(measure, packed, scale = SCORE_SCALE) {
  return unpackMatrix(packed, { width: data.columns.layers.length, isTriangle: measure.mirrored, scale });
}

/**
 * Unpacks a matrix of models by models.
 * @type {(packed: Packed, scale?: number) => Matrix}
 */
function modelMatrix(packed, scale = SCORE_SCALE) {
  return unpackMatrix(packed, { width: data.columns.models.length, isTriangle: false, scale });
}

/**
 * Unpacks a list of scores.
 * @type {(packed: Packed) => (index: number) => number}
 */
function scoreList(packed) {
  const matrix = unpackMatrix(packed, { width: 1, isTriangle: false, scale: SCORE_SCALE });
  return (index) => matrix(index, 0);
}

/** @type {(score: number) => string} */
function formatScore(score) {
  if (Number.isNaN(score)) return "undefined";
  // Adding 0 turns −0 into 0.
  return (Math.round(1e3 * score) / 1e3 + 0).toFixed(3);
}

/** @type {(low: number, high: number) => string} */
function formatInterval(low, high) {
  return Number.isNaN(low) ? "none" : `${formatScore(low)} to ${formatScore(high)}`;
}

/** @type {(count: number, noun: string) => string} */
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

/**
 * The integers from `start` up to but not including `end`.
 * @type {(start: number, end: number) => number[]}
 */
const integerRange = (start, end) => Array.from({ length: end - start }, (_, offset) => start + offset);

/**
 * A layer's name with its model's, as "model / layer".
 * @type {(side: Side, index: number) => string}
 */
function fullName(side, index) {
  const layer = side.layers[index];
  const model = side.models[layer.model].name;
  return model ? `${model} / ${layer.name}` : layer.name;
}

/**
 * A caption that says which side does what, or none if the measure is symmetric.
 * @type {(measure: Measure, row: string, column: string) => string[]}
 */
function directionCaptions(measure, row, column) {
  const text = measure.direction?.replace(/\{row\}|\{column\}/g, (field) => (field === "{row}" ? row : column));
  return text ? [`Not symmetric: ${text}.`] : [];
}
