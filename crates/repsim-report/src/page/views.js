// The views. Each draws itself from the state alone, and saves its figures under the name that it is given.

/** The most rows in a table of layers. */
const MOST_ROWS = 300;

/** @typedef {(state: State, fileStem: string) => void} View */

/** @type {(row: number, column: number) => Record<string, string>} */
const pairOf = (row, column) => ({ view: "pair", model: data.rows.models[row].name, target: data.columns.models[column].name });

/** @type {(state: State) => void} */
const noteNoMatch = (state) => note(`No name holds “${state.search}”.`);

/** @type {(reached: number, shuffles: number) => string} */
function pValue(reached, shuffles) {
  const digits = ((1 + reached) / (1 + shuffles)).toPrecision(3);
  return reached ? `= ${digits}` : `≤ ${digits} (the least that ${counted(shuffles, "shuffle")} can give)`;
}

/** All that is known of a pair of layers beyond its score. @type {(measure: Measure, row: number, column: number) => string[]} */
function layerDetails(measure, row, column) {
  const { intervals, chance } = measure;
  if (Number.isNaN(ofLayers(measure, measure.scores)(row, column))) {
    return [data.rows.layers[row].status, data.columns.layers[column].status].filter((status) => status !== "ok");
  }
  const lines = intervals ? [`${intervals.label}: ${shownEnds(intervals.ends.map((end) => ofLayers(measure, end)), row, column)}`] : [];
  if (!chance) return lines;
  /** @type {(reached: Packed) => string} */
  const p = (reached) => pValue(ofLayers(measure, reached, 1)(row, column), chance.shuffles);
  lines.push(`chance: ${shown(ofLayers(measure, chance.means)(row, column))}`, `p ${p(chance.reached)}`);
  return chance.reachedByAny ? [...lines, `adjusted p ${p(chance.reachedByAny)}`] : lines;
}

/** The same for the summary of two models. @type {(state: State, row: number, column: number) => string[]} */
function modelDetails({ measure, rule }, row, column) {
  const { values, ends, chance } = measure.summaries[rule];
  if (Number.isNaN(ofModels(values)(row, column))) return [];
  const lines = ends ? [`${measure.intervals?.label}: ${shownEnds(ends.map((end) => ofModels(end)), row, column)}`] : [];
  if (!chance || !measure.chance) return lines;
  const reached = ofModels(chance.reached, 1)(row, column);
  lines.push(`chance: ${shown(ofModels(chance.means)(row, column))}`, `p ${pValue(reached, measure.chance.shuffles)}`);
  return measure.sign > 0 ? [...lines, `calibrated: ${shown(ofModels(chance.calibrated)(row, column))}`] : lines;
}

/** @type {(measure: Measure) => (row: number, column: number) => string[]} */
const layerTip = (measure) => (row, column) => {
  const first = fullName(data.rows, row);
  const second = fullName(data.columns, column);
  const score = `${measure.name}: ${shown(ofLayers(measure, measure.scores)(row, column))}`;
  return [first, second, score, ...layerDetails(measure, row, column), ...direction(measure, first, second)];
};

/** @type {(state: State, rows: number[], match: (row: number) => ?number) => void} */
function matchTable({ measure }, rows, match) {
  const score = ofLayers(measure, measure.scores);
  const lines = rows.slice(0, MOST_ROWS).map((row) => {
    const column = match(row);
    const { status } = data.rows.layers[row];
    if (column === null) return [fullName(data.rows, row), status === "ok" ? "none" : status];
    return [fullName(data.rows, row), fullName(data.columns, column), shown(score(row, column)), layerDetails(measure, row, column).join("; ")];
  });
  table(["layer", "closest match", "score", ""], lines);
  direction(measure, "the layer", "its match").forEach(note);
  if (rows.length > MOST_ROWS) note(`These are the first ${MOST_ROWS} of ${rows.length} layers. Search to find the others.`);
}

/** @type {View} */
function rankingView(state, fileStem) {
  const ranking = state.measure.rankings[state.target];
  const [first] = ranking.bars;
  const winner = (data.ranksLayers ? first.label : data.rows.models[first.model].name) || "The model";
  heading(first.value === null ? "No model has a score" : `${winner} is closest to ${data.columns.models[state.target].name || "the target"}`);
  if (ranking.lead) note(ranking.lead);
  const { kept: bars } = searchedBars(state);
  if (!bars.length) return noteNoMatch(state);
  show(rankingFigure(state), fileStem);
  /** @type {(row: string[], rank: string) => string[]} */
  const withRank = ([name, ...figures], rank) => [name, rank, ...figures];
  const rows = bars.map(({ rank = 0 }) => withRank(ranking.table[rank], String(rank)));
  table(withRank(ranking.table[0], "rank"), rows, (row) => address(pairOf(bars[row].model, state.target)));
  note(ranking.notes.join(" "));
}

/** @type {View} */
function depthView(state, fileStem) {
  heading("Score by depth");
  const { kept: models } = searchedRanking(state);
  if (!models.length) return noteNoMatch(state);
  show(depthFigure(state), fileStem);
  const ranking = state.measure.rankings[state.target];
  const hasErrors = (ranking.subjects ?? 0) > 1;
  const figures = (hasErrors ? [ranking.means, ranking.errors] : [ranking.means]).map(list);
  const layers = models.flatMap((model) => layersOf(data.rows.models[model])).slice(0, MOST_ROWS);
  table(hasErrors ? ["layer", "mean", "sem"] : ["layer", "score"], layers.map((row) => [fullName(data.rows, row), ...figures.map((figure) => shown(figure(row)))]));
}

/** @type {View} */
function modelsView(state, fileStem) {
  heading("Model by model");
  const map = modelMap(state);
  if (!map.rows.places.length) return noteNoMatch(state);
  note("Point at a cell to read it, and click to open that pair. The arrow keys and Enter do the same.");
  /** @type {(row: number, column: number) => string[]} */
  const tip = (row, column) => {
    const first = data.rows.models[row].name;
    const second = data.columns.models[column].name;
    if (data.square && row === column) return [first, "Open it to see how alike its own layers are."];
    const score = `${data.rules[state.rule].description}: ${shown(map.score(row, column))}`;
    return [first, second, score, ...modelDetails(state, row, column), ...direction(state.measure, first, second)];
  };
  showMap(map, fileStem, tip, (row, column) => go(pairOf(row, column)));
}

/** @type {View} */
function nearestView(state, fileStem) {
  const { models } = data.rows;
  heading(`The models nearest to ${models[state.model].name}`);
  const others = nearestModels(state);
  if (!others.length) return note("It has no score with any other model.");
  show(nearestFigure(state), fileStem);
  const score = ofModels(state.measure.summaries[state.rule].values);
  const rows = others.map((other) => [models[other].name, shown(score(state.model, other)), modelDetails(state, state.model, other).join("; ")]);
  table(["model", "score", ""], rows, (row) => address(pairOf(state.model, others[row])));
}

/** @type {View} */
function pairView(state, fileStem) {
  heading(`${data.rows.models[state.model].name} against ${data.columns.models[state.target].name}`);
  const map = pairMap(state);
  showMap(map, `${fileStem}.map`, layerTip(state.measure));
  if (data.subjects) return;
  if (map.rows.places.length > 1) show(pairCurves(state), `${fileStem}.curves`);
  matchTable(state, map.rows.places, (row) => closestColumn(state.measure, row, map.columns.places));
}

/** @type {View} */
function layersView(state, fileStem) {
  heading("Layer by layer");
  const map = layerMap(state);
  if (!map.rows.places.length) return noteNoMatch(state);
  const hasPairs = data.rows.models.length * data.columns.models.length > 1;
  /** @type {(row: number, column: number) => void} */
  const open = (row, column) => go(pairOf(data.rows.layers[row].model, data.columns.layers[column].model));
  showMap(map, fileStem, layerTip(state.measure), hasPairs ? open : undefined);
  if (data.subjects) return;
  heading(data.square && hasPairs ? "Each layer's closest match in another model" : "Each layer's closest match");
  matchTable(state, map.rows.places, (row) => state.measure.matches[row]);
}
