// Which models and layers a figure shows, and in which order.

/**
 * @typedef {object} State
 * @property {Measure} measure
 * @property {number} model
 * @property {number} target
 * @property {number} rule
 * @property {string} order "close" or "name".
 * @property {?Ends} range The scores that the colours span, unless they follow the data.
 * @property {string} search Parts of names, with commas between them.
 */

/** @type {(search: string) => string[]} */
const searchTerms = (search) => search.toLowerCase().split(",").map((term) => term.trim()).filter(Boolean);

/** The items whose names hold one of the search's terms, and a caption that says so if some are left out.
 * @template T @param {State} state @param {T[]} items @param {string} noun @param {(item: T) => string} name */
function searched(state, items, noun, name) {
  const terms = searchTerms(state.search);
  const kept = terms.length ? items.filter((item) => terms.some((term) => name(item).toLowerCase().includes(term))) : items;
  const caption = `Only the ${kept.length} of ${counted(items.length, noun)} whose names hold “${terms.join("” or “")}” are shown.`;
  return { kept, captions: kept.length < items.length ? [caption] : [] };
}

/** @type {(ranking: Ranking) => number[]} */
const rankedModels = (ranking) => [...new Set(ranking.bars.map((bar) => bar.model))];

/** One side's models, by name or so that close ones lie together, with a caption for that order.
 * @type {(state: State, side: Side) => {models: number[], captions: string[]}} */
function ordered(state, side) {
  const { families } = state.measure.summaries[state.rule];
  const ranking = state.measure.rankings[state.target];
  const isByCloseness = state.order === "close" && side.models.length > 2;
  if (isByCloseness && families) return { models: families, captions: ["Families of close models lie together, by average linkage."] };
  if (isByCloseness && ranking && side === data.rows) return { models: rankedModels(ranking), captions: [] };
  return { models: span(0, side.models.length), captions: [] };
}

/** @type {(model: Model) => number[]} */
const layersOf = (model) => span(model.start, model.end);

/** @type {number[] | undefined} */
let modelStyles;

/** A model has one style in all depth figures. Those that come first in some ranking get the plain colours. @type {(model: number) => number} */
function styleOf(model) {
  if (!modelStyles) {
    const orders = data.measures.flatMap((measure) => measure.rankings.map(rankedModels));
    const byBestRank = new Set(span(0, data.rows.models.length).flatMap((rank) => orders.map((order) => order[rank])));
    modelStyles = [];
    for (const [place, model] of [...byBestRank].entries()) modelStyles[model] = place % (data.lines.length * DASHES.length);
  }
  return modelStyles[model];
}

/** A layer's closest among `columns`, apart from itself. @type {(measure: Measure, row: number, columns: number[]) => ?number} */
function closestColumn(measure, row, columns) {
  const score = ofLayers(measure, measure.scores);
  const allowed = columns.filter((column) => !(data.square && column === row) && !Number.isNaN(score(row, column)));
  // The run's own match was found before the scores were rounded.
  const exact = allowed.find((column) => column === measure.matches[row]);
  return exact ?? allowed.sort((first, second) => measure.sign * (score(row, second) - score(row, first)))[0] ?? null;
}
