// Which models and layers a figure shows, and in which order.

/**
 * What the reader has chosen. `model`, `target` and `rule` index the row models, the column models and the rules.
 * @typedef {object} State
 * @property {Measure} measure
 * @property {number} model
 * @property {number} target
 * @property {number} rule
 * @property {string} order "close" or "name".
 * @property {?Ends} range The scores that the colours span, unless they follow the data.
 * @property {string} search The terms to look for in names, with commas between them.
 */

/** @type {(search: string) => string[]} */
function searchTerms(search) {
  const terms = search.toLowerCase().split(",");
  return terms.map((term) => term.trim()).filter(Boolean);
}

/**
 * The items whose names hold one of the search's terms, and a caption that says so if some are left out.
 * @type {<T>(state: State, items: T[], noun: string, nameOf: (item: T) => string) => {kept: T[], captions: string[]}}
 */
function filterBySearch(state, items, noun, nameOf) {
  const terms = searchTerms(state.search);
  if (!terms.length) return { kept: items, captions: [] };

  const kept = items.filter((item) => terms.some((term) => nameOf(item).toLowerCase().includes(term)));
  if (kept.length === items.length) return { kept, captions: [] };

  const share = `${kept.length} of ${counted(items.length, noun)}`;
  return { kept, captions: [`Only the ${share} whose names hold “${terms.join("” or “")}” are shown.`] };
}

/**
 * The models from the closest to the farthest, each once. If layers are ranked, a model has several bars.
 * @type {(ranking: Ranking) => number[]}
 */
const rankedModels = (ranking) => [...new Set(ranking.bars.map((bar) => bar.model))];

/**
 * One side's models, by name or so that close ones lie together, with a caption for that order.
 * @type {(state: State, side: Side) => {models: number[], captions: string[]}}
 */
function orderedModels(state, side) {
  const { clusteredOrder } = state.measure.summaries[state.rule];
  const ranking = state.measure.rankings[state.target];
  const isByCloseness = state.order === "close" && side.models.length > 2;

  if (isByCloseness && clusteredOrder)
    return { models: clusteredOrder, captions: ["Families of close models lie together, by average linkage."] };
  if (isByCloseness && ranking && side === data.rows) return { models: rankedModels(ranking), captions: [] };
  return { models: integerRange(0, side.models.length), captions: [] };
}

/** @type {(model: Model) => number[]} */
const layersOf = (model) => integerRange(model.start, model.end);

/**
 * Gives each model a line style, as a number that `strokeOf` turns into a colour and a dash pattern. The models with
 * the best rank in any ranking get the lowest numbers, and so solid lines.
 * @type {() => number[]}
 */
function assignStyles() {
  const orders = data.measures.flatMap((measure) => measure.rankings.map(rankedModels));

  // Every ranking's first model is added, then every second one, and so on. The set keeps a model where it first came.
  const modelsByBestRank = new Set();
  for (let rank = 0; rank < data.rows.models.length; rank++) {
    for (const order of orders) modelsByBestRank.add(order[rank]);
  }

  const styleCount = data.curveColours.length * DASHES.length;
  const styles = [];
  for (const [index, model] of [...modelsByBestRank].entries()) styles[model] = index % styleCount;
  return styles;
}

/** @type {number[] | undefined} */
let modelStyles;

/**
 * A model's line style, which is the same in all depth figures.
 * @type {(model: number) => number}
 */
function styleOf(model) {
  modelStyles ??= assignStyles();
  return modelStyles[model];
}

/**
 * The layer among `columns` that is closest to the layer `row`, apart from itself.
 * @type {(measure: Measure, row: number, columns: number[]) => ?number}
 */
function closestColumn(measure, row, columns) {
  const score = layerMatrix(measure, measure.scores);
  const candidates = columns.filter((column) => !(data.square && column === row) && !Number.isNaN(score(row, column)));

  // The scores here are rounded, and may tie. `matches` has the row's closest column by the unrounded scores, so that
  // column wins if it is among the candidates.
  const unroundedClosest = measure.matches[row];
  if (unroundedClosest !== null && candidates.includes(unroundedClosest)) return unroundedClosest;

  candidates.sort((first, second) => measure.sign * (score(row, second) - score(row, first)));
  return candidates[0] ?? null;
}
