// Reading a map's cells with the mouse, a finger or the arrow keys.

/**
 * The outline of the cell that the tooltip belongs to, if the tooltip is open.
 * @type {?{outline: Element, isByKeyboard: boolean}}
 */
let activeCell = null;

function closeTip() {
  $("tip").textContent = "";
  // A rectangle without width is not drawn.
  activeCell?.outline.setAttribute("width", "0");
  activeCell = null;
}

/**
 * Puts the tooltip beside a cell, within the window.
 * @type {(outline: Element) => void}
 */
function placeTip(outline) {
  const tip = $("tip");
  const cell = outline.getBoundingClientRect();
  const page = document.documentElement;

  // The tooltip is measured at the left edge, where the window does not squeeze it.
  tip.style.left = "0";
  const fitsBelow = cell.bottom + tip.offsetHeight + 12 < page.clientHeight;
  tip.style.top = `${fitsBelow ? cell.bottom + 8 : Math.max(0, cell.top - tip.offsetHeight - 8)}px`;
  tip.style.left = `${Math.max(4, Math.min(cell.right + 8, page.clientWidth - tip.offsetWidth - 6))}px`;
}

function onScroll() {
  // The arrow keys scroll the map to keep their cell in sight, so the tooltip follows instead of closing.
  if (activeCell?.isByKeyboard) placeTip(activeCell.outline);
  else closeTip();
}

addEventListener("scroll", onScroll, { capture: true });
addEventListener("keydown", (event) => {
  if (event.key === "Escape") closeTip();
});
addEventListener("pointerdown", closeTip);

/** @type {Record<string, {down: number, across: number}>} */
const MOVES = {
  ArrowUp: { down: -1, across: 0 },
  ArrowDown: { down: 1, across: 0 },
  ArrowLeft: { down: 0, across: -1 },
  ArrowRight: { down: 0, across: 1 },
};

/**
 * What the cells of a map do. Both functions take the `indices` of the map's axes.
 * @typedef {object} CellActions
 * @property {(row: number, column: number) => string[]} tip Gives the lines of the tooltip.
 * @property {(row: number, column: number) => void} [open] Follows a click or Enter.
 */

/** The outline that marks one cell of a drawn map. */
class MapCursor {
  // The marked cell's position in the drawn map. `rows` and `columns` turn it into the indices of layers or models.
  row = 0;
  column = 0;

  /**
   * @param {HeatMap} map
   * @param {SVGImageElement} image The map's cells.
   * @param {CellActions} actions
   */
  constructor(map, image, actions) {
    this.rows = map.rows.indices;
    this.columns = map.columns.indices;
    this.image = image;
    this.actions = actions;
    this.outline = document.createElementNS(image.namespaceURI, "rect");
    this.outline.setAttribute("class", "cursor");
    image.parentElement?.append(this.outline);
  }

  /**
   * Outlines a cell, and shows its tooltip. A position outside the map is moved to its edge.
   * @param {number} row
   * @param {number} column
   * @param {{isByKeyboard: boolean}} cause
   */
  moveTo(row, column, { isByKeyboard }) {
    this.row = Math.max(0, Math.min(this.rows.length - 1, row));
    this.column = Math.max(0, Math.min(this.columns.length - 1, column));

    const width = this.image.width.baseVal.value / this.columns.length;
    const height = this.image.height.baseVal.value / this.rows.length;
    const box = { x: this.image.x.baseVal.value + this.column * width, y: this.row * height, width, height };
    for (const [name, value] of Object.entries(box)) this.outline.setAttribute(name, String(value));
    if (isByKeyboard) this.outline.scrollIntoView({ block: "nearest", inline: "nearest" });

    activeCell = { outline: this.outline, isByKeyboard };
    $("tip").textContent = this.actions.tip(this.rows[this.row], this.columns[this.column]).join("\n");
    placeTip(this.outline);
  }

  openCell() {
    this.actions.open?.(this.rows[this.row], this.columns[this.column]);
  }

  /** @param {MouseEvent} event */
  onMouse(event) {
    const box = this.image.getBoundingClientRect();
    const shareDown = (event.clientY - box.top) / box.height;
    const shareAcross = (event.clientX - box.left) / box.width;
    const row = Math.floor(shareDown * this.rows.length);
    const column = Math.floor(shareAcross * this.columns.length);
    this.moveTo(row, column, { isByKeyboard: false });
    if (event.type === "click") this.openCell();
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    if (event.altKey || event.metaKey) return;

    const move = MOVES[event.key];
    if (move) {
      event.preventDefault();
      const step = event.shiftKey ? 10 : 1;
      this.moveTo(this.row + move.down * step, this.column + move.across * step, { isByKeyboard: true });
    } else if (event.key === "Enter") {
      event.preventDefault();
      this.openCell();
    }
  }
}

/**
 * Adds a map to the view, with a cursor.
 * @type {(map: HeatMap, fileStem: string, actions: CellActions) => void}
 */
function addMap(map, fileStem, actions) {
  const frame = addFigure(heatMap(map), fileStem);
  frame.classList.add("map");
  frame.ariaLabel += `. The arrow keys read its cells${actions.open ? ", and Enter opens one" : ""}.`;

  const image = /** @type {SVGImageElement} */ (frame.querySelector(".cells"));
  const cursor = new MapCursor(map, image, actions);
  image.onmousemove = (event) => cursor.onMouse(event);
  image.onclick = (event) => cursor.onMouse(event);
  image.onmouseleave = closeTip;

  frame.onkeydown = (event) => cursor.onKey(event);
  frame.onblur = closeTip;
  frame.onfocus = () => {
    const isFocusedByKeyboard = frame.matches(":focus-visible");
    if (isFocusedByKeyboard) cursor.moveTo(cursor.row, cursor.column, { isByKeyboard: true });
  };
}
