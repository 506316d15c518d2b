// The parts that views are made of. Names come from users' files, so they reach the page only as text nodes, or escaped in a figure.

/** @type {(parent: Element, tag: string, text?: string) => any} */
function add(parent, tag, text = "") {
  return Object.assign(parent.appendChild(document.createElement(tag)), { textContent: text });
}

/** @type {(text: string) => void} */
const note = (text) => void (add($("view"), "p", text).className = "note");
/** @type {(text: string) => void} */
const heading = (text) => void (add($("view"), "h2", text).tabIndex = -1);

/** `link` gives the address that a row's first cell leads to. @type {(titles: string[], rows: string[][], link?: (row: number) => string) => void} */
function table(titles, rows, link) {
  const frame = Object.assign(add($("view"), "div"), { className: "scroll", tabIndex: 0 });
  const whole = add(frame, "table");
  const head = add(add(whole, "thead"), "tr");
  for (const title of titles) add(head, "th", title);
  const body = add(whole, "tbody");
  rows.forEach(([first, ...others], row) => {
    const line = add(body, "tr");
    if (link) add(add(line, "td"), "a", first || "(no name)").href = link(row);
    else add(line, "td", first);
    for (const text of others) add(line, "td", text);
  });
}

/** Adds a figure with a button that saves it, and gives the figure's frame. @type {(figure: Figure, fileStem: string) => HTMLElement} */
function show(figure, fileStem) {
  const holder = add($("view"), "figure");
  const frame = Object.assign(add(holder, "div"), { className: "scroll", tabIndex: 0, role: "group", ariaLabel: figure.title });
  frame.append(new DOMParser().parseFromString(figure.svg, "image/svg+xml").documentElement);
  add(holder, "button", "Save as SVG").onclick = () => {
    const href = URL.createObjectURL(new Blob([figure.svg], { type: "image/svg+xml" }));
    const download = `${fileStem.replace(/[^\p{L}\p{N}_.-]+/gu, "_").slice(0, 200)}.svg`;
    Object.assign(document.createElement("a"), { href, download }).click();
  };
  return frame;
}

/** The page's address, with some settings changed. @type {(changes: Record<string, string>) => string} */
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
