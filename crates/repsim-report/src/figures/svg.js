// Builds SVG as text: elements, wrapped text, axis ticks and a figure's frame.
// Figures are 6.5 inches wide and measured in points, so that what is on the screen is what is saved.

const POINTS_PER_INCH = 72;
const WIDTH = 6.5 * POINTS_PER_INCH;
const FONT_SIZE = 7.2;
const TITLE_FONT_SIZE = 9;
/** The height of a line of text. */
const LINE_HEIGHT = 8.6;

/** @typedef {Record<string, string | number>} Attributes */
/** @typedef {[number, number]} Point */

/**
 * Names come from users' files, so all text is escaped. XML has no way to write a control character.
 * @type {(text: string) => string}
 */
function escapeXml(text) {
  const withEntities = text.replace(/[&<>"]/g, (letter) => `&#${letter.charCodeAt(0)};`);
  return withEntities.replace(/[\p{Cc}\ufffe\uffff]/gu, "\ufffd");
}

/** @type {(number: number) => number} */
const roundToHundredths = (number) => Math.round(100 * number) / 100;

/** @type {(tag: string, attributes: Attributes, inside?: string) => string} */
function element(tag, attributes, inside = "") {
  let startTag = tag;
  for (const [name, value] of Object.entries(attributes)) {
    startTag += ` ${name}="${typeof value === "number" ? roundToHundredths(value) : value}"`;
  }
  return `<${startTag}>${inside}</${tag}>`;
}

/** The elements of a figure or of a group, from the back to the front. */
class Drawing {
  markup = "";

  /**
   * @param {string} tag
   * @param {Attributes} attributes
   * @param {string} [inside]
   */
  add(tag, attributes, inside) {
    this.markup += `${element(tag, attributes, inside)}\n`;
  }

  /**
   * A line of text, centred vertically on `y`.
   * @param {number} x
   * @param {number} y
   * @param {string} text
   * @param {Attributes} [attributes]
   */
  text(x, y, text, attributes = {}) {
    const baseline = y + 2.5;
    this.add("text", { x, y: baseline, ...attributes }, escapeXml(text));
  }

  /**
   * A line through some points. Nothing is drawn if a coordinate is NaN.
   * @param {Point[]} points
   * @param {Attributes} [attributes]
   */
  path(points, attributes = {}) {
    if (!points.length || points.flat().some(Number.isNaN)) return;
    const steps = points.map((point) => point.map(roundToHundredths).join(" ")).join("L");
    this.add("path", { d: `M${steps}`, fill: "none", stroke: "black", "stroke-width": 0.5, ...attributes });
  }

  /**
   * A straight line. Nothing is drawn if a coordinate is NaN.
   * @type {(x1: number, y1: number, x2: number, y2: number, attributes?: Attributes) => void}
   */
  line(x1, y1, x2, y2, attributes) {
    this.path(
      [
        [x1, y1],
        [x2, y2],
      ],
      attributes,
    );
  }

  /**
   * A rectangle between two x and two y, each in either order.
   * @param {[number, number]} xs
   * @param {[number, number]} ys
   * @param {Attributes} attributes
   */
  rect([x1, x2], [y1, y2], attributes) {
    const box = { x: Math.min(x1, x2), y: Math.min(y1, y2), width: Math.abs(x2 - x1), height: Math.abs(y2 - y1) };
    this.add("rect", { ...box, ...attributes });
  }
}

/**
 * An upper bound on a text's width in points, in any of the usual sans-serif fonts.
 * @type {(text: string, size?: number) => number}
 */
function textWidth(text, size = FONT_SIZE) {
  const { ascii, other, emoji } = data.letterWidths;
  let ems = 0;
  for (const letter of text) {
    const isSurrogatePair = letter.length > 1;
    ems += ascii[letter.charCodeAt(0)] ?? (isSurrogatePair ? emoji : other);
  }
  return size * ems;
}

/**
 * The width of the widest label.
 * @type {(labels: string[]) => number}
 */
const widest = (labels) => labels.reduce((most, label) => Math.max(most, textWidth(label)), 0);

/**
 * A text as lines that fit.
 * @type {(text: string, width: number, size?: number) => string[]}
 */
function wrapped(text, width, size = FONT_SIZE) {
  /** @type {string[]} */
  const lines = [];
  for (const word of text.split(" ")) {
    const lastLineWithWord = `${lines.at(-1)} ${word}`;
    if (lines.length && textWidth(lastLineWithWord, size) <= width) lines[lines.length - 1] = lastLineWithWord;
    else lines.push(word);
  }
  return lines;
}

/**
 * The linear function that maps the two ends to the coordinates `from` and `to`.
 * @type {(ends: Ends, from: number, to: number) => (score: number) => number}
 */
function linearScale([low, high], from, to) {
  return (score) => from + ((to - from) * (score - low)) / (high - low);
}

/**
 * The least and the greatest of some scores, set a little apart if they are equal.
 * @type {(scores: number[]) => Ends}
 */
function extent(scores) {
  const finite = scores.filter(Number.isFinite);
  if (!finite.length) return [0, 1];
  const low = finite.reduce((least, score) => Math.min(least, score));
  const high = finite.reduce((most, score) => Math.max(most, score));
  return high - low < 0.002 ? [low - 0.001, high + 0.001] : [low, high];
}

/**
 * Ticks at round numbers, which cut a range into at most `mostSteps` steps.
 * @type {(ends: Ends, mostSteps?: number) => {value: number, text: string}[]}
 */
function ticks([low, high], mostSteps = 6) {
  const powerOfTen = 10 ** Math.floor(Math.log10((high - low) / mostSteps));
  const roundSteps = [1, 2, 5].map((factor) => factor * powerOfTen);
  const step = roundSteps.find((step) => (high - low) / step <= mostSteps) ?? 10 * powerOfTen;

  // The slack keeps rounding errors from adding a decimal, or from dropping a tick that lies on an end.
  const slack = 1e-9;
  const decimals = Math.max(0, -Math.floor(Math.log10(step) + slack));
  const firstMultiple = Math.ceil(low / step - slack);
  const lastMultiple = Math.floor(high / step + slack);
  const values = integerRange(firstMultiple, lastMultiple + 1).map((multiple) => multiple * step);
  return values.map((value) => ({ value, text: value.toFixed(decimals) }));
}

/** @typedef {{title: string, svg: string}} Figure */

/**
 * A drawing of this height, between a title and a caption.
 * @type {(title: string, drawing: Drawing, height: number, captions: string[]) => Figure}
 */
function framed(title, drawing, height, captions) {
  const frame = new Drawing();
  frame.add("rect", { width: "100%", height: "100%", fill: "white" });

  const margin = 4;
  const lineWidth = WIDTH - 2 * margin;

  let y = 0;
  // The title is bold, which makes it about a tenth wider.
  for (const line of wrapped(title, lineWidth, 1.1 * TITLE_FONT_SIZE)) {
    y += 12;
    frame.text(margin, y, line, { "font-size": TITLE_FONT_SIZE, "font-weight": "bold" });
  }

  const gapAbove = 14;
  const gapBelow = 8;
  frame.add("g", { transform: `translate(0 ${y + gapAbove})` }, drawing.markup);
  y += gapAbove + height + gapBelow;

  for (const line of wrapped(captions.join(" "), lineWidth).filter(Boolean)) {
    frame.text(margin, y, `${line} `, { fill: "#444" });
    y += LINE_HEIGHT + 1;
  }

  const attributes = {
    xmlns: "http://www.w3.org/2000/svg",
    "xmlns:xlink": "http://www.w3.org/1999/xlink",
    width: "6.5in",
    height: `${(y / POINTS_PER_INCH).toFixed(3)}in`,
    viewBox: `0 0 ${WIDTH} ${roundToHundredths(y)}`,
    "font-family": "Helvetica, Arial, sans-serif",
    "font-size": FONT_SIZE,
  };
  return { title, svg: element("svg", attributes, frame.markup) };
}
