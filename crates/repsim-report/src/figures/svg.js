// Figures are 6.5 inches wide and measured in points, so that what is on the screen is what is saved.

const WIDTH = 468;
const FONT = 7.2;
const TITLE_FONT = 9;
/** The height of a line of text. */
const LINE = 8.6;

/** @typedef {Record<string, string | number>} Attributes */
/** @typedef {[number, number]} Point */

/** Names come from users' files, so all text is escaped. XML has no way to write a control character. @type {(text: string) => string} */
const escaped = (text) => text.replace(/[&<>"]/g, (letter) => `&#${letter.charCodeAt(0)};`).replace(/[\p{Cc}\ufffe\uffff]/gu, "\ufffd");
/** @type {(number: number) => number} */
const hundredths = (number) => Math.round(100 * number) / 100;

/** @type {(tag: string, attributes: Attributes, inside?: string) => string} */
function element(tag, attributes, inside = "") {
  const pairs = Object.entries(attributes).map(([name, value]) => ` ${name}="${typeof value === "number" ? hundredths(value) : value}"`);
  return `<${tag}${pairs.join("")}>${inside}</${tag}>`;
}

/** The elements of a figure or of a group, from the back to the front. */
class Drawing {
  markup = "";

  /** @param {string} tag @param {Attributes} attributes @param {string} [inside] */
  add(tag, attributes, inside) {
    this.markup += `${element(tag, attributes, inside)}\n`;
  }

  /** It is centred on `y`. @param {number} x @param {number} y @param {string} text @param {Attributes} [attributes] */
  text(x, y, text, attributes = {}) {
    this.add("text", { x, y: y + 2.5, ...attributes }, escaped(text));
  }

  /** A line through some points. There is none if one of them is undefined. @param {Point[]} points @param {Attributes} [attributes] */
  path(points, attributes = {}) {
    if (!points.length || points.flat().some(Number.isNaN)) return;
    const steps = points.map((point) => point.map(hundredths).join(" ")).join("L");
    this.add("path", { d: `M${steps}`, fill: "none", stroke: "black", "stroke-width": 0.5, ...attributes });
  }

  /** @param {Ends} x @param {Ends} y @param {Attributes} attributes */
  rect(x, y, attributes) {
    const size = { width: Math.abs(x[1] - x[0]), height: Math.abs(y[1] - y[0]) };
    this.add("rect", { x: Math.min(...x), y: Math.min(...y), ...size, ...attributes });
  }
}

/** At least a text's width in points, in any of the usual sans-serif fonts. @type {(text: string, size?: number) => number} */
function textWidth(text, size = FONT) {
  const { ascii, other, emoji } = data.letterWidths;
  let ems = 0;
  for (const letter of text) ems += ascii[letter.charCodeAt(0)] ?? (letter.length > 1 ? emoji : other);
  return size * ems;
}

/** @type {(labels: string[]) => number} */
const widest = (labels) => labels.reduce((most, label) => Math.max(most, textWidth(label)), 0);

/** A text as lines that fit. @type {(text: string, width: number, size?: number) => string[]} */
function wrapped(text, width, size = FONT) {
  /** @type {string[]} */
  const lines = [];
  for (const word of text.split(" ")) {
    const longer = `${lines.at(-1)} ${word}`;
    if (lines.length && textWidth(longer, size) <= width) lines[lines.length - 1] = longer;
    else lines.push(word);
  }
  return lines;
}

/** @type {(ends: Ends, from: number, to: number) => (score: number) => number} */
const scale = ([low, high], from, to) => (score) => from + ((to - from) * (score - low)) / (high - low);

/** The least and the greatest of some scores, set a little apart if they are equal. @type {(scores: number[]) => Ends} */
function extent(scores) {
  const known = scores.filter(Number.isFinite);
  if (!known.length) return [0, 1];
  const low = known.reduce((least, score) => Math.min(least, score));
  const high = known.reduce((most, score) => Math.max(most, score));
  return high - low < 0.002 ? [low - 0.001, high + 0.001] : [low, high];
}

/** Round numbers between two ends. @type {(ends: Ends, most?: number) => {value: number, text: string}[]} */
function ticks([low, high], most = 6) {
  const power = 10 ** Math.floor(Math.log10((high - low) / most));
  const steps = [1, 2, 5].map((factor) => factor * power);
  const step = steps.find((step) => (high - low) / step <= most) ?? 10 * power;
  const decimals = Math.max(0, -Math.floor(Math.log10(step) + 1e-9));
  const counts = span(Math.ceil(low / step - 1e-9), Math.floor(high / step + 1e-9) + 1);
  return counts.map((count) => ({ value: count * step, text: (count * step).toFixed(decimals) }));
}

/** @typedef {{title: string, svg: string}} Figure */

/** A drawing of this height, between a title and a caption. @type {(title: string, drawing: Drawing, height: number, captions: string[]) => Figure} */
function framed(title, drawing, height, captions) {
  const frame = new Drawing();
  frame.add("rect", { width: "100%", height: "100%", fill: "white" });
  let y = 0;
  // Bold letters are wider.
  for (const line of wrapped(title, WIDTH - 8, 1.1 * TITLE_FONT)) {
    y += 12;
    frame.text(4, y, line, { "font-size": TITLE_FONT, "font-weight": "bold" });
  }
  frame.add("g", { transform: `translate(0 ${y + 14})` }, drawing.markup);
  y += 14 + height + 8;
  for (const line of wrapped(captions.join(" "), WIDTH - 8).filter(Boolean)) {
    frame.text(4, y, `${line} `, { fill: "#444" });
    y += LINE + 1;
  }
  const attributes = {
    xmlns: "http://www.w3.org/2000/svg",
    "xmlns:xlink": "http://www.w3.org/1999/xlink",
    width: "6.5in",
    height: `${(y / 72).toFixed(3)}in`,
    viewBox: `0 0 ${WIDTH} ${hundredths(y)}`,
    "font-family": "Helvetica, Arial, sans-serif",
    "font-size": FONT,
  };
  return { title, svg: element("svg", attributes, frame.markup) };
}
