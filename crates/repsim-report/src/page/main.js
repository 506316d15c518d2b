// The address holds the whole state. The controls only change the address, and are set from it.

const hasRankings = data.measures[0].rankings.length > 0;
const hasModels = data.rows.models.length * data.columns.models.length > 1;
/** The first one is the answer that the page opens on. */
const VIEWS = [
  { name: "ranking", title: "Ranking", draw: rankingView, controls: ["target", "search"], applies: hasRankings },
  { name: "depth", title: "By depth", draw: depthView, controls: ["target", "search"], applies: hasRankings && data.rows.layers.length > data.rows.models.length },
  { name: "models", title: "Models", draw: modelsView, controls: ["rule", "order", "colours", "search"], applies: hasModels },
  { name: "nearest", title: "Nearest models", draw: nearestView, controls: ["model", "rule", "search"], applies: hasModels && data.square },
  { name: "pair", title: "Two models", draw: pairView, controls: ["model", "target", "colours"], applies: hasModels },
  { name: "layers", title: "Layers", draw: layersView, controls: ["order", "colours", "search"], applies: true },
].filter((view) => view.applies);

/** `name` is in the address, and `label` on the screen. @typedef {{name: string, label: string}} Choice */

const BY_NAME = { name: "name", label: "by name" };
const BY_CLOSENESS = { name: "close", label: data.square ? "by family" : "by rank" };
/** @type {Record<string, {noun: string, choices: Choice[], usual: number}>} */
const MENUS = {
  measure: { noun: "measure", choices: data.measures.map(({ name }) => ({ name, label: name })), usual: 0 },
  model: { noun: "model", choices: data.rows.models, usual: 0 },
  target: { noun: data.square ? "model" : "target", choices: data.columns.models, usual: data.square && hasModels ? 1 : 0 },
  rule: { noun: "summary", choices: data.rules.map(({ name, description }) => ({ name, label: description })), usual: 0 },
  order: { noun: "order", choices: hasModels && (data.square || hasRankings) ? [BY_CLOSENESS, BY_NAME] : [BY_NAME], usual: 0 },
  colours: {
    noun: "colours",
    choices: [{ name: "data", label: "follow the data" }, { name: "fixed", label: data.range ? `fixed, ${data.range.join(" to ")}` : "the measure's whole range" }],
    usual: data.range ? 1 : 0,
  },
};

/** The model that a search names: the one with that very name, or else the first that holds it. −1 if there is none.
 * @type {(search: string) => number} */
function modelNamed(search) {
  const [term] = searchTerms(search);
  const names = data.rows.models.map((model) => model.name.toLowerCase());
  return names.includes(term) ? names.indexOf(term) : names.findIndex((name) => name.includes(term));
}

/** What the address asks for: a view, a search, and a place in each menu. `faults` names what this report does not have. */
function readAddress() {
  const settings = new URLSearchParams(location.hash.slice(1));
  const search = settings.get("search") ?? "";
  const asked = VIEWS.find(({ name }) => name === (settings.get("view") ?? VIEWS[0].name));
  const view = asked ?? VIEWS[0];
  const faults = asked ? [] : [`This report has no view “${settings.get("view")}”.`];
  const searchesModel = view.name === "nearest" && searchTerms(search).length > 0;
  /** @type {Record<string, number>} */
  const chosen = {};
  for (const [menu, { noun, choices, usual }] of Object.entries(MENUS)) {
    const name = settings.get(menu);
    const isUsed = menu === "measure" || view.controls.includes(menu);
    if (menu === "model" && searchesModel) {
      chosen.model = modelNamed(search);
      if (chosen.model < 0) faults.push(`No name holds “${search}”.`);
    } else {
      chosen[menu] = isUsed && name !== null ? choices.findIndex((choice) => choice.name === name) : usual;
      if (chosen[menu] < 0) faults.push(`This report has no ${noun} “${name}”. Choose one above.`);
    }
  }
  return { view, search, chosen, faults };
}

/** It has every setting that changes the figure, so that two views never share a name.
 * @type {(view: {name: string, controls: string[]}, chosen: Record<string, number>, search: string) => string} */
function fileStemOf(view, chosen, search) {
  const parts = view.controls.map((menu) => {
    if (menu === "search") return view.name === "nearest" ? "" : searchTerms(search).map((term) => `with-${term}`).join(".");
    const { choices, usual } = MENUS[menu];
    if (menu === "model" || menu === "target") return choices[chosen[menu]].label;
    return chosen[menu] === usual ? "" : `${menu}-${choices[chosen[menu]].name}`;
  });
  return [data.measures[chosen.measure].name, view.name, ...parts].filter(Boolean).join(".");
}

let drawnView = "";

function draw() {
  const { view, search, chosen, faults } = readAddress();
  for (const [menu, { choices }] of Object.entries(MENUS)) {
    const hasChoice = choices.length > 1 || chosen[menu] < 0;
    $(menu).selectedIndex = chosen[menu];
    $(menu).parentNode.hidden = menu !== "measure" && !(view.controls.includes(menu) && hasChoice);
  }
  if ($("search").value !== search) $("search").value = search;
  $("search").parentNode.hidden = !view.controls.includes("search");
  // The model that a search has found stays the chosen one in the other views.
  const found = view.name === "nearest" && chosen.model >= 0 ? { model: data.rows.models[chosen.model].name } : undefined;
  VIEWS.forEach(({ name }, at) => {
    Object.assign($("views").children[at], { href: address({ view: name, ...found }), ariaCurrent: name === view.name ? "page" : null });
  });

  // What was clicked is about to go, so the new view takes the focus and comes into sight.
  const follows = drawnView && drawnView !== view.name && !document.activeElement?.closest("nav, form");
  drawnView = view.name;
  closeTip();
  $("view").replaceChildren();
  if (faults.length) return faults.forEach((fault) => (add($("view"), "p", fault).role = "alert"));
  const measure = data.measures[chosen.measure];
  const range = chosen.colours ? (data.range ?? measure.range) : null;
  const order = MENUS.order.choices[chosen.order].name;
  view.draw({ measure, model: chosen.model, target: chosen.target, rule: chosen.rule, order, range, search }, fileStemOf(view, chosen, search));
  if (follows) {
    $("views").scrollIntoView();
    $("view").firstChild.focus({ preventScroll: true });
  }
}

for (const { title } of VIEWS) add($("views"), "a", title);
for (const [menu, { choices }] of Object.entries(MENUS)) {
  for (const { name, label } of choices) Object.assign(add($(menu), "option", label || "(no name)"), { value: name, title: name });
  // A search would otherwise go on choosing the model whose neighbours are shown.
  $(menu).onchange = () => go({ [menu]: $(menu).value, ...(menu === "model" ? { search: "" } : undefined) });
}
let typing = 0;
const applySearch = () => location.replace(address({ search: $("search").value }));
$("search").oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(applySearch, 150);
};
// A link that is followed right after typing takes the search along.
$("views").onclick = (/** @type {{target: HTMLAnchorElement}} */ { target: link }) => {
  if (!link.hash || $("search").value === readAddress().search) return;
  clearTimeout(typing);
  link.href = address({ ...Object.fromEntries(new URLSearchParams(link.hash.slice(1))), search: $("search").value });
};
$("controls").onsubmit = () => false;
Object.assign($("warnings"), { hidden: !data.warnings.length, open: data.warnings.length <= 2 });
$("warnings").firstChild.textContent = counted(data.warnings.length, "warning");
for (const warning of data.warnings) add($("warnings").lastChild, "li", warning);
for (const line of [...data.notes, ...data.files]) add($("read").lastChild, "li", line);
$("methods").textContent = data.methods;
$("size").textContent = data.size;
addEventListener("hashchange", draw);
// After Back, a browser may put its own memory of the controls in place.
addEventListener("pageshow", (event) => event.persisted && draw());
draw();
