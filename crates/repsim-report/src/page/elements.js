// The parts that views are made of.
// Names come from users' files, so they reach the page only as text nodes, or escaped in a figure.

/**
 * Appends a new element to `parent`, and returns it.
 * @type {(parent: Element, tag: string, text?: string) => any}
 */
function addElement(parent, tag, text = "") {
  const child = document.createElement(tag);
  child.textContent = text;
  return parent.appendChild(child);
}

/** @type {(text: string) => void} */
function addNote(text) {
  addElement($("view"), "p", text).className = "note";
}

/**
 * A script can give the heading the focus, but the Tab key skips it.
 * @type {(text: string) => void}
 */
function addHeading(text) {
  addElement($("view"), "h2", text).tabIndex = -1;
}

/**
 * A box that scrolls if its content is too large, by keyboard too.
 * @type {(parent: Element) => HTMLElement}
 */
function addScrollFrame(parent) {
  const frame = addElement(parent, "div");
  frame.className = "scroll";
  frame.tabIndex = 0;
  return frame;
}

/**
 * `link` gives the URL that a row's first cell leads to.
 * @type {(titles: string[], rows: string[][], link?: (row: number) => string) => void}
 */
function addTable(titles, rows, link) {
  const table = addElement(addScrollFrame($("view")), "table");
  const titleRow = addElement(addElement(table, "thead"), "tr");
  for (const title of titles) addElement(titleRow, "th", title);

  const body = addElement(table, "tbody");
  for (const [row, [name, ...values]] of rows.entries()) {
    const tableRow = addElement(body, "tr");
    if (link) {
      const nameCell = addElement(tableRow, "td");
      addElement(nameCell, "a", name || "(no name)").href = link(row);
    } else {
      addElement(tableRow, "td", name);
    }
    for (const value of values) addElement(tableRow, "td", value);
  }
}

/** @type {(svg: string, fileStem: string) => void} */
function downloadSvg(svg, fileStem) {
  const safeStem = fileStem.replace(/[^\p{L}\p{N}_.-]+/gu, "_").slice(0, 200);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([svg], { type: "image/svg+xml" }));
  link.download = `${safeStem}.svg`;
  link.click();
}

/**
 * Adds a figure with a button that saves it, and gives the figure's frame.
 * @type {(figure: Figure, fileStem: string) => HTMLElement}
 */
function addFigure(figure, fileStem) {
  const container = addElement($("view"), "figure");
  const frame = addScrollFrame(container);
  frame.role = "group";
  frame.ariaLabel = figure.title;
  frame.append(new DOMParser().parseFromString(figure.svg, "image/svg+xml").documentElement);
  addElement(container, "button", "Save as SVG").onclick = () => downloadSvg(figure.svg, fileStem);
  return frame;
}

/**
 * The fragment of the page's URL, with some settings changed.
 * @type {(changes: Record<string, string>) => string}
 */
function urlWith(changes) {
  const settings = new URLSearchParams(location.hash.slice(1));
  for (const [name, value] of Object.entries(changes)) settings.set(name, value);
  if (!settings.get("search")) settings.delete("search");
  return `#${settings}`;
}

/**
 * Changes some settings in the URL, which redraws the page.
 * @type {(changes: Record<string, string>) => void}
 */
function navigate(changes) {
  location.hash = urlWith(changes);
}
