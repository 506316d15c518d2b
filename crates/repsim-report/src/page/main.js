// Sets up the page, and draws the view that its URL asks for.
// The URL's fragment holds the whole state. The controls only change the URL, and are set from it.

const hasRankings = data.measures[0].rankings.length > 0;
/** Whether there is more than one pair of a row model and a column model. */
const hasModelPairs = data.rows.models.length * data.columns.models.length > 1;
/** Whether some row model has several layers. */
const hasDepths = data.rows.layers.length > data.rows.models.length;

/** @typedef {{name: string, title: string, draw: View, controls: string[], applies: boolean}} ViewEntry */

/**
 * The views that this run has. The page opens on the first.
 * @type {ViewEntry[]}
 */
const VIEWS = [
  { name: "ranking", title: "Ranking", draw: rankingView, controls: ["target", "search"], applies: hasRankings },
  {
    name: "depth",
    title: "By depth",
    draw: depthView,
    controls: ["target", "search"],
    applies: hasRankings && hasDepths,
  },
  {
    name: "models",
    title: "Models",
    draw: modelsView,
    controls: ["rule", "order", "colours", "search"],
    applies: hasModelPairs,
  },
  {
    name: "nearest",
    title: "Nearest models",
    draw: nearestView,
    controls: ["model", "rule", "search"],
    applies: hasModelPairs && data.square,
  },
  {
    name: "pair",
    title: "Two models",
    draw: pairView,
    controls: ["model", "target", "colours"],
    applies: hasModelPairs,
  },
  { name: "layers", title: "Layers", draw: layersView, controls: ["order", "colours", "search"], applies: true },
].filter((view) => view.applies);

/**
 * An option of a menu. `name` is in the URL, and `label` on the screen.
 * @typedef {{name: string, label: string}} Choice
 */

const BY_NAME = { name: "name", label: "by name" };
const BY_CLOSENESS = { name: "close", label: data.square ? "by family" : "by rank" };

/**
 * The menus, by the id of their element, which is also their key in the URL.
 * @type {Record<string, {noun: string, choices: Choice[], defaultIndex: number}>}
 */
const MENUS = {
  measure: { noun: "measure", choices: data.measures.map(({ name }) => ({ name, label: name })), defaultIndex: 0 },
  model: { noun: "model", choices: data.rows.models, defaultIndex: 0 },
  target: {
    noun: data.square ? "model" : "target",
    choices: data.columns.models,
    // In a square run the first target is the default model itself, so the second is chosen.
    defaultIndex: data.square && hasModelPairs ? 1 : 0,
  },
  rule: {
    noun: "summary",
    choices: data.rules.map(({ name, description }) => ({ name, label: description })),
    defaultIndex: 0,
  },
  order: {
    noun: "order",
    choices: hasModelPairs && (data.square || hasRankings) ? [BY_CLOSENESS, BY_NAME] : [BY_NAME],
    defaultIndex: 0,
  },
  colours: {
    noun: "colours",
    choices: [
      { name: "data", label: "follow the data" },
      { name: "fixed", label: data.range ? `fixed, ${data.range.join(" to ")}` : "the measure's whole range" },
    ],
    defaultIndex: data.range ? 1 : 0,
  },
};

/**
 * The model whose name is the search's first term, or else the first whose name contains it. −1 if there is none.
 * @type {(search: string) => number}
 */
function modelNamed(search) {
  const [term] = searchTerms(search);
  const names = data.rows.models.map((model) => model.name.toLowerCase());
  return names.includes(term) ? names.indexOf(term) : names.findIndex((name) => name.includes(term));
}

/**
 * What the URL asks for.
 * @typedef {object} Settings
 * @property {ViewEntry} view
 * @property {string} search
 * @property {Record<string, number>} chosen The index of each menu's choice, or −1 if the report has no such choice.
 * @property {string[]} errors A message for each thing that the report does not have.
 */

/** @type {() => Settings} */
function readSettings() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  const search = parameters.get("search") ?? "";
  const errors = [];

  const viewName = parameters.get("view") ?? VIEWS[0].name;
  let view = VIEWS.find(({ name }) => name === viewName);
  if (!view) {
    errors.push(`This report has no view “${viewName}”.`);
    view = VIEWS[0];
  }

  const searchChoosesModel = view.name === "nearest" && searchTerms(search).length > 0;
  /** @type {Record<string, number>} */
  const chosen = {};
  for (const [menu, { noun, choices, defaultIndex }] of Object.entries(MENUS)) {
    const name = parameters.get(menu);
    const isUsed = menu === "measure" || view.controls.includes(menu);
    if (menu === "model" && searchChoosesModel) {
      chosen.model = modelNamed(search);
      if (chosen.model < 0) errors.push(`No name holds “${search}”.`);
    } else if (isUsed && name !== null) {
      chosen[menu] = choices.findIndex((choice) => choice.name === name);
      if (chosen[menu] < 0) errors.push(`This report has no ${noun} “${name}”. Choose one above.`);
    } else {
      chosen[menu] = defaultIndex;
    }
  }
  return { view, search, chosen, errors };
}

/**
 * What one control adds to the name of a saved figure, which may be nothing.
 * @type {(control: string, settings: Settings) => string}
 */
function fileStemPart(control, { view, chosen, search }) {
  if (control === "search") {
    // In the view of nearest models, the search only chooses the model, and the control "model" already names that.
    if (view.name === "nearest") return "";
    const parts = searchTerms(search).map((term) => `with-${term}`);
    return parts.join(".");
  }

  const { choices, defaultIndex } = MENUS[control];
  const choice = choices[chosen[control]];
  if (control === "model" || control === "target") return choice.label;
  return chosen[control] === defaultIndex ? "" : `${control}-${choice.name}`;
}

/**
 * A saved figure's name holds every setting that changes the figure, so that two views never share a name.
 * @type {(settings: Settings) => string}
 */
function fileStemOf(settings) {
  const { view, chosen } = settings;
  const parts = view.controls.map((control) => fileStemPart(control, settings));
  return [data.measures[chosen.measure].name, view.name, ...parts].filter(Boolean).join(".");
}

/** @type {(settings: Settings) => State} */
function stateOf({ chosen, search }) {
  const measure = data.measures[chosen.measure];
  const hasFixedColours = MENUS.colours.choices[chosen.colours].name === "fixed";
  return {
    measure,
    model: chosen.model,
    target: chosen.target,
    rule: chosen.rule,
    order: MENUS.order.choices[chosen.order].name,
    range: hasFixedColours ? (data.range ?? measure.range) : null,
    search,
  };
}

/**
 * Sets the controls, and hides those that the view does not use.
 * @type {(settings: Settings) => void}
 */
function updateControls({ view, chosen, search }) {
  for (const [menu, { choices }] of Object.entries(MENUS)) {
    // A menu with a single choice is shown only to correct a URL that names another.
    const isChoiceInvalid = chosen[menu] < 0;
    const needsChoosing = choices.length > 1 || isChoiceInvalid;
    const isShown = menu === "measure" || (view.controls.includes(menu) && needsChoosing);
    $(menu).selectedIndex = chosen[menu];
    $(menu).parentNode.hidden = !isShown;
  }
  if ($("search").value !== search) $("search").value = search;
  $("search").parentNode.hidden = !view.controls.includes("search");
}

/** @type {(settings: Settings) => void} */
function updateViewLinks({ view, chosen }) {
  for (const [index, { name }] of VIEWS.entries()) {
    /** @type {Record<string, string>} */
    const changes = { view: name };
    // The model that a search has found stays the chosen one in the other views.
    if (view.name === "nearest" && chosen.model >= 0) changes.model = data.rows.models[chosen.model].name;

    const link = $("views").children[index];
    link.href = urlWith(changes);
    link.ariaCurrent = name === view.name ? "page" : null;
  }
}

/** The name of the view on the screen. It is empty until the first is drawn. */
let drawnView = "";

function draw() {
  const settings = readSettings();
  const { view, errors } = settings;
  updateControls(settings);
  updateViewLinks(settings);

  // The old view is about to be removed, and with it the focus, unless that is on the links or controls above. The new
  // view then takes the focus and scrolls into sight.
  const changesView = drawnView !== "" && drawnView !== view.name;
  const takesFocus = changesView && !document.activeElement?.closest("nav, form");
  drawnView = view.name;
  closeTip();
  $("view").replaceChildren();

  if (errors.length) {
    for (const error of errors) addElement($("view"), "p", error).role = "alert";
    return;
  }
  view.draw(stateOf(settings), fileStemOf(settings));
  if (takesFocus) {
    $("views").scrollIntoView();
    $("view").firstChild.focus({ preventScroll: true });
  }
}

/** @type {(menu: string) => void} */
function onMenuChange(menu) {
  const changes = { [menu]: $(menu).value };
  // In the view of nearest models, a search overrides this menu, so it is cleared.
  if (menu === "model") changes.search = "";
  navigate(changes);
}

function setUpMenus() {
  for (const [menu, { choices }] of Object.entries(MENUS)) {
    for (const { name, label } of choices) {
      const option = addElement($(menu), "option", label || "(no name)");
      option.value = name;
      option.title = name;
    }
    $(menu).onchange = () => onMenuChange(menu);
  }
}

/** The search is applied once the typing has paused for this long. */
const TYPING_PAUSE_MS = 150;

function setUpSearch() {
  let timer = 0;
  const applySearch = () => location.replace(urlWith({ search: $("search").value }));
  $("search").oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(applySearch, TYPING_PAUSE_MS);
  };

  // A link may be clicked before the pause has put the search into the URL. The search is then added to that link.
  $("views").onclick = (/** @type {{target: HTMLAnchorElement}} */ { target: link }) => {
    const search = $("search").value;
    if (!link.hash || search === readSettings().search) return;
    clearTimeout(timer);
    const linkSettings = Object.fromEntries(new URLSearchParams(link.hash.slice(1)));
    link.href = urlWith({ ...linkSettings, search });
  };

  // Enter must not submit the form, which would reload the page.
  $("controls").onsubmit = () => false;
}

/** Fills in the texts that are the same in every view. */
function showRunDetails() {
  const warnings = $("warnings");
  warnings.hidden = !data.warnings.length;
  warnings.open = data.warnings.length <= 2;
  // A `details` element has its summary as its first child, and its list as its last.
  warnings.firstChild.textContent = counted(data.warnings.length, "warning");
  for (const warning of data.warnings) addElement(warnings.lastChild, "li", warning);

  for (const line of [...data.notes, ...data.files]) addElement($("read").lastChild, "li", line);
  $("methods").textContent = data.methods;
  $("size").textContent = data.size;
}

for (const { title } of VIEWS) addElement($("views"), "a", title);
setUpMenus();
setUpSearch();
showRunDetails();

addEventListener("hashchange", draw);
// After Back, a browser may restore the controls to the values that it remembers, which the URL must override.
addEventListener("pageshow", (event) => {
  if (event.persisted) draw();
});
draw();
