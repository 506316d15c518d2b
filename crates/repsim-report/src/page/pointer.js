// Reading a map's cells with the mouse, a finger or the arrow keys.

/** The cell that the tooltip belongs to, if it is open. @type {?{cursor: Element, isByKeyboard: boolean}} */
let pointed = null;

function closeTip() {
  $("tip").textContent = "";
  pointed?.cursor.setAttribute("width", "0");
  pointed = null;
}

/** Puts the tooltip beside a cell, within the window. @type {(cursor: Element) => void} */
function placeTip(cursor) {
  const tip = $("tip");
  const cell = cursor.getBoundingClientRect();
  const page = document.documentElement;
  tip.style.left = "0";
  const fitsBelow = cell.bottom + tip.offsetHeight + 12 < page.clientHeight;
  tip.style.top = `${fitsBelow ? cell.bottom + 8 : Math.max(0, cell.top - tip.offsetHeight - 8)}px`;
  tip.style.left = `${Math.max(4, Math.min(cell.right + 8, page.clientWidth - tip.offsetWidth - 6))}px`;
}

// The arrow keys scroll by themselves, to keep their cell in sight.
addEventListener("scroll", () => (pointed?.isByKeyboard ? placeTip(pointed.cursor) : closeTip()), true);
addEventListener("keydown", (event) => event.key === "Escape" && closeTip());
addEventListener("pointerdown", closeTip);

/** @type {Record<string, {down: number, across: number}>} */
const MOVES = { ArrowUp: { down: -1, across: 0 }, ArrowDown: { down: 1, across: 0 }, ArrowLeft: { down: 0, across: -1 }, ArrowRight: { down: 0, across: 1 } };

/** Adds a map to the view. `tip` and `open` take the places that its axes hold.
 * @type {(map: HeatMap, fileStem: string, tip: (row: number, column: number) => string[], open?: (row: number, column: number) => void) => void} */
function showMap(map, fileStem, tip, open) {
  const frame = show(heatMap(map), fileStem);
  const cells = /** @type {SVGImageElement} */ (frame.querySelector(".cells"));
  const cursor = document.createElementNS(cells.namespaceURI, "rect");
  cursor.setAttribute("class", "cursor");
  cells.parentElement?.append(cursor);
  const rows = map.rows.places;
  const columns = map.columns.places;
  let row = 0;
  let column = 0;

  /** @type {(toRow: number, toColumn: number, isByKeyboard: boolean) => void} */
  const point = (toRow, toColumn, isByKeyboard) => {
    row = Math.max(0, Math.min(rows.length - 1, toRow));
    column = Math.max(0, Math.min(columns.length - 1, toColumn));
    const width = cells.width.baseVal.value / columns.length;
    const height = cells.height.baseVal.value / rows.length;
    const box = { x: cells.x.baseVal.value + column * width, y: row * height, width, height };
    for (const [name, value] of Object.entries(box)) cursor.setAttribute(name, String(value));
    if (isByKeyboard) cursor.scrollIntoView({ block: "nearest", inline: "nearest" });
    pointed = { cursor, isByKeyboard };
    $("tip").textContent = tip(rows[row], columns[column]).join("\n");
    placeTip(cursor);
  };
  cells.onmousemove = cells.onclick = (/** @type {MouseEvent} */ event) => {
    const box = cells.getBoundingClientRect();
    const down = (event.clientY - box.top) / box.height;
    const across = (event.clientX - box.left) / box.width;
    point(Math.floor(down * rows.length), Math.floor(across * columns.length), false);
    if (event.type === "click") open?.(rows[row], columns[column]);
  };
  cells.onmouseleave = frame.onblur = closeTip;
  frame.onfocus = () => frame.matches(":focus-visible") && point(row, column, true);
  frame.onkeydown = (event) => {
    const move = MOVES[event.key];
    if (event.altKey || event.metaKey || !(move || event.key === "Enter")) return;
    event.preventDefault();
    const cellsPerPress = event.shiftKey ? 10 : 1;
    if (move) point(row + move.down * cellsPerPress, column + move.across * cellsPerPress, true);
    else open?.(rows[row], columns[column]);
  };
  frame.classList.add("map");
  frame.ariaLabel += `. The arrow keys read its cells${open ? ", and Enter opens one" : ""}.`;
}
