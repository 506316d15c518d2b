// The address holds the whole state. The controls only change the address, and are set from it.

const hasRankings = data.measures[0].rankings.length > 0, hasModels = data.rows.models.length * data.columns.models.length > 1;
/** The first one is the answer that the page opens on. */
const VIEWS = [
  { name: "ranking", title: "Ranking", draw: rankingView, controls: ["target", "search"], applies: hasRankings },
  { name: "depth", title: "By depth", draw: depthView, controls: ["target", "search"], applies: hasRankings && data.rows.layers.length > data.rows.models.length },
  { name: "models", title: "Models", draw: modelsView, controls: ["rule", "order", "colours", "search"], applies: hasModels },
  { name: "nearest", title: "Nearest models", draw: nearestView, controls: ["model", "rule", "search"], applies: hasModels && data.square },
  { name: "pair", title: "Two models", draw: pairView, controls: ["model", "target", "colours"], applies: hasModels },
  { name: "layers", title: "Layers", draw: layersView, controls: ["order", "colours", "search"], applies: true },
].filter((view) => view.applies);

/** Each menu's values, with their texts. @type {Record<string, string[][]>} */
const MENUS = {
  measure: data.measures.map(({ name }) => [name, name]),
  model: data.rows.models.map(({ name }) => [name, name]),
  target: data.columns.models.map(({ name }) => [name, name]),
  rule: ["mean", "best", "last"].map((name, at) => [name, data.rules[at]]),
  order: hasModels && (data.square || hasRankings) ? [["close", data.square ? "by family" : "by rank"], ["name", "by name"]] : [["name", "by name"]],
  colours: [["data", "follow the data"], ["fixed", data.range ? `fixed, ${data.range.join(" to ")}` : "the measure's whole range"]],
};
/** @type {Record<string, number>} */
const DEFAULTS = { rule: data.defaultRule, target: data.square && hasModels ? 1 : 0, colours: data.range ? 1 : 0 };

/** @type {(changes: Record<string, string>) => string} */
function address(changes) {
  const settings = new URLSearchParams(location.hash.slice(1));
  for (const [name, value] of Object.entries(changes)) settings.set(name, value);
  if (!settings.get("search")) settings.delete("search");
  return `#${settings}`;
}

/** @type {(changes: Record<string, string>) => void} */
function go(changes) {
  location.hash = address(changes);
}

let drawnView = "";

function draw() {
  const settings = new URLSearchParams(location.hash.slice(1)), view = VIEWS.find(({ name }) => name === settings.get("view")) ?? VIEWS[0];
  /** @type {Record<string, number>} */
  const chosen = {};
  for (const [name, menu] of Object.entries(MENUS)) {
    const at = menu.findIndex(([value]) => value === settings.get(name));
    $(name).selectedIndex = chosen[name] = at < 0 ? (DEFAULTS[name] ?? 0) : at;
    $(name).parentNode.hidden = name !== "measure" && !(view.controls.includes(name) && menu.length > 1);
  }
  const search = settings.get("search") ?? "", measure = data.measures[chosen.measure];
  if ($("search").value !== search) $("search").value = search;
  $("search").parentNode.hidden = !view.controls.includes("search");
  VIEWS.forEach(({ name }, at) => Object.assign($("views").children[at], { href: address({ view: name }), ariaCurrent: name === view.name ? "page" : null }));

  // What was clicked is about to go, so the new view takes the focus and comes into sight.
  const follows = drawnView && drawnView !== view.name && !document.activeElement?.closest("nav, form");
  $("view").replaceChildren();
  $("tip").textContent = "";
  const range = chosen.colours ? (data.range ?? measure.range) : null;
  view.draw({ view: view.name, measure, model: chosen.model, target: chosen.target, rule: chosen.rule, order: $("order").value, range, search });
  drawnView = view.name;
  if (follows) {
    $("views").scrollIntoView();
    $("view").firstChild.focus({ preventScroll: true });
  }
}

for (const { title } of VIEWS) add($("views"), "a", title);
for (const [name, menu] of Object.entries(MENUS)) {
  for (const [value, text] of menu) add($(name), "option", text).value = value;
  $(name).onchange = () => go({ [name]: $(name).value });
}
let typing = 0;
$("search").oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(() => location.replace(address({ search: $("search").value })), 150);
};
$("controls").onsubmit = () => false;
Object.assign($("warnings"), { hidden: !data.warnings.length, open: data.warnings.length <= 2 });
$("warnings").firstChild.textContent = counted(data.warnings.length, "warning");
for (const warning of data.warnings) add($("warnings").lastChild, "li", warning);
for (const line of [...data.notes, ...data.files]) add($("read").lastChild, "li", line);
$("methods").textContent = data.methods;
$("size").textContent = `${counted(data.rows.layers.length, "layer")} of ${counted(data.rows.models.length, "model")}`;
if (!data.square) $("size").textContent += ` against ${counted(data.columns.layers.length, data.subjects ? "subject" : "layer")}`;
addEventListener("hashchange", draw);
// After Back, a browser may put its own memory of the controls in place.
addEventListener("pageshow", (event) => event.persisted && draw());
draw();
