// The report, as a reader uses it, in Chromium and in Firefox.

import assert from "node:assert/strict";
import { execFileSync, execSync } from "node:child_process";
import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, afterEach, before, beforeEach, describe, test } from "node:test";
import puppeteer from "puppeteer-core";
import { HOSTILE, LONG, makeRuns, repsim, root } from "./runs.js";

const VIEWS = {
  square: ["models", "nearest", "pair", "layers"],
  directed: ["models", "nearest", "pair", "layers"],
  subjects: ["ranking", "depth", "models", "pair", "layers"],
  large: ["models", "nearest", "pair", "layers"],
  dead: ["pair"],
  "low-ceiling": ["ranking", "depth", "models"],
};
const OFFLINE = ["--disable-quic", "--disable-component-update", ...(process.getuid?.() === 0 ? ["--no-sandbox"] : [])];
const program = (names) => execSync(names.map((name) => `command -v ${name}`).join(" || "), { encoding: "utf8" }).trim();
const BROWSERS = {
  Chromium: () => ({ browser: "chrome", executablePath: program(["chromium", "google-chrome"]), args: OFFLINE }),
  Firefox: () => ({ browser: "firefox", executablePath: program(["firefox-esr", "firefox"]) }),
};

before(makeRuns);
after(() => rmSync(root, { recursive: true }));

for (const [name, launch] of Object.entries(BROWSERS)) {
  describe(name, () => {
    let browser, page, faults;
    const open = async (folder, hash = "") => {
      await page.goto("about:blank");
      await page.goto(`file://${root}/${folder}/report.html${hash}`);
    };
    /** The lines of a figure's caption are joined again. */
    const text = (selector) => page.$eval(selector, (element) => (element.matches("figure") ? element.textContent.replaceAll(" \n", " ") : element.textContent));
    const texts = (selector) => page.$$eval(selector, (all) => all.map((element) => element.textContent));
    const until = (selector, words) => page.waitForFunction((selector, words) => document.querySelector(selector)?.textContent.includes(words), {}, selector, words);
    const shoot = (file) => process.env.SCREENSHOTS && page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}-${file}.png`), fullPage: true });
    const file = (path) => readFileSync(join(root, path), "utf8").replaceAll(/ <\/text>\n<text[^>]*>/g, " ");
    /** Presses every button that saves a figure, and gives the files. */
    const saved = () => page.$$eval("figure button", (buttons) => {
      const blobs = [];
      const names = [];
      URL.createObjectURL = (blob) => blobs.push(blob);
      HTMLAnchorElement.prototype.click = function () { names.push(this.download); };
      buttons.forEach((button) => button.click());
      return Promise.all(blobs.map(async (blob, at) => ({ name: names[at], svg: await blob.text() })));
    });
    /** The exact centre of a cell of the first map, which has so many rows and columns. */
    const centre = (row, column, count) => page.$eval(".cells", (cells, row, column, count) => {
      const box = cells.getBoundingClientRect();
      return [box.left + ((column + 0.5) * box.width) / count, box.top + ((row + 0.5) * box.height) / count];
    }, row, column, count);
    /** The tip of every cell of the first map, row by row. */
    const tips = (count) => page.$eval("figure > div", (frame, count) => {
      const press = (key) => frame.dispatchEvent(new KeyboardEvent("keydown", { key })), all = [];
      for (let row = 0; row < count; row++, press("ArrowDown")) {
        for (let column = 0; column < count; column++) press("ArrowLeft");
        for (let column = 0; column < count; column++, press("ArrowRight")) all.push(document.getElementById("tip").textContent.split("\n"));
      }
      return all;
    }, count);

    before(async () => {
      if (process.env.SCREENSHOTS) mkdirSync(process.env.SCREENSHOTS, { recursive: true });
      browser = await puppeteer.launch(launch());
      page = await browser.newPage();
      page.on("pageerror", (error) => faults.push(error.message));
      page.on("request", (request) => /^(file|data|blob|about):/.test(request.url()) || faults.push(request.url()));
    });
    beforeEach(() => ((faults = []), page.setViewport({ width: 1100, height: 700 })));
    afterEach(() => assert.deepEqual(faults, []));
    after(() => browser.close());

    test("it opens on the answer, and tells how it was made", async () => {
      await open("subjects");
      const [best] = JSON.parse(repsim("rank subjects --json"))["rsa-cosine-spearman"].IT.models;
      assert.equal(await text("#view h2"), `${best.model} is closest to IT`);
      assert.deepEqual((await texts("tbody td")).slice(2, 5), [best.layer, best.mean.toFixed(3), best.sem.toFixed(3)]);
      assert.match(await text("figure"), /mean over 6 subjects.*Noise ceiling: 0\.\d+ to 0\.\d+/);
      assert.match(await text("#methods"), /^We compared 32 layers of 4 models with 2 targets of 6 subjects, on 40 stimuli\.[^{}]+over subjects, for these stimuli[^{}]+$/);
      await open("square");
      assert.equal(await text("#view h2"), "Model by model");
    });

    test("reload, Back and a shared link show the same view", async () => {
      await open("square");
      const seen = async () => [await page.$eval("#measure", (menu) => menu.value), await text("#view")], first = await seen();
      await page.select("#measure", "rsa-cosine-spearman");
      await until("figure", "Spearman");
      const second = await seen(), link = await page.evaluate(() => location.hash);
      assert.notEqual(second[1], first[1]);
      await page.goto(`file://${root}/square/cka-debiased.svg`);
      await page.evaluate(() => void setTimeout(() => history.back()));
      await until("figure", "Spearman");
      assert.deepEqual(await seen(), second);
      await page.evaluate(() => void setTimeout(() => location.reload(), 0, (globalThis.isOld = true)));
      await page.waitForFunction(() => !globalThis.isOld && document.querySelector("figure"));
      assert.deepEqual(await seen(), second);
      await page.evaluate(() => history.back());
      await until("figure", "Debiased CKA");
      assert.deepEqual(await seen(), first);
      await open("square", link);
      assert.deepEqual(await seen(), second);
    });

    test("every cell has the digits of the export, and the least p-value is a bound", async () => {
      await open("square", "#view=layers&order=name");
      const cells = new Map((await tips(32)).map(([a, b, ...lines]) => [`${a},${b}`.replaceAll(" / ", ","), lines]));
      const digits = (number) => Number(number).toFixed(3).replace("-0.000", "0.000");
      const rows = repsim("export square").split("\n").filter((line) => line.startsWith("cka-debiased")).map((line) => line.split(","));
      assert.equal(rows.length, 496);
      for (const row of rows) {
        const [score, , low, high, , p, chance, adjusted] = row.slice(5), lines = cells.get(row.slice(1, 5).join());
        const shown = (p) => (p === "0.05" ? "≤ 0.0500 (the least that 19 shuffles can give)" : `= ${Number(p).toPrecision(3)}`);
        const interval = `95% interval over stimuli: ${digits(low)} to ${digits(high)}`;
        assert.deepEqual(lines, [`cka-debiased: ${digits(score)}`, interval, `chance: ${digits(chance)}`, `p ${shown(p)}`, `adjusted p ${shown(adjusted)}`]);
      }
    });

    test("distances and directions are shown rightly", async () => {
      await open("directed", "#view=nearest");
      const distances = (await texts("tbody td:nth-child(2)")).map(Number);
      assert.deepEqual(distances, distances.toSorted((a, b) => a - b));
      await open("directed", "#view=layers&order=name&measure=ridge");
      const cells = new Map((await tips(32)).map(([a, b, score]) => [`${a},${b}`.replaceAll(" / ", ","), score]));
      const rows = repsim("export directed").split("\n").filter((line) => line.startsWith("ridge")).map((line) => line.split(","));
      assert.equal(rows.length, 992);
      for (const row of rows) assert.equal(cells.get(row.slice(1, 5).join()), `ridge: ${Number(row[5]).toFixed(3).replace("-0.000", "0.000")}`);
      assert.match(await text("figure"), /Not symmetric/);
    });

    test("the colours follow the data unless they are fixed", async () => {
      await open("large");
      assert.ok(!(await texts("figure text")).includes("1.0"));
      await page.select("#colours", "fixed");
      await until("figure", "1.0");
    });

    test("names stay text, and long ones get labels that differ", async () => {
      await open("square", "#view=layers");
      assert.deepEqual(await page.evaluate(() => [document.title, document.images.length]), ["repsim report", 0]);
      assert.ok((await texts("td")).includes(`<b>& / ${HOSTILE}`));
      const labels = new Set((await texts("figure text")).filter((label) => label.startsWith("vit_")));
      assert.deepEqual([...labels].map((label) => label.length < LONG[0].length && /p0[12]/.exec(label)?.[0]).sort(), ["p01", "p02"]);
    });

    test("a hundred models lie by family, and can be searched and opened", async () => {
      await open("large");
      const families = (await texts("figure text")).filter((label) => label.startsWith("net-")).slice(0, 100).map((label) => label.slice(4) % 5);
      assert.equal(families.filter((family, at) => family !== families[at - 1]).length, 5);
      const place = await page.$eval(".cells", (cells) => {
        cells.scrollIntoView({ block: "end" });
        const box = cells.getBoundingClientRect();
        return [box.left + 20, box.bottom - 20];
      });
      await page.mouse.click(...place);
      await until("#view h2", " against ");
      const top = await page.$eval(".cells", (cells) => cells.getBoundingClientRect().top);
      assert.ok(top > 0 && top < 350, `the pair starts at ${top}`);
      await open("large", "#view=nearest&model=net-7");
      assert.ok((await texts("tbody a")).slice(0, 19).every((other) => other.slice(4) % 5 === 2));
      await open("large");
      await page.type("#search", "net-42, NET-9");
      await until("figure", "Only the 12 of 100 models whose names hold");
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
      await until("#view h2", "<b>& against plain");
      assert.equal(await page.evaluate(() => document.activeElement.tagName), "H2");
    });

    test("the number in a cell does not cover it", async () => {
      await open("square", "#order=name");
      const place = await centre(0, 1, 4);
      const isOnNumber = await page.$$eval("figure text", (all, [x, y]) => all.some((text) => {
        const box = text.getBoundingClientRect();
        return box.left < x && x < box.right && box.top < y && y < box.bottom;
      }), place);
      assert.ok(isOnNumber);
      await page.mouse.move(...place);
      assert.match(await text("#tip"), /^<b>&\nplain\n.*\n95% interval.*\nchance: .*\np ≤ 0\.0500.*\ncalibrated: 0\.\d{3}$/);
      await page.mouse.click(...place);
      await until("#view h2", "<b>& against plain");
    });

    test("under ridge, every view and file says which side predicts which", async () => {
      const words = {
        directed: { models: "the row predicts the column", nearest: "<b>& predicts each other model", pair: "the row predicts the column", layers: "the row predicts the column" },
        "two-regions": { ranking: "each layer predicts IT", depth: "each layer predicts IT" },
      };
      for (const [folder, views] of Object.entries(words)) {
        for (const [view, expected] of Object.entries(views)) {
          await open(folder, `#measure=ridge&view=${view}`);
          assert.ok((await text("figure")).includes(expected), view);
        }
        for (const name of readdirSync(join(root, folder)).filter((name) => /^ridge.*svg$/.test(name))) assert.match(file(`${folder}/${name}`), / predicts /);
      }
      await open("directed", "#measure=ridge&view=pair");
      assert.match(await text("figure + figure"), /<b>& predicts plain/);
      assert.equal((await tips(1))[0].at(-1), `Not symmetric: <b>& / ${HOSTILE} predicts plain / ${HOSTILE}.`);
    });

    test("a dead layer is a gap in the curves", async () => {
      const pointsOfLines = () => page.$$eval(".curve", (lines) => lines.map((line) => line.getAttribute("d").split("L").length));
      await open("dead", "#view=pair&model=holed&target=whole");
      assert.deepEqual(await pointsOfLines(), [2, 2, 2, 2]);
      await open("dead", "#view=pair&model=whole&target=holed");
      assert.deepEqual(await pointsOfLines(), [2, 2, 5]);
    });

    test("a score without an interval is a gap in the bands", async () => {
      await open("nearly-dead", "#view=pair&model=holed&target=whole");
      const pointsOf = (selector) => page.$$eval(selector, (paths) => paths.map((path) => path.getAttribute("d").split("L").length));
      assert.deepEqual(await pointsOf(".curve"), [5, 5]);
      assert.deepEqual(await pointsOf(".band"), [4, 4, 4, 4]);
    });

    test("a search leads to that model's neighbours", async () => {
      await open("large");
      await page.type("#search", "net-4");
      await page.click('nav a[href*="nearest"]');
      await until("#view h2", "nearest to net-4");
      assert.equal(await text("#view h2"), "The models nearest to net-4");
      assert.equal((await texts("tbody tr")).length, 99);
      await page.select("#model", "net-7");
      await until("#view h2", "nearest to net-7");
    });

    test("regions are counted apart from their subjects, and a model keeps its colour in all", async () => {
      const keys = async (target) => {
        await open("two-regions", `#view=depth&target=${target}`);
        return page.$$eval(".key", (all) => all.map((key) => [key.nextElementSibling.textContent, key.getAttribute("stroke")]));
      };
      const ofIT = await keys("IT");
      assert.deepEqual(await keys("V1"), ofIT.toReversed());
      assert.ok(ofIT[0][0] === "like-IT" && ofIT[0][1] !== ofIT[1][1]);
      for (const part of ["#size", "#methods"]) assert.match(await text(part), /2 targets of 12 subjects/);
    });

    test("the closest pair of models stands out, and the diagonal is blank", async () => {
      await open("square", "#order=name");
      const pairs = (await tips(4)).filter((lines) => lines.length > 2).map(([a, b, score]) => ({ a, b, score: score.split(": ")[1] }));
      const closest = pairs.reduce((best, pair) => (pair.score > best.score ? pair : best));
      assert.equal(await page.$$eval(".blank", (cells) => cells.length), 4);
      assert.match(await text("figure"), new RegExp(`closest pair is outlined: .*, at ${closest.score}. A model with itself is left blank`));
      await page.mouse.move(...await page.$eval(".closest", (cell) => {
        const box = cell.getBoundingClientRect();
        return [box.left + box.width / 2, box.top + box.height / 2];
      }));
      assert.deepEqual((await text("#tip")).split("\n").slice(0, 2), [closest.a, closest.b]);
    });

    test("a ranking has what a paper needs", async () => {
      await open("two-regions");
      const labels = await texts("figure text");
      assert.equal(labels[0], "Models ranked by how close they come to IT");
      for (const label of ["RSA: Spearman correlation of cosine distances", "Best layer", "block.0", "*", "Beats"]) assert.ok(labels.includes(label), label);
      assert.equal(labels[labels.indexOf("Beats") + 1], "2");
      assert.doesNotMatch(await text("figure"), /near 0/);
      await open("low-ceiling");
      assert.match(await text("figure"), /closest 50 of 100.*The lower noise ceiling is near 0/);
    });

    test("the tooltip closes on Escape, and on scrolling after a tap", async () => {
      await open("square", "#view=pair");
      const place = await centre(1, 2, 8);
      await page.mouse.move(...place);
      assert.notEqual(await text("#tip"), "");
      await page.keyboard.press("Escape");
      assert.equal(await text("#tip"), "");
      // A tap ends in a click, and no mouse leaves the map afterwards.
      await page.mouse.move(2, 2);
      await page.$eval(".cells", (cells, [clientX, clientY]) => cells.dispatchEvent(new MouseEvent("click", { clientX, clientY })), place);
      assert.notEqual(await text("#tip"), "");
      await page.evaluate(() => scrollBy(0, 40));
      await page.waitForFunction(() => !document.getElementById("tip").textContent, { timeout: 5000 });
    });

    test("menus tell long names apart, views are saved under their own names, and a bad link says so", async () => {
      await open("square", `#view=nearest&model=${LONG[0]}`);
      const options = (await texts("#model option")).filter((label) => label.startsWith("vit_"));
      assert.deepEqual(options.map((label) => label.length < 45 && /p0[12]/.exec(label)?.[0]), ["p01", "p02"]);
      const names = [];
      const views = ["", "rule=max", "order=name", "search=vit", "view=layers", "view=pair", ...LONG.flatMap((model) => [`view=pair&model=${model}`, `view=nearest&model=${model}`])];
      for (const view of views) {
        await open("square", `#${view}`);
        names.push(...(await saved()).map(({ name }) => name));
      }
      assert.ok(names.length === 13 && new Set(names).size === 13, names.join());
      await open("square", "#view=nearest&model=resnet");
      assert.equal(await text("#view"), "This report has no model “resnet”. Choose one above.");
      await page.select("#model", "plain");
      await until("#view h2", "nearest to plain");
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
        assert.equal(withoutImages((await saved())[0].svg), withoutImages(readFileSync(join(root, folder, name), "utf8")));
      }
      for (const name of ["cka-debiased.models.svg", "cka-debiased.svg"]) {
        const rows = /<g transform="translate\([\d.]+ 0\)"[^]*?<\/g>/.exec(file(`large/${name}`))[0];
        const families = [...rows.matchAll(/>net-(\d+)</g)].map((found) => found[1] % 5);
        assert.equal(families.filter((family, at) => family !== families[at - 1]).length, 5);
      }
    });

    test("every view fits a narrow window, and every figure a paper", async () => {
      for (const [folder, views] of Object.entries(VIEWS)) {
        await open(folder);
        for (const view of views) {
          await page.evaluate((view) => (location.hash = `view=${view}`), view);
          await page.waitForSelector(`nav a[aria-current][href*="view=${view}"]`);
          await shoot(`${folder}-${view}`);
          const figures = await saved();
          assert.ok(figures.length);
          figures.forEach(({ svg }, at) => writeFileSync(join(root, folder, `saved-${view}-${at}.svg`), svg));
          await page.setViewport({ width: 400, height: 700 });
          assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= document.documentElement.clientWidth), `${folder}: ${view}`);
          if (folder === "subjects") await shoot(`narrow-${view}`);
          await page.setViewport({ width: 1100, height: 700 });
        }
        for (const file of readdirSync(join(root, folder)).filter((file) => file.endsWith(".svg"))) {
          await page.goto(`file://${root}/${folder}/${file}`);
          const wrong = await page.evaluate(() => {
            const svg = document.documentElement, whole = svg.getBoundingClientRect(), all = [...document.querySelectorAll("text")];
            const points = (text) => (parseFloat(getComputedStyle(text).fontSize) * 468) / svg.viewBox.baseVal.width;
            const isCut = (box) => box.left < whole.left || box.top < whole.top || box.right > whole.right || box.bottom > whole.bottom;
            const bad = all.filter((text) => points(text) < 7 || isCut(text.getBoundingClientRect()));
            return all.length && svg.getAttribute("width") === "6.5in" && parseFloat(svg.getAttribute("height")) <= 9 ? bad.map((text) => text.textContent) : ["no figure"];
          });
          assert.deepEqual(wrong, [], `${folder}/${file}`);
          // A program that is no browser must take it too.
          const picture = join(process.env.SCREENSHOTS ?? root, `file-${folder}-${file}.png`);
          execFileSync("rsvg-convert", ["--dpi-x=150", "--dpi-y=150", "--output", picture, join(root, folder, file)]);
        }
      }
    });
  });
}
