// The report, as a reader uses it, in Chromium and in Firefox.

import assert from "node:assert/strict";
import { execFileSync, execSync } from "node:child_process";
import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, afterEach, before, beforeEach, describe, test } from "node:test";
import puppeteer from "puppeteer-core";
import { HOSTILE, LONG, makeRuns, repsim, root } from "./runs.js";

/** The views to check in each run's report. */
const VIEWS = {
  square: ["models", "nearest", "pair", "layers"],
  directed: ["models", "nearest", "pair", "layers"],
  subjects: ["ranking", "depth", "models", "pair", "layers"],
  large: ["models", "nearest", "pair", "layers"],
  dead: ["pair"],
  "low-ceiling": ["ranking", "depth", "models"],
};
const OFFLINE = ["--disable-quic", "--disable-component-update", ...(process.getuid?.() === 0 ? ["--no-sandbox"] : [])];
/** The path of the first of these programs that is installed. */
const program = (names) =>
  execSync(names.map((name) => `command -v ${name}`).join(" || "), { encoding: "utf8" }).trim();
const BROWSERS = {
  Chromium: () => ({ browser: "chrome", executablePath: program(["chromium", "google-chrome"]), args: OFFLINE }),
  Firefox: () => ({ browser: "firefox", executablePath: program(["firefox-esr", "firefox"]) }),
};

/** A number as the page shows it. */
const digits = (number) => Number(number).toFixed(3).replace("-0.000", "0.000");

/** The rows of a run's long CSV for one measure, each as its pair of layers and its other cells. */
function exportedRows(folder, measure) {
  const lines = repsim(`export ${folder}`).split("\n");
  return lines
    .filter((line) => line.startsWith(measure))
    .map((line) => {
      const [, modelA, layerA, modelB, layerB, ...values] = line.split(",");
      return { pair: [modelA, layerA, modelB, layerB].join(), values };
    });
}

/** A tooltip's two names, spelled as the `pair` of `exportedRows`. */
const pairKey = (rowName, columnName) => `${rowName},${columnName}`.replaceAll(" / ", ",");

/** The number of runs of equal neighbours in a list. */
const countRuns = (values) => values.filter((value, index) => value !== values[index - 1]).length;

/**
 * Runs in the browser, on an SVG file. Gives the texts that are under 7 points or cut off,
 * or else says that the file is no figure of a page's size.
 */
function unreadableTexts() {
  const svg = document.documentElement;
  const texts = [...document.querySelectorAll("text")];
  const fitsPage = svg.getAttribute("width") === "6.5in" && parseFloat(svg.getAttribute("height")) <= 9;
  if (!texts.length || !fitsPage) return ["no figure"];

  const frame = svg.getBoundingClientRect();
  const points = (text) => (parseFloat(getComputedStyle(text).fontSize) * 468) / svg.viewBox.baseVal.width;
  const isCut = (box) =>
    box.left < frame.left || box.top < frame.top || box.right > frame.right || box.bottom > frame.bottom;
  const unreadable = texts.filter((text) => points(text) < 7 || isCut(text.getBoundingClientRect()));
  return unreadable.map((text) => text.textContent);
}

before(makeRuns);
after(() => rmSync(root, { recursive: true }));

for (const [name, launch] of Object.entries(BROWSERS)) {
  describe(name, () => {
    let browser;
    let page;
    /** The page's exceptions and network requests. There must be none. */
    let faults;

    const open = async (folder, hash = "") => {
      await page.goto("about:blank");
      await page.goto(`file://${root}/${folder}/report.html${hash}`);
    };
    /** An element's text, with the wrapped lines of a figure's caption joined again. */
    const text = (selector) =>
      page.$eval(selector, (element) =>
        element.matches("figure") ? element.textContent.replaceAll(" \n", " ") : element.textContent,
      );
    const texts = (selector) => page.$$eval(selector, (elements) => elements.map((element) => element.textContent));
    const waitForText = (selector, words) =>
      page.waitForFunction(
        (selector, words) => document.querySelector(selector)?.textContent.includes(words),
        {},
        selector,
        words,
      );
    const screenshot = async (stem) => {
      if (!process.env.SCREENSHOTS) return;
      await page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}-${stem}.png`), fullPage: true });
    };
    /** An SVG file's markup, with the wrapped lines of its caption joined again. */
    const svgFile = (path) => readFileSync(join(root, path), "utf8").replaceAll(/ <\/text>\n<text[^>]*>/g, " ");
    /** Presses every button that saves a figure, and gives the files. */
    const saveFigures = () =>
      page.$$eval("figure button", (buttons) => {
        const blobs = [];
        const names = [];
        URL.createObjectURL = (blob) => blobs.push(blob);
        HTMLAnchorElement.prototype.click = function () {
          names.push(this.download);
        };
        buttons.forEach((button) => button.click());
        return Promise.all(blobs.map(async (blob, index) => ({ name: names[index], svg: await blob.text() })));
      });
    /** The exact centre of a cell of the first map, which has `count` rows and columns. */
    const centre = (row, column, count) =>
      page.$eval(
        ".cells",
        (cells, row, column, count) => {
          const box = cells.getBoundingClientRect();
          return [box.left + ((column + 0.5) * box.width) / count, box.top + ((row + 0.5) * box.height) / count];
        },
        row,
        column,
        count,
      );
    /** The tooltip's lines for every cell of the first map, row by row. */
    const tips = (count) =>
      page.$eval(
        "figure > div",
        (frame, count) => {
          const press = (key) => frame.dispatchEvent(new KeyboardEvent("keydown", { key }));
          const tips = [];
          for (let row = 0; row < count; row++) {
            for (let column = 0; column < count; column++) press("ArrowLeft");
            for (let column = 0; column < count; column++) {
              tips.push(document.getElementById("tip").textContent.split("\n"));
              press("ArrowRight");
            }
            press("ArrowDown");
          }
          return tips;
        },
        count,
      );

    before(async () => {
      if (process.env.SCREENSHOTS) mkdirSync(process.env.SCREENSHOTS, { recursive: true });
      browser = await puppeteer.launch(launch());
      page = await browser.newPage();
      page.on("pageerror", (error) => faults.push(error.message));
      page.on("request", (request) => {
        if (!/^(file|data|blob|about):/.test(request.url())) faults.push(request.url());
      });
    });
    beforeEach(async () => {
      faults = [];
      await page.setViewport({ width: 1100, height: 700 });
    });
    afterEach(() => assert.deepEqual(faults, []));
    after(() => browser.close());

    test("it opens on the answer, and tells how it was made", async () => {
      await open("subjects");
      const [best] = JSON.parse(repsim("rank subjects --json"))["rsa-cosine-spearman"].IT.models;
      assert.equal(await text("#view h2"), `${best.model} is closest to IT`);
      assert.deepEqual((await texts("tbody td")).slice(2, 5), [best.layer, best.mean.toFixed(3), best.sem.toFixed(3)]);
      assert.match(await text("figure"), /mean over 6 subjects.*Noise ceiling: 0\.\d+ to 0\.\d+/);
      assert.match(
        await text("#methods"),
        /^We compared 32 layers of 4 models with 2 targets of 6 subjects, on 40 stimuli\.[^{}]+over subjects, for these stimuli[^{}]+$/,
      );
      await open("square");
      assert.equal(await text("#view h2"), "Model by model");
    });

    test("reload, Back and a shared link show the same view", async () => {
      await open("square");
      const seen = async () => ({
        measure: await page.$eval("#measure", (menu) => menu.value),
        view: await text("#view"),
      });
      const first = await seen();
      await page.select("#measure", "rsa-cosine-spearman");
      await waitForText("figure", "Spearman");
      const second = await seen();
      const link = await page.evaluate(() => location.hash);
      assert.notEqual(second.view, first.view);
      await page.goto(`file://${root}/square/cka-debiased.svg`);
      await page.evaluate(() => void setTimeout(() => history.back()));
      await waitForText("figure", "Spearman");
      assert.deepEqual(await seen(), second);
      await page.evaluate(() => {
        globalThis.isOld = true;
        setTimeout(() => location.reload());
      });
      await page.waitForFunction(() => !globalThis.isOld && document.querySelector("figure"));
      assert.deepEqual(await seen(), second);
      await page.evaluate(() => history.back());
      await waitForText("figure", "Debiased CKA");
      assert.deepEqual(await seen(), first);
      await open("square", link);
      assert.deepEqual(await seen(), second);
    });

    test("every cell has the digits of the export, and the least p-value is a bound", async () => {
      await open("square", "#view=layers&order=name");
      const cells = new Map((await tips(32)).map(([a, b, ...lines]) => [pairKey(a, b), lines]));
      const rows = exportedRows("square", "cka-debiased");
      assert.equal(rows.length, 496);
      for (const { pair, values } of rows) {
        const [score, , low, high, , p, chance, adjusted] = values;
        const lines = cells.get(pair);
        const shown = (p) =>
          p === "0.05" ? "≤ 0.0500 (the least that 19 shuffles can give)" : `= ${Number(p).toPrecision(3)}`;
        const interval = `95% interval over stimuli: ${digits(low)} to ${digits(high)}`;
        assert.deepEqual(lines, [
          `cka-debiased: ${digits(score)}`,
          interval,
          `chance: ${digits(chance)}`,
          `p ${shown(p)}`,
          `adjusted p ${shown(adjusted)}`,
        ]);
      }
    });

    test("distances and directions are shown rightly", async () => {
      await open("directed", "#view=nearest");
      const distances = (await texts("tbody td:nth-child(2)")).map(Number);
      assert.deepEqual(
        distances,
        distances.toSorted((a, b) => a - b),
      );
      await open("directed", "#view=layers&order=name&measure=ridge");
      const cells = new Map((await tips(32)).map(([a, b, score]) => [pairKey(a, b), score]));
      const rows = exportedRows("directed", "ridge");
      assert.equal(rows.length, 992);
      for (const { pair, values } of rows) {
        const [score] = values;
        assert.equal(cells.get(pair), `ridge: ${digits(score)}`);
      }
      assert.match(await text("figure"), /Not symmetric/);
    });

    test("the colours follow the data unless they are fixed", async () => {
      await open("large");
      assert.ok(!(await texts("figure text")).includes("1.0"));
      await page.select("#colours", "fixed");
      await waitForText("figure", "1.0");
    });

    test("names stay text, and long ones get labels that differ", async () => {
      await open("square", "#view=layers");
      assert.deepEqual(await page.evaluate(() => [document.title, document.images.length]), ["repsim report", 0]);
      assert.ok((await texts("td")).includes(`<b>& / ${HOSTILE}`));
      const labels = new Set((await texts("figure text")).filter((label) => label.startsWith("vit_")));
      assert.deepEqual([...labels].map((label) => label.length < LONG[0].length && /p0[12]/.exec(label)?.[0]).sort(), [
        "p01",
        "p02",
      ]);
    });

    test("a hundred models lie by family, and can be searched and opened", async () => {
      await open("large");
      const families = (await texts("figure text"))
        .filter((label) => label.startsWith("net-"))
        .slice(0, 100)
        .map((label) => label.slice(4) % 5);
      assert.equal(countRuns(families), 5);
      const position = await page.$eval(".cells", (cells) => {
        cells.scrollIntoView({ block: "end" });
        const box = cells.getBoundingClientRect();
        return [box.left + 20, box.bottom - 20];
      });
      await page.mouse.click(...position);
      await waitForText("#view h2", " against ");
      const top = await page.$eval(".cells", (cells) => cells.getBoundingClientRect().top);
      assert.ok(top > 0 && top < 350, `the pair starts at ${top}`);
      await open("large", "#view=nearest&model=net-7");
      assert.ok((await texts("tbody a")).slice(0, 19).every((other) => other.slice(4) % 5 === 2));
      await open("large");
      await page.type("#search", "net-42, NET-9");
      await waitForText("figure", "Only the 12 of 100 models whose names hold");
    });

    test("the keyboard alone reaches a pair", async () => {
      await open("square", "#order=name");
      for (let presses = 0; !(await page.evaluate(() => document.activeElement.matches("figure > div"))); presses++) {
        assert.ok(presses < 20, "the map takes no focus");
        await page.keyboard.press("Tab");
      }
      await page.keyboard.press("ArrowRight");
      assert.match(await text("#tip"), /^<b>&\nplain\n.*: 0\.\d{3}\n95% interval/);
      await page.keyboard.press("Enter");
      await waitForText("#view h2", "<b>& against plain");
      assert.equal(await page.evaluate(() => document.activeElement.tagName), "H2");
    });

    test("the number in a cell does not cover it", async () => {
      await open("square", "#order=name");
      const position = await centre(0, 1, 4);
      const isOnNumber = await page.$$eval(
        "figure text",
        (elements, [x, y]) =>
          elements.some((text) => {
            const box = text.getBoundingClientRect();
            return box.left < x && x < box.right && box.top < y && y < box.bottom;
          }),
        position,
      );
      assert.ok(isOnNumber);
      await page.mouse.move(...position);
      assert.match(
        await text("#tip"),
        /^<b>&\nplain\n.*\n95% interval.*\nchance: .*\np ≤ 0\.0500.*\ncalibrated: 0\.\d{3}$/,
      );
      await page.mouse.click(...position);
      await waitForText("#view h2", "<b>& against plain");
    });

    test("under ridge, every view and file says which side predicts which", async () => {
      const words = {
        directed: {
          models: "the row predicts the column",
          nearest: "<b>& predicts each other model",
          pair: "the row predicts the column",
          layers: "the row predicts the column",
        },
        "two-regions": { ranking: "each layer predicts IT", depth: "each layer predicts IT" },
      };
      for (const [folder, views] of Object.entries(words)) {
        for (const [view, expected] of Object.entries(views)) {
          await open(folder, `#measure=ridge&view=${view}`);
          assert.ok((await text("figure")).includes(expected), view);
        }
        for (const name of readdirSync(join(root, folder)).filter((name) => /^ridge.*svg$/.test(name)))
          assert.match(svgFile(`${folder}/${name}`), / predicts /);
      }
      await open("directed", "#measure=ridge&view=pair");
      assert.match(await text("figure + figure"), /<b>& predicts plain/);
      assert.equal((await tips(1))[0].at(-1), `Not symmetric: <b>& / ${HOSTILE} predicts plain / ${HOSTILE}.`);
    });

    test("a dead layer is a gap in the curves", async () => {
      const pointsOfLines = () =>
        page.$$eval(".curve", (lines) => lines.map((line) => line.getAttribute("d").split("L").length));
      await open("dead", "#view=pair&model=holed&target=whole");
      assert.deepEqual(await pointsOfLines(), [2, 2, 2, 2]);
      await open("dead", "#view=pair&model=whole&target=holed");
      assert.deepEqual(await pointsOfLines(), [2, 2, 5]);
    });

    test("a score without an interval is a gap in the bands", async () => {
      await open("nearly-dead", "#view=pair&model=holed&target=whole");
      const pointsOf = (selector) =>
        page.$$eval(selector, (paths) => paths.map((path) => path.getAttribute("d").split("L").length));
      assert.deepEqual(await pointsOf(".curve"), [5, 5]);
      assert.deepEqual(await pointsOf(".band"), [4, 4, 4, 4]);
    });

    test("a search leads to that model's neighbours", async () => {
      await open("large");
      await page.type("#search", "net-4");
      await page.click('nav a[href*="nearest"]');
      await waitForText("#view h2", "nearest to net-4");
      assert.equal(await text("#view h2"), "The models nearest to net-4");
      assert.equal((await texts("tbody tr")).length, 99);
      await page.select("#model", "net-7");
      await waitForText("#view h2", "nearest to net-7");
    });

    test("regions are counted apart from their subjects, and a model keeps its colour in all", async () => {
      const keys = async (target) => {
        await open("two-regions", `#view=depth&target=${target}`);
        return page.$$eval(".key", (elements) =>
          elements.map((key) => ({ model: key.nextElementSibling.textContent, colour: key.getAttribute("stroke") })),
        );
      };
      const legendOfIT = await keys("IT");
      assert.deepEqual(await keys("V1"), legendOfIT.toReversed());
      const [closest, second] = legendOfIT;
      assert.equal(closest.model, "like-IT");
      assert.notEqual(closest.colour, second.colour);
      for (const part of ["#size", "#methods"]) assert.match(await text(part), /2 targets of 12 subjects/);
    });

    test("the closest pair of models stands out, and the diagonal is blank", async () => {
      await open("square", "#order=name");
      const pairs = (await tips(4))
        .filter((lines) => lines.length > 2)
        .map(([a, b, score]) => ({ a, b, score: score.split(": ")[1] }));
      const closest = pairs.reduce((best, pair) => (pair.score > best.score ? pair : best));
      assert.equal(await page.$$eval(".blank", (cells) => cells.length), 4);
      assert.match(
        await text("figure"),
        new RegExp(`closest pair is outlined: .*, at ${closest.score}. A model with itself is left blank`),
      );
      await page.mouse.move(
        ...(await page.$eval(".closest", (cell) => {
          const box = cell.getBoundingClientRect();
          return [box.left + box.width / 2, box.top + box.height / 2];
        })),
      );
      assert.deepEqual((await text("#tip")).split("\n").slice(0, 2), [closest.a, closest.b]);
    });

    test("a ranking has what a paper needs", async () => {
      await open("two-regions");
      const labels = await texts("figure text");
      assert.equal(labels[0], "Models ranked by how close they come to IT");
      for (const label of ["RSA: Spearman correlation of cosine distances", "Best layer", "block.0", "*", "Beats"])
        assert.ok(labels.includes(label), label);
      assert.equal(labels[labels.indexOf("Beats") + 1], "2");
      assert.doesNotMatch(await text("figure"), /near 0/);
      await open("low-ceiling");
      assert.match(await text("figure"), /closest 50 of 100.*The lower noise ceiling is near 0/);
    });

    test("the tooltip closes on Escape, and on scrolling after a tap", async () => {
      await open("square", "#view=pair");
      const position = await centre(1, 2, 8);
      await page.mouse.move(...position);
      assert.notEqual(await text("#tip"), "");
      await page.keyboard.press("Escape");
      assert.equal(await text("#tip"), "");
      // A tap ends in a click, and no mouse leaves the map afterwards.
      await page.mouse.move(2, 2);
      await page.$eval(
        ".cells",
        (cells, [clientX, clientY]) => cells.dispatchEvent(new MouseEvent("click", { clientX, clientY })),
        position,
      );
      assert.notEqual(await text("#tip"), "");
      await page.evaluate(() => scrollBy(0, 40));
      await page.waitForFunction(() => !document.getElementById("tip").textContent, { timeout: 5000 });
    });

    test("menus tell long names apart, views are saved under their own names, and a bad link says so", async () => {
      await open("square", `#view=nearest&model=${LONG[0]}`);
      const options = (await texts("#model option")).filter((label) => label.startsWith("vit_"));
      assert.deepEqual(
        options.map((label) => label.length < 45 && /p0[12]/.exec(label)?.[0]),
        ["p01", "p02"],
      );
      const names = [];
      const views = [
        "",
        "rule=max",
        "order=name",
        "search=vit",
        "view=layers",
        "view=pair",
        ...LONG.flatMap((model) => [`view=pair&model=${model}`, `view=nearest&model=${model}`]),
      ];
      for (const view of views) {
        await open("square", `#${view}`);
        names.push(...(await saveFigures()).map(({ name }) => name));
      }
      assert.ok(names.length === 13 && new Set(names).size === 13, names.join());
      await open("square", "#view=nearest&model=resnet");
      assert.equal(await text("#view"), "This report has no model “resnet”. Choose one above.");
      await page.select("#model", "plain");
      await waitForText("#view h2", "nearest to plain");
    });

    test("a file is the view that the page saves, and a hundred models fit a page by family", async () => {
      const withoutImages = (svg) => svg.replace(/<!--.*?-->|data:image[^"]*/g, "").trim();
      for (const [folder, name, view] of [
        ["large", "cka-debiased.models.svg", "models"],
        ["large", "cka-debiased.svg", "layers"],
        ["subjects", "rsa-cosine-spearman.ranking.IT.svg", "ranking"],
        ["subjects", "rsa-cosine-spearman.depth.V1.svg", "depth&target=V1"],
      ]) {
        await open(folder, `#view=${view}`);
        assert.equal(
          withoutImages((await saveFigures())[0].svg),
          withoutImages(readFileSync(join(root, folder, name), "utf8")),
        );
      }
      for (const name of ["cka-debiased.models.svg", "cka-debiased.svg"]) {
        const rows = /<g transform="translate\([\d.]+ 0\)"[^]*?<\/g>/.exec(svgFile(`large/${name}`))[0];
        const families = [...rows.matchAll(/>net-(\d+)</g)].map(([, number]) => number % 5);
        assert.equal(countRuns(families), 5);
      }
    });

    test("every view fits a narrow window, and every figure a paper", async () => {
      for (const [folder, views] of Object.entries(VIEWS)) {
        await open(folder);
        for (const view of views) {
          await page.evaluate((view) => (location.hash = `view=${view}`), view);
          await page.waitForSelector(`nav a[aria-current][href*="view=${view}"]`);
          await screenshot(`${folder}-${view}`);
          const figures = await saveFigures();
          assert.ok(figures.length);
          for (const [index, { svg }] of figures.entries()) {
            writeFileSync(join(root, folder, `saved-${view}-${index}.svg`), svg);
          }
          await page.setViewport({ width: 400, height: 700 });
          assert.ok(
            await page.evaluate(() => document.documentElement.scrollWidth <= document.documentElement.clientWidth),
            `${folder}: ${view}`,
          );
          if (folder === "subjects") await screenshot(`narrow-${view}`);
          await page.setViewport({ width: 1100, height: 700 });
        }
        for (const file of readdirSync(join(root, folder)).filter((file) => file.endsWith(".svg"))) {
          await page.goto(`file://${root}/${folder}/${file}`);
          assert.deepEqual(await page.evaluate(unreadableTexts), [], `${folder}/${file}`);
          // A renderer other than a browser must accept the file too.
          const picture = join(process.env.SCREENSHOTS ?? root, `file-${folder}-${file}.png`);
          execFileSync("rsvg-convert", ["--dpi-x=150", "--dpi-y=150", "--output", picture, join(root, folder, file)]);
        }
      }
    });
  });
}
