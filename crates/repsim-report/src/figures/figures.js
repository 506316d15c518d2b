// Each figure of the report, from a state. The page shows them, and `fileOf` gives those that are written beside it.

/** As many as fit a page. */
const MOST_BARS = 50;
const MOST_NEAREST = 25;

/** @type {(model: Model) => string} */
const targetLabel = (model) => model.label || "the target";

/** What a chart's scores mean, between these two sides. @type {(measure: Measure, row: string, column: string) => string[]} */
const meaning = (measure, row, column) => [...direction(measure, row, column), ...(measure.sign < 0 ? ["A distance: lower is closer."] : [])];

/** @type {(state: State, title: string, captions: string[]) => Chart} */
function chartAgainstTarget({ measure, target }, title, captions) {
  const { ceiling, ceilingCaptions } = measure.rankings[target];
  const sides = meaning(measure, "each layer", targetLabel(data.columns.models[target]));
  return { title, axisTitle: measure.title, ceiling, captions: [...captions, ...ceilingCaptions, ...sides] };
}

/** The bars that the search leaves. @param {State} state */
function searchedBars(state) {
  const { bars } = state.measure.rankings[state.target];
  return searched(state, bars, data.ranksLayers ? "layer" : "model", (bar) => bar.name ?? "");
}

/** @type {(state: State) => Figure} */
function rankingFigure(state) {
  const { kept: bars, captions: ofSearch } = searchedBars(state);
  const ofCut = bars.length > MOST_BARS ? [`These are the closest ${MOST_BARS} of ${bars.length}.`] : [];
  const title = `${data.ranksLayers ? "Layers" : "Models"} ranked by how close they come to ${targetLabel(data.columns.models[state.target])}`;
  const captions = [...ofSearch, ...ofCut, ...state.measure.rankings[state.target].captions];
  return barChart(chartAgainstTarget(state, title, captions), bars.slice(0, MOST_BARS));
}

/** The models that the search leaves, with the closest first. @param {State} state */
const searchedRanking = (state) => searched(state, rankedModels(state.measure.rankings[state.target]), "model", (model) => data.rows.models[model].name);

/** @type {(state: State) => Figure} */
function depthFigure(state) {
  const ranking = state.measure.rankings[state.target];
  const mean = list(ranking.means);
  const error = list(ranking.errors);
  const { kept: models, captions } = searchedRanking(state);
  const takenStyles = new Set();
  const curves = models.map((model) => {
    const isNamed = takenStyles.size < data.lines.length && !takenStyles.has(styleOf(model));
    if (isNamed) takenStyles.add(styleOf(model));
    const points = layersOf(data.rows.models[model]).map((row) => {
      return { layer: data.rows.layers[row].label, score: mean(row), low: mean(row) - error(row), high: mean(row) + error(row) };
    });
    const best = ranking.bars.find((bar) => bar.model === model)?.layer;
    const detail = best && points.length > 1 ? `best: ${best}` : undefined;
    return { label: data.rows.models[model].label, detail, style: isNamed ? styleOf(model) : null, points };
  });
  const subjects = ranking.subjects ?? 0;
  if (subjects > 1) captions.push(`Each layer's mean, ± its standard error over ${subjects} subjects.`);
  if (!data.subjects) captions.push("Each layer against the closest layer of the target.");
  if (curves.length > takenStyles.size) captions.push(`Thin and grey: ${counted(curves.length - takenStyles.size, "other model")}.`);
  return curveChart(chartAgainstTarget(state, `How close each layer comes to ${targetLabel(data.columns.models[state.target])}`, captions), curves);
}

/** The places of a map's two sides that the search leaves. It narrows the columns too, unless one row alone is left.
 * @param {State} state @param {string} noun @param {(model: number, side: Side) => number[]} places @param {(place: number) => string} name */
function searchedSides(state, noun, places, name) {
  const { models, captions: ofOrder } = ordered(state, data.rows);
  const { kept: rows, captions: ofSearch } = searched(state, models.flatMap((model) => places(model, data.rows)), noun, name);
  const allColumns = ordered(state, data.columns).models.flatMap((model) => places(model, data.columns));
  return { rows, columns: data.square && rows.length > 1 ? rows : allColumns, captions: [...ofSearch, ...ofOrder] };
}

/** @type {(state: State) => HeatMap} */
function modelMap(state) {
  const { measure, range } = state;
  const { rows, columns, captions } = searchedSides(state, "model", (model) => [model], (model) => data.rows.models[model].name);
  /** @type {(side: Side, places: number[]) => Axis} */
  const axis = (side, places) => ({ places, labels: [], groups: places.map((place, start) => ({ label: side.models[place].label, start, end: start + 1 })) });
  return {
    title: `${measure.title}, model by model`,
    captions: [`Each cell: ${data.rules[state.rule].description}.`, ...direction(measure, "the row", "the column"), ...captions],
    sign: measure.sign,
    rows: axis(data.rows, rows),
    columns: axis(data.columns, columns),
    score: ofModels(measure.summaries[state.rule].values),
    range,
    isOfModels: true,
  };
}

/** @type {(side: Side, places: number[]) => Axis} */
function layerAxis(side, places) {
  /** @type {Axis["groups"]} */
  const groups = [];
  places.forEach((place, at) => {
    const { model } = side.layers[place];
    if (at && side.layers[places[at - 1]].model === model) groups[groups.length - 1].end++;
    else groups.push({ label: side.models[model].label, start: at, end: at + 1 });
  });
  return { places, groups, labels: places.map((place) => side.layers[place].label) };
}

/** @type {(state: State, sides: {rows: number[], columns: number[], captions: string[]}) => HeatMap} */
function mapOfLayers({ measure, range }, { rows, columns, captions }) {
  return {
    title: `${measure.title}, layer by layer`,
    captions: [...direction(measure, "the row", "the column"), ...captions],
    sign: measure.sign,
    rows: layerAxis(data.rows, rows),
    columns: layerAxis(data.columns, columns),
    score: ofLayers(measure, measure.scores),
    range,
    isOfModels: false,
  };
}

/** All layers that the search leaves. @type {(state: State) => HeatMap} */
function layerMap(state) {
  /** @type {(row: number) => string} */
  const spellings = (row) => `${fullName(data.rows, row)} ${fullName(data.rows, row).replace(" / ", "/")}`;
  return mapOfLayers(state, searchedSides(state, "layer", (model, side) => layersOf(side.models[model]), spellings));
}

/** @type {(state: State) => HeatMap} */
function pairMap(state) {
  return mapOfLayers(state, { rows: layersOf(data.rows.models[state.model]), columns: layersOf(data.columns.models[state.target]), captions: [] });
}

/** @type {(state: State) => Figure} */
function pairCurves({ measure, model, target }) {
  const first = data.rows.models[model];
  const second = data.columns.models[target];
  const rows = layersOf(first);
  const columns = layersOf(second);
  const [score, low, high] = [measure.scores, ...(measure.intervals?.ends ?? [])].map((packed) => ofLayers(measure, packed));
  /** @type {(row: number, column: ?number) => CurvePoint} */
  const point = (row, column) => {
    const [middle, lower, upper] = [score, low, high].map((part) => (column === null ? NaN : (part?.(row, column) ?? NaN)));
    return { layer: data.rows.layers[row].label, score: middle, low: lower, high: upper };
  };
  const matched = data.matchedDepths[`${rows.length},${columns.length}`];
  const curves = [
    { label: "its closest layer", style: 0, points: rows.map((row) => point(row, closestColumn(measure, row, columns))) },
    { label: "the same relative depth", style: 1, points: rows.map((row, depth) => point(row, columns[matched[depth]])) },
  ];
  const title = `Each layer of ${first.label} against one of ${targetLabel(second)}`;
  const bands = measure.intervals ? [`Bands: each pair's ${measure.intervals.label}.`] : [];
  return curveChart({ title, axisTitle: measure.title, captions: [...bands, ...meaning(measure, first.label, targetLabel(second))] }, curves);
}

/** The other models that have a score, with the nearest first. @type {(state: State) => number[]} */
function nearestModels({ measure, model, rule }) {
  const score = ofModels(measure.summaries[rule].values);
  const others = span(0, data.rows.models.length).filter((other) => other !== model && !Number.isNaN(score(model, other)));
  return others.sort((first, second) => measure.sign * (score(model, second) - score(model, first)));
}

/** @type {(state: State) => Figure} */
function nearestFigure(state) {
  const { measure, model } = state;
  const { label } = data.rows.models[model];
  const { values, ends } = measure.summaries[state.rule];
  const others = nearestModels(state);
  const bars = others.slice(0, MOST_NEAREST).map((other) => {
    const [low, high] = ends?.map((end) => ofModels(end)(model, other)) ?? [null, null];
    return { model: other, label: data.rows.models[other].label, value: ofModels(values)(model, other), low, high };
  });
  const captions = [`Bars: ${data.rules[state.rule].description.replace("the row model", label)}.`];
  if (ends) captions.push(`Lines: the ${measure.intervals?.label}.`);
  if (others.length > bars.length) captions.push(`These are the nearest ${bars.length} of ${others.length} models.`);
  captions.push(...meaning(measure, label, "each other model"));
  return barChart({ title: `The models nearest to ${label}`, axisTitle: measure.title, captions }, bars);
}

/** The SVG of a view as the page first shows it. @type {(view: "layers" | "models" | "ranking" | "depth", measure: number, target: number) => string} */
function fileOf(view, measure, target) {
  const state = { measure: data.measures[measure], model: 0, target, rule: 0, order: "close", range: data.range, search: "" };
  const draw = { layers: () => heatMap(layerMap(state)), models: () => heatMap(modelMap(state)), ranking: rankingFigure, depth: depthFigure };
  return draw[view](state).svg;
}
