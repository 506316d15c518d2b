// Each figure of the report, drawn from a `State`: what the reader has chosen. The page shows them, and `svgOfView`
// gives those that are written beside it. A "map" is a heat map, and a run is "square" if its columns are its rows.

/** As many bars as fit a page. */
const MOST_BARS = 50;
const MOST_NEAREST = 25;

/** @type {(model: Model) => string} */
const targetLabel = (model) => model.label || "the target";

/**
 * Captions on how to read the scores. `row` and `column` are the words for the two things that are compared.
 * @type {(measure: Measure, row: string, column: string) => string[]}
 */
function scoreCaptions(measure, row, column) {
  const captions = directionCaptions(measure, row, column);
  if (measure.sign < 0) captions.push("A distance: lower is closer.");
  return captions;
}

/**
 * The title, captions and noise ceiling of a chart against the chosen target.
 * @type {(state: State, title: string, captions: string[]) => Chart}
 */
function chartAgainstTarget({ measure, target }, title, captions) {
  const { ceiling, ceilingCaptions } = measure.rankings[target];
  const captionsOnScores = scoreCaptions(measure, "each layer", targetLabel(data.columns.models[target]));
  return { title, axisTitle: measure.title, ceiling, captions: [...captions, ...ceilingCaptions, ...captionsOnScores] };
}

/**
 * The bars that match the search.
 * @param {State} state
 */
function searchedBars(state) {
  const { bars } = state.measure.rankings[state.target];
  return filterBySearch(state, bars, data.ranksLayers ? "layer" : "model", (bar) => bar.name ?? "");
}

/** @type {(state: State) => Figure} */
function rankingFigure(state) {
  const { kept: bars, captions } = searchedBars(state);
  if (bars.length > MOST_BARS) captions.push(`These are the closest ${MOST_BARS} of ${bars.length}.`);
  captions.push(...state.measure.rankings[state.target].captions);

  const target = targetLabel(data.columns.models[state.target]);
  const title = `${data.ranksLayers ? "Layers" : "Models"} ranked by how close they come to ${target}`;
  return barChart(chartAgainstTarget(state, title, captions), bars.slice(0, MOST_BARS));
}

/**
 * The models that match the search, with the closest first.
 * @param {State} state
 */
function searchedModels(state) {
  const models = rankedModels(state.measure.rankings[state.target]);
  return filterBySearch(state, models, "model", (model) => data.rows.models[model].name);
}

/**
 * One model's mean scores by depth, with a band of one standard error.
 * @type {(ranking: Ranking, model: number, style: ?number) => Curve}
 */
function depthCurve(ranking, model, style) {
  const mean = scoreList(ranking.means);
  const error = scoreList(ranking.errors);
  const points = layersOf(data.rows.models[model]).map((row) => ({
    layer: data.rows.layers[row].label,
    score: mean(row),
    low: mean(row) - error(row),
    high: mean(row) + error(row),
  }));

  const bestLayer = ranking.bars.find((bar) => bar.model === model)?.layer;
  const detail = bestLayer && points.length > 1 ? `best: ${bestLayer}` : undefined;
  return { label: data.rows.models[model].label, detail, style, points };
}

/** @type {(state: State) => Figure} */
function depthFigure(state) {
  const ranking = state.measure.rankings[state.target];
  const { kept: models, captions } = searchedModels(state);

  // The legend names the closest models, as many as there are colours, and no two in the same style.
  const takenStyles = new Set();
  const curves = [];
  for (const model of models) {
    const style = styleOf(model);
    const isInLegend = takenStyles.size < data.curveColours.length && !takenStyles.has(style);
    if (isInLegend) takenStyles.add(style);
    curves.push(depthCurve(ranking, model, isInLegend ? style : null));
  }

  const subjects = ranking.subjects ?? 0;
  const greyCount = curves.length - takenStyles.size;
  if (subjects > 1) captions.push(`Each layer's mean, ± its standard error over ${subjects} subjects.`);
  if (!data.subjects) captions.push("Each layer against the closest layer of the target.");
  if (greyCount > 0) captions.push(`Thin and grey: ${counted(greyCount, "other model")}.`);

  const title = `How close each layer comes to ${targetLabel(data.columns.models[state.target])}`;
  return curveChart(chartAgainstTarget(state, title, captions), curves);
}

/**
 * The rows and columns that a map shows, and captions on their choice.
 * @typedef {{rows: number[], columns: number[], captions: string[]}} MapSelection
 */

/**
 * The rows that match the search. In a square run the columns are the same, unless only one row is left.
 * @param {State} state
 * @param {string} noun What a row is.
 * @param {(model: number, side: Side) => number[]} indicesOf The rows or columns of one model.
 * @param {(row: number) => string} nameOf The text that is searched.
 * @returns {MapSelection}
 */
function searchedSides(state, noun, indicesOf, nameOf) {
  const rowOrder = orderedModels(state, data.rows);
  const columnOrder = orderedModels(state, data.columns);
  const allRows = rowOrder.models.flatMap((model) => indicesOf(model, data.rows));
  const allColumns = columnOrder.models.flatMap((model) => indicesOf(model, data.columns));

  const { kept: rows, captions } = filterBySearch(state, allRows, noun, nameOf);
  const columns = data.square && rows.length > 1 ? rows : allColumns;
  return { rows, columns, captions: [...captions, ...rowOrder.captions] };
}

/**
 * Each model is a group of one cell, so the group's label names it.
 * @type {(side: Side, indices: number[]) => Axis}
 */
function modelAxis(side, indices) {
  const groups = indices.map((model, cell) => ({ label: side.models[model].label, start: cell, end: cell + 1 }));
  return { indices, labels: [], groups };
}

/**
 * The summaries of the models that match the search.
 * @type {(state: State) => HeatMap}
 */
function modelMap(state) {
  const { measure, range } = state;
  const { rows, columns, captions } = searchedSides(
    state,
    "model",
    (model) => [model],
    (model) => data.rows.models[model].name,
  );
  return {
    title: `${measure.title}, model by model`,
    captions: [
      `Each cell: ${data.rules[state.rule].description}.`,
      ...directionCaptions(measure, "the row", "the column"),
      ...captions,
    ],
    sign: measure.sign,
    rows: modelAxis(data.rows, rows),
    columns: modelAxis(data.columns, columns),
    score: modelMatrix(measure.summaries[state.rule].values),
    range,
    isOfModels: true,
  };
}

/**
 * Consecutive layers of one model form a group.
 * @type {(side: Side, indices: number[]) => Axis}
 */
function layerAxis(side, indices) {
  /** @type {Axis["groups"]} */
  const groups = [];
  let previousModel = -1;
  for (const [cell, layer] of indices.entries()) {
    const { model } = side.layers[layer];
    if (model === previousModel) groups[groups.length - 1].end++;
    else groups.push({ label: side.models[model].label, start: cell, end: cell + 1 });
    previousModel = model;
  }
  return { indices, groups, labels: indices.map((layer) => side.layers[layer].label) };
}

/** @type {(state: State, selection: MapSelection) => HeatMap} */
function mapOfSelectedLayers({ measure, range }, { rows, columns, captions }) {
  return {
    title: `${measure.title}, layer by layer`,
    captions: [...directionCaptions(measure, "the row", "the column"), ...captions],
    sign: measure.sign,
    rows: layerAxis(data.rows, rows),
    columns: layerAxis(data.columns, columns),
    score: layerMatrix(measure, measure.scores),
    range,
    isOfModels: false,
  };
}

/**
 * A search finds a layer both as "model / layer" and as "model/layer".
 * @type {(row: number) => string}
 */
function searchableName(row) {
  const name = fullName(data.rows, row);
  return `${name} ${name.replace(" / ", "/")}`;
}

/**
 * All layers that match the search.
 * @type {(state: State) => HeatMap}
 */
function layerMap(state) {
  const selection = searchedSides(state, "layer", (model, side) => layersOf(side.models[model]), searchableName);
  return mapOfSelectedLayers(state, selection);
}

/**
 * The layers of the chosen model against those of the chosen target.
 * @type {(state: State) => HeatMap}
 */
function pairMap(state) {
  const rows = layersOf(data.rows.models[state.model]);
  const columns = layersOf(data.columns.models[state.target]);
  return mapOfSelectedLayers(state, { rows, columns, captions: [] });
}

/**
 * The score and the interval of a pair of layers. Whatever is missing is NaN.
 * @type {(measure: Measure, row: number, column: ?number) => CurvePoint}
 */
function pairPoint(measure, row, column) {
  const point = { layer: data.rows.layers[row].label, score: NaN, low: NaN, high: NaN };
  if (column === null) return point;

  point.score = layerMatrix(measure, measure.scores)(row, column);
  if (measure.intervals) {
    [point.low, point.high] = measure.intervals.ends.map((end) => layerMatrix(measure, end)(row, column));
  }
  return point;
}

/**
 * Each layer of the chosen model against the target's closest layer, and against its layer at the same relative depth.
 * @type {(state: State) => Figure}
 */
function pairCurves({ measure, model, target }) {
  const rowModel = data.rows.models[model];
  const columnModel = data.columns.models[target];
  const rows = layersOf(rowModel);
  const columns = layersOf(columnModel);

  const matchedDepths = data.matchedDepths[`${rows.length},${columns.length}`];
  const closestPoints = rows.map((row) => pairPoint(measure, row, closestColumn(measure, row, columns)));
  const matchedPoints = rows.map((row, depth) => pairPoint(measure, row, columns[matchedDepths[depth]]));
  const curves = [
    { label: "its closest layer", style: 0, points: closestPoints },
    { label: "the same relative depth", style: 1, points: matchedPoints },
  ];

  const title = `Each layer of ${rowModel.label} against one of ${targetLabel(columnModel)}`;
  const captions = measure.intervals ? [`Bands: each pair's ${measure.intervals.label}.`] : [];
  captions.push(...scoreCaptions(measure, rowModel.label, targetLabel(columnModel)));
  return curveChart({ title, axisTitle: measure.title, captions }, curves);
}

/**
 * The other models that have a score, with the nearest first.
 * @type {(state: State) => number[]}
 */
function nearestModels({ measure, model, rule }) {
  const score = modelMatrix(measure.summaries[rule].values);
  const models = integerRange(0, data.rows.models.length);
  const others = models.filter((other) => other !== model && !Number.isNaN(score(model, other)));
  return others.sort((first, second) => measure.sign * (score(model, second) - score(model, first)));
}

/**
 * The bar of `other`, with its summary score against `model`.
 * @type {(summary: Summary, model: number, other: number) => Bar}
 */
function neighbourBar({ values, ends }, model, other) {
  const value = modelMatrix(values)(model, other);
  const [low, high] = ends?.map((end) => modelMatrix(end)(model, other)) ?? [null, null];
  return { model: other, label: data.rows.models[other].label, value, low, high };
}

/** @type {(state: State) => Figure} */
function nearestFigure(state) {
  const { measure, model } = state;
  const { label } = data.rows.models[model];
  const summary = measure.summaries[state.rule];
  const others = nearestModels(state);
  const bars = others.slice(0, MOST_NEAREST).map((other) => neighbourBar(summary, model, other));

  const captions = [`Bars: ${data.rules[state.rule].description.replace("the row model", label)}.`];
  if (summary.ends) captions.push(`Lines: the ${measure.intervals?.label}.`);
  if (others.length > bars.length) captions.push(`These are the nearest ${bars.length} of ${others.length} models.`);
  captions.push(...scoreCaptions(measure, label, "each other model"));
  return barChart({ title: `The models nearest to ${label}`, axisTitle: measure.title, captions }, bars);
}

/**
 * The SVG of a view as the page first shows it. `figures/mod.rs` calls this for each file.
 * @type {(view: "layers" | "models" | "ranking" | "depth", measure: number, target: number) => string}
 */
function svgOfView(view, measure, target) {
  const state = {
    measure: data.measures[measure],
    model: 0,
    target,
    rule: 0,
    order: "close",
    range: data.range,
    search: "",
  };
  switch (view) {
    case "layers":
      return heatMap(layerMap(state)).svg;
    case "models":
      return heatMap(modelMap(state)).svg;
    case "ranking":
      return rankingFigure(state).svg;
    case "depth":
      return depthFigure(state).svg;
  }
}
