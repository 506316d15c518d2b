// The views. Each draws itself from the state alone, and saves its figures under the name that it is given.

/** The most rows in a table of layers. */
const MOST_ROWS = 300;

/** @typedef {(state: State, fileStem: string) => void} View */

/**
 * The settings that open the view of two models.
 * @type {(rowModel: number, columnModel: number) => Record<string, string>}
 */
function pairSettings(rowModel, columnModel) {
  return { view: "pair", model: data.rows.models[rowModel].name, target: data.columns.models[columnModel].name };
}

/** @type {(state: State) => void} */
const noteNoMatch = (state) => addNote(`No name holds “${state.search}”.`);

/**
 * A p-value with "=" or "≤" before it. `reached` counts the shuffles that came at least as close as the score.
 * @type {(reached: number, shuffles: number) => string}
 */
function formatPValue(reached, shuffles) {
  const digits = ((1 + reached) / (1 + shuffles)).toPrecision(3);
  return reached ? `= ${digits}` : `≤ ${digits} (the least that ${counted(shuffles, "shuffle")} can give)`;
}

/**
 * Lines on a pair of layers: its interval and its test against chance, or why it has no score.
 * @type {(measure: Measure, row: number, column: number) => string[]}
 */
function layerDetails(measure, row, column) {
  const { intervals, chance } = measure;
  /** @type {(packed: Packed, scale?: number) => number} */
  const entry = (packed, scale) => layerMatrix(measure, packed, scale)(row, column);
  if (Number.isNaN(entry(measure.scores))) {
    return [data.rows.layers[row].status, data.columns.layers[column].status].filter((status) => status !== "ok");
  }

  const lines = [];
  if (intervals) {
    const [low, high] = intervals.ends;
    lines.push(`${intervals.label}: ${formatInterval(entry(low), entry(high))}`);
  }
  if (chance) {
    lines.push(`chance: ${formatScore(entry(chance.means))}`);
    lines.push(`p ${formatPValue(entry(chance.reached, COUNT_SCALE), chance.shuffles)}`);
  }
  if (chance?.reachedByAny) {
    lines.push(`adjusted p ${formatPValue(entry(chance.reachedByAny, COUNT_SCALE), chance.shuffles)}`);
  }
  return lines;
}

/**
 * Lines on the summary of two models: its interval and its test against chance.
 * @type {(state: State, row: number, column: number) => string[]}
 */
function modelDetails({ measure, rule }, row, column) {
  const { values, ends, chance } = measure.summaries[rule];
  /** @type {(packed: Packed, scale?: number) => number} */
  const entry = (packed, scale) => modelMatrix(packed, scale)(row, column);
  if (Number.isNaN(entry(values))) return [];

  const lines = [];
  if (ends) {
    const [low, high] = ends;
    lines.push(`${measure.intervals?.label}: ${formatInterval(entry(low), entry(high))}`);
  }
  if (chance && measure.chance) {
    lines.push(`chance: ${formatScore(entry(chance.means))}`);
    lines.push(`p ${formatPValue(entry(chance.reached, COUNT_SCALE), measure.chance.shuffles)}`);
    if (measure.sign > 0) lines.push(`calibrated: ${formatScore(entry(chance.calibrated))}`);
  }
  return lines;
}

/**
 * The tooltip of a pair of layers.
 * @type {(measure: Measure, row: number, column: number) => string[]}
 */
function layerTip(measure, row, column) {
  const rowName = fullName(data.rows, row);
  const columnName = fullName(data.columns, column);
  const score = layerMatrix(measure, measure.scores)(row, column);
  return [
    rowName,
    columnName,
    `${measure.name}: ${formatScore(score)}`,
    ...layerDetails(measure, row, column),
    ...directionCaptions(measure, rowName, columnName),
  ];
}

/**
 * The tooltip of a pair of models.
 * @type {(state: State, row: number, column: number) => string[]}
 */
function modelTip(state, row, column) {
  const rowName = data.rows.models[row].name;
  const columnName = data.columns.models[column].name;
  if (data.square && row === column) return [rowName, "Open it to see how alike its own layers are."];

  const score = modelMatrix(state.measure.summaries[state.rule].values)(row, column);
  return [
    rowName,
    columnName,
    `${data.rules[state.rule].description}: ${formatScore(score)}`,
    ...modelDetails(state, row, column),
    ...directionCaptions(state.measure, rowName, columnName),
  ];
}

/**
 * The table's cells for a layer and its closest match, if it has one.
 * @type {(measure: Measure, row: number, column: ?number) => string[]}
 */
function matchCells(measure, row, column) {
  const name = fullName(data.rows, row);
  if (column === null) {
    const { status } = data.rows.layers[row];
    return [name, status === "ok" ? "none" : status];
  }
  const score = layerMatrix(measure, measure.scores)(row, column);
  return [name, fullName(data.columns, column), formatScore(score), layerDetails(measure, row, column).join("; ")];
}

/** @type {(measure: Measure, rows: number[], matchOf: (row: number) => ?number) => void} */
function addMatchTable(measure, rows, matchOf) {
  const cells = rows.slice(0, MOST_ROWS).map((row) => matchCells(measure, row, matchOf(row)));
  addTable(["layer", "closest match", "score", ""], cells);

  for (const caption of directionCaptions(measure, "the layer", "its match")) addNote(caption);
  if (rows.length > MOST_ROWS)
    addNote(`These are the first ${MOST_ROWS} of ${rows.length} layers. Search to find the others.`);
}

/** @type {(ranking: Ranking, target: number) => string} */
function rankingHeading(ranking, target) {
  const [best] = ranking.bars;
  if (best.value === null) return "No model has a score";
  const winner = data.ranksLayers ? best.label : data.rows.models[best.model].name;
  return `${winner || "The model"} is closest to ${data.columns.models[target].name || "the target"}`;
}

/** @type {View} */
function rankingView(state, fileStem) {
  const ranking = state.measure.rankings[state.target];
  addHeading(rankingHeading(ranking, state.target));
  if (ranking.lead) addNote(ranking.lead);

  const { kept: bars } = searchedBars(state);
  if (!bars.length) return noteNoMatch(state);
  addFigure(rankingFigure(state), fileStem);

  /** @type {(row: string[], rank: string) => string[]} */
  const withRank = ([name, ...values], rank) => [name, rank, ...values];
  const titles = withRank(ranking.table[0], "rank");
  // The titles come first in the table, so a bar's rank is the index of its row. Every bar of a ranking has a rank.
  const rows = bars.map(({ rank = 0 }) => withRank(ranking.table[rank], String(rank)));
  addTable(titles, rows, (tableRow) => urlWith(pairSettings(bars[tableRow].model, state.target)));
  addNote(ranking.notes.join(" "));
}

/** @type {View} */
function depthView(state, fileStem) {
  addHeading("Score by depth");
  const { kept: models } = searchedModels(state);
  if (!models.length) return noteNoMatch(state);
  addFigure(depthFigure(state), fileStem);

  const ranking = state.measure.rankings[state.target];
  const mean = scoreList(ranking.means);
  const error = scoreList(ranking.errors);
  const hasStandardErrors = (ranking.subjects ?? 0) > 1;
  const layers = models.flatMap((model) => layersOf(data.rows.models[model]));

  const rows = [];
  for (const layer of layers.slice(0, MOST_ROWS)) {
    const cells = [fullName(data.rows, layer), formatScore(mean(layer))];
    if (hasStandardErrors) cells.push(formatScore(error(layer)));
    rows.push(cells);
  }
  addTable(hasStandardErrors ? ["layer", "mean", "sem"] : ["layer", "score"], rows);
}

/** @type {View} */
function modelsView(state, fileStem) {
  addHeading("Model by model");
  const map = modelMap(state);
  if (!map.rows.indices.length) return noteNoMatch(state);

  addNote("Point at a cell to read it, and click to open that pair. The arrow keys and Enter do the same.");
  addMap(map, fileStem, {
    tip: (row, column) => modelTip(state, row, column),
    open: (row, column) => navigate(pairSettings(row, column)),
  });
}

/** @type {View} */
function nearestView(state, fileStem) {
  const { models } = data.rows;
  addHeading(`The models nearest to ${models[state.model].name}`);
  const others = nearestModels(state);
  if (!others.length) return addNote("It has no score with any other model.");
  addFigure(nearestFigure(state), fileStem);

  const score = modelMatrix(state.measure.summaries[state.rule].values);
  const rows = others.map((other) => [
    models[other].name,
    formatScore(score(state.model, other)),
    modelDetails(state, state.model, other).join("; "),
  ]);
  addTable(["model", "score", ""], rows, (tableRow) => urlWith(pairSettings(state.model, others[tableRow])));
}

/** @type {View} */
function pairView(state, fileStem) {
  const { measure } = state;
  addHeading(`${data.rows.models[state.model].name} against ${data.columns.models[state.target].name}`);
  const map = pairMap(state);
  addMap(map, `${fileStem}.map`, { tip: (row, column) => layerTip(measure, row, column) });

  // Subjects have no depth, and a layer's closest subject means nothing.
  if (data.subjects) return;
  if (map.rows.indices.length > 1) addFigure(pairCurves(state), `${fileStem}.curves`);
  addMatchTable(measure, map.rows.indices, (row) => closestColumn(measure, row, map.columns.indices));
}

/** @type {(row: number, column: number) => void} */
function openModelsOfLayers(row, column) {
  navigate(pairSettings(data.rows.layers[row].model, data.columns.layers[column].model));
}

/** @type {View} */
function layersView(state, fileStem) {
  const { measure } = state;
  addHeading("Layer by layer");
  const map = layerMap(state);
  if (!map.rows.indices.length) return noteNoMatch(state);

  const hasSeveralModelPairs = data.rows.models.length * data.columns.models.length > 1;
  addMap(map, fileStem, {
    tip: (row, column) => layerTip(measure, row, column),
    open: hasSeveralModelPairs ? openModelsOfLayers : undefined,
  });

  if (data.subjects) return;
  const excludesOwnModel = data.square && hasSeveralModelPairs;
  addHeading(excludesOwnModel ? "Each layer's closest match in another model" : "Each layer's closest match");
  addMatchTable(measure, map.rows.indices, (row) => measure.matches[row]);
}
