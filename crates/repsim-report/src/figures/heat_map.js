// A labelled matrix. Its text is vector, and its cells are one embedded image.

/** The most pixels along a side, which is about 200 to the inch. With more cells, a pixel is the mean of several. */
const MOST_PIXELS = 1000;
const MOST_PIXELS_PER_CELL = 48;
/** The longest side of a cell, in points. */
const LARGEST_CELL = 34;
/** The usual limit on the height of all cells together. */
const USUAL_HEIGHT = 340;
/** A map of models may grow to this height, which still fits a page, to make room for their names. */
const PAGE_HEIGHT = 432;
/** A lane is a column of models' names. Two lanes are used only if together they are no wider than this. */
const WIDEST_LANES = 150;
/** The palette's last colour is for a cell without a score. */
const NO_SCORE = 255;

/**
 * @typedef {object} Axis
 * @property {number[]} indices The layers or models that are shown, as indices into their side.
 * @property {string[]} labels One for each index, or none.
 * @property {{label: string, start: number, end: number}[]} groups The models, as ranges of cells.
 */
/**
 * @typedef {object} HeatMap
 * @property {string} title
 * @property {string[]} captions
 * @property {number} sign 1 if higher is closer, and else −1.
 * @property {Axis} rows
 * @property {Axis} columns
 * @property {Matrix} score Takes the axes' `indices`.
 * @property {?Ends} range The scores that the colours span, unless they follow the data.
 * @property {boolean} isOfModels Such a map leaves its diagonal blank, and marks its closest pair.
 */
/**
 * A cell, by its position in the drawn map.
 * @typedef {{row: number, column: number, score: number}} Cell
 */
/**
 * The left edge and the size of all cells together, and the size of one.
 * @typedef {{left: number, width: number, height: number, cellWidth: number, cellHeight: number}} Grid
 */

/**
 * The widths of an axis's texts: the layers' labels next to the cells, and the models' names in one or two lanes
 * further out. Models that lie too close for one lane of names take turns in two.
 * @param {Axis} axis
 * @param {number} cellSize
 */
function axisLayout(axis, cellSize) {
  const hasLabels = cellSize >= LINE_HEIGHT && axis.labels.length > 0;
  const labelsWidth = hasLabels ? widest(axis.labels) + 7 : 2;

  const laneWidth = widest(axis.groups.map((group) => group.label)) + 5;
  const groupSize = (cellSize * axis.indices.length) / axis.groups.length;
  const needsTwoLanes = groupSize < LINE_HEIGHT;
  const fitsTwoLanes = 2 * groupSize >= LINE_HEIGHT && 2 * laneWidth <= WIDEST_LANES;
  const lanes = needsTwoLanes && fitsTwoLanes ? 2 : 1;

  return { hasLabels, labelsWidth, laneWidth, lanes, width: labelsWidth + lanes * laneWidth + 3 };
}

/**
 * Draws labels to the left of the origin, and the boundaries between models across `length` to its right.
 * That is the layout of the rows' axis, and `transform` rotates it for the columns.
 * Returns whether every model found room for its name.
 * @type {(drawing: Drawing, transform: string, axis: Axis, cellSize: number, length: number) => boolean}
 */
function drawAxis(drawing, transform, axis, cellSize, length) {
  const marks = new Drawing();
  const { hasLabels, labelsWidth, laneWidth, lanes } = axisLayout(axis, cellSize);
  if (hasLabels) {
    for (const [cell, label] of axis.labels.entries()) marks.text(-3, (cell + 0.5) * cellSize, label);
  }

  // For each lane, the least y at which a name would not overlap the one before.
  const nextFreeY = Array(lanes).fill(-Infinity);
  let namedCount = 0;
  for (const group of axis.groups) {
    const start = group.start * cellSize;
    const end = group.end * cellSize;
    const middle = (start + end) / 2;

    const lane = nextFreeY.findIndex((freeY) => middle >= freeY);
    if (lane >= 0) {
      // The slack keeps rounding from dropping a name that lies exactly one line further.
      nextFreeY[lane] = middle + LINE_HEIGHT - 0.01;
      namedCount++;
      marks.text(-labelsWidth - 3 - lane * laneWidth, middle, group.label);
      // This line spans the cells that the name stands for.
      marks.line(-labelsWidth, start + 0.1 * cellSize, -labelsWidth, end - 0.1 * cellSize);
    }
    // A leader line joins a name in the outer lane to its model.
    if (lane > 0)
      marks.line(-labelsWidth, middle, -labelsWidth - laneWidth - 1, middle, { stroke: "#bbb", "stroke-width": 0.3 });

    const hasRoomForBoundary = end - start > 3;
    if (start > 0 && hasRoomForBoundary) {
      marks.line(0, start, length, start, { stroke: "white", "stroke-width": Math.min(1, (end - start) / 30) });
    }
  }

  drawing.add("g", { transform, "text-anchor": "end" }, marks.markup);
  return namedCount === axis.groups.length;
}

/**
 * @typedef {object} Raster
 * @property {number} width In pixels.
 * @property {Float64Array} means Each pixel's mean score, row by row.
 * @property {Cell} lowest The cell with the lowest score, apart from those of a layer or model with itself.
 * @property {Cell} highest The same for the highest score.
 * @property {number} scoreCount How many scores those two were chosen from.
 * @property {boolean} hasGaps Whether a cell has no score.
 */

/**
 * Averages a map's cells into pixels, and finds the extreme cells in the same pass.
 * @type {(map: HeatMap) => Raster}
 */
function rasterise({ rows, columns, score, isOfModels }) {
  const rowIndices = rows.indices;
  const columnIndices = columns.indices;
  const height = Math.min(rowIndices.length, MOST_PIXELS);
  const width = Math.min(columnIndices.length, MOST_PIXELS);
  const pixelColumns = columnIndices.map((_, column) => Math.floor((column * width) / columnIndices.length));

  const sums = new Float64Array(height * width);
  const counts = new Uint32Array(height * width);
  let lowest = { row: 0, column: 0, score: Infinity };
  let highest = { row: 0, column: 0, score: -Infinity };
  let scoreCount = 0;
  let hasGaps = false;

  for (const [row, rowIndex] of rowIndices.entries()) {
    const pixelRowStart = width * Math.floor((row * height) / rowIndices.length);
    const diagonalColumn = data.square ? columnIndices.indexOf(rowIndex) : -1;
    for (let column = 0; column < columnIndices.length; column++) {
      if (column === diagonalColumn && isOfModels) continue;
      const value = score(rowIndex, columnIndices[column]);
      if (Number.isNaN(value)) {
        hasGaps = true;
        continue;
      }

      const pixel = pixelRowStart + pixelColumns[column];
      sums[pixel] += value;
      counts[pixel]++;

      // A layer's score with itself is drawn, but does not count for the extremes.
      if (column === diagonalColumn) continue;
      scoreCount++;
      if (value < lowest.score) lowest = { row, column, score: value };
      if (value > highest.score) highest = { row, column, score: value };
    }
  }

  // A pixel without a score gets 0 / 0, which is NaN.
  const means = sums.map((sum, pixel) => sum / counts[pixel]);
  return { width, means, lowest, highest, scoreCount, hasGaps };
}

/**
 * Repeats each colour `copies` times.
 * @type {(colours: Uint8Array, copies: number) => Uint8Array}
 */
function stretched(colours, copies) {
  if (copies <= 1) return colours;
  const pixels = new Uint8Array(colours.length * copies);
  for (let index = 0; index < colours.length; index++)
    pixels.fill(colours[index], index * copies, (index + 1) * copies);
  return pixels;
}

/**
 * Draws an image from its palette indices, which `colours` has row by row. A small image is enlarged by repeating its
 * pixels, so that a viewer that smooths images still shows sharp cells.
 * @type {(drawing: Drawing, box: Attributes, colours: Uint8Array, width: number) => void}
 */
function drawImage(drawing, box, colours, width) {
  const height = colours.length / width;
  const rowCopies = Math.min(MOST_PIXELS_PER_CELL, Math.floor(MOST_PIXELS / height));
  const columnCopies = Math.min(MOST_PIXELS_PER_CELL, Math.floor(MOST_PIXELS / width));

  const pixels = new Uint8Array(colours.length * rowCopies * columnCopies);
  const stride = width * columnCopies;
  for (let row = 0; row < height; row++) {
    const line = stretched(colours.subarray(row * width, (row + 1) * width), columnCopies);
    for (let copy = 0; copy < rowCopies; copy++) pixels.set(line, (row * rowCopies + copy) * stride);
  }

  const style = "image-rendering:pixelated";
  drawing.add("image", { ...box, preserveAspectRatio: "none", style, "xlink:href": pngDataUrl(pixels, stride) });
}

/**
 * Gives a score's index into the palette.
 * @typedef {(score: number) => number} ColourScale
 */

/**
 * Closer scores are brighter, so the palette runs backwards for a distance.
 * @type {(range: Ends, sign: number) => ColourScale}
 */
function colourScale([low, high], sign) {
  const farthest = sign > 0 ? low : high;
  const closest = sign > 0 ? high : low;
  const brightest = NO_SCORE - 1;
  const stepsPerUnit = brightest / (closest - farthest);
  return (score) => {
    if (Number.isNaN(score)) return NO_SCORE;
    return Math.max(0, Math.min(brightest, Math.round((score - farthest) * stepsPerUnit)));
  };
}

/** @type {(drawing: Drawing, left: number, length: number, range: Ends, colour: ColourScale) => void} */
function drawColourBar(drawing, left, length, range, colour) {
  const [low, high] = range;
  const scoresFromTop = integerRange(0, 256).map(linearScale([0, 255], high, low));
  drawImage(drawing, { x: left, y: 0, width: 8, height: length }, Uint8Array.from(scoresFromTop, colour), 1);

  const y = linearScale(range, length, 0);
  for (const tick of ticks(range)) {
    drawing.line(left + 8, y(tick.value), left + 10, y(tick.value));
    drawing.text(left + 12, y(tick.value), tick.text);
  }
}

/** @type {(map: HeatMap) => Grid} */
function gridOf({ rows, columns, isOfModels }) {
  const rowCount = rows.indices.length;
  const columnCount = columns.indices.length;
  const heightForNames = Math.min(rowCount * LINE_HEIGHT, PAGE_HEIGHT);
  const heightLimit = isOfModels ? Math.max(USUAL_HEIGHT, heightForNames) : USUAL_HEIGHT;
  const tallestCell = Math.min(heightLimit / rowCount, LARGEST_CELL);

  const left = axisLayout(rows, tallestCell).width;
  const colourBarRoom = 56;
  const cellWidth = Math.min((WIDTH - left - colourBarRoom) / columnCount, LARGEST_CELL);
  // A square map gets square cells, unless that would make a row lower than a line of text.
  const cellHeight = rowCount === columnCount ? Math.min(tallestCell, Math.max(cellWidth, LINE_HEIGHT)) : tallestCell;

  return { left, cellWidth, cellHeight, width: cellWidth * columnCount, height: cellHeight * rowCount };
}

/** @type {(drawing: Drawing, grid: Grid, row: number, column: number, attributes: Attributes) => void} */
function drawCell(drawing, { left, cellWidth, cellHeight }, row, column, attributes) {
  const cellLeft = left + column * cellWidth;
  const cellRight = left + (column + 1) * cellWidth;
  drawing.rect([cellLeft, cellRight], [row * cellHeight, (row + 1) * cellHeight], attributes);
}

/**
 * Writes a cell's score, in black on a bright colour and in white on a dark one.
 * @type {(drawing: Drawing, grid: Grid, cell: Cell, colour: ColourScale) => void}
 */
function drawCellNumber(drawing, grid, { row, column, score }, colour) {
  // In this palette, the green channel rises with the brightness.
  const [, green] = data.palette[colour(score)];
  const isBright = green > 165;
  const x = grid.left + (column + 0.5) * grid.cellWidth;
  const y = (row + 0.5) * grid.cellHeight;
  const text = Number.isNaN(score) ? "-" : formatScore(score);
  drawing.text(x, y, text, { "text-anchor": "middle", fill: isBright ? "black" : "white" });
}

/** @type {(map: HeatMap) => boolean} */
const hasBlankDiagonal = (map) => map.isOfModels && data.square;

/**
 * Draws the image, and over it the blank diagonal and the numbers, if they fit.
 * @type {(drawing: Drawing, map: HeatMap, grid: Grid, raster: Raster, colour: ColourScale) => void}
 */
function drawCells(drawing, map, grid, { means, width }, colour) {
  const box = { class: "cells", x: grid.left, y: 0, width: grid.width, height: grid.height };
  drawImage(drawing, box, new Uint8Array(means.map(colour)), width);

  const hasNumbers = grid.cellWidth >= 28 && grid.cellHeight >= 12;
  for (const [row, rowIndex] of map.rows.indices.entries()) {
    const blankColumn = hasBlankDiagonal(map) ? map.columns.indices.indexOf(rowIndex) : -1;
    if (blankColumn >= 0) drawCell(drawing, grid, row, blankColumn, { class: "blank", fill: "white" });

    if (!hasNumbers) continue;
    // Cells that are large enough for numbers are few, so each has its own pixel in `means`.
    for (let column = 0; column < width; column++) {
      const score = means[row * width + column];
      if (column !== blankColumn) drawCellNumber(drawing, grid, { row, column, score }, colour);
    }
  }
}

/**
 * Draws both axes, and gives a caption if some models found no room for their names.
 * @type {(drawing: Drawing, map: HeatMap, grid: Grid) => string[]}
 */
function drawAxes(drawing, map, grid) {
  const left = roundToHundredths(grid.left);
  const rowTransform = `translate(${left} 0)`;
  const columnTransform = `translate(${left} ${roundToHundredths(grid.height)}) rotate(-90)`;
  const namesAllRows = drawAxis(drawing, rowTransform, map.rows, grid.cellHeight, grid.width);
  const namesAllColumns = drawAxis(drawing, columnTransform, map.columns, grid.cellWidth, grid.height);

  if (namesAllRows && namesAllColumns) return [];
  if (namesAllRows && data.square) return ["Only some of the columns are named."];
  return ["Only some of the models are named."];
}

/** @type {(map: HeatMap) => Figure} */
function heatMap(map) {
  const raster = rasterise(map);
  const { lowest, highest } = raster;
  // A map of a single pair has one score, or one for each direction. Its colours span 0 too, since they would otherwise
  // make the least difference between the two directions look large.
  const isLonePair = raster.scoreCount <= 2;
  const range = map.range ?? extent(isLonePair ? [lowest.score, highest.score, 0] : [lowest.score, highest.score]);
  const colour = colourScale(range, map.sign);

  const drawing = new Drawing();
  const grid = gridOf(map);
  drawCells(drawing, map, grid, raster, colour);
  const axisCaptions = drawAxes(drawing, map, grid);
  const barLength = Math.max(70, Math.min(grid.height, 200));
  drawColourBar(drawing, grid.left + grid.width + 8, barLength, range, colour);

  const captions = [...map.captions];
  if (map.isOfModels && !isLonePair) {
    const { row, column, score } = map.sign > 0 ? highest : lowest;
    drawCell(drawing, grid, row, column, { class: "closest", fill: "none", stroke: "#e6003c", "stroke-width": 1.2 });
    const pair = `${map.rows.groups[row].label} and ${map.columns.groups[column].label}`;
    captions.push(`The closest pair is outlined: ${pair}, at ${formatScore(score)}.`);
  }
  if (hasBlankDiagonal(map)) captions.push("A model with itself is left blank.");
  if (map.sign < 0) captions.push("A distance: lower scores are closer, and brighter.");
  if (raster.hasGaps) captions.push("Grey has no score.");
  captions.push(...axisCaptions);

  // The columns' axis is rotated, so its width adds to the height.
  const heightWithLabels = grid.height + axisLayout(map.columns, grid.cellWidth).width;
  return framed(map.title, drawing, Math.max(heightWithLabels, barLength + 4), captions);
}
