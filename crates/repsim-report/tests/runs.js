// Result folders for the page's tests, made by the command.

import { execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

export const root = mkdtempSync(join(tmpdir(), "repsim-page-"));
/** A layer's name that would run a script if the page took it for HTML. */
export const HOSTILE = "</script><img src=x onerror=document.title='run'>";
/** Two models' names that are too long for a figure, and differ only in the middle. */
export const LONG = ["0100", "0200"].map(
  (step) => `vit_large_patch14_clip_224_step${step}_laion2b_ft_in12k_in1k_seed0`,
);
const SAMPLES = 40;
const WIDTH = 6;

let seed = 1;

/** A repeatable number between −0.5 and 0.5, from a Lehmer generator. */
function random() {
  const modulus = 2 ** 31 - 1;
  seed = (seed * 48271) % modulus;
  return seed / modulus - 0.5;
}

const noise = () => Array.from({ length: SAMPLES * WIDTH }, random);
const blurred = (signal, amount) => signal.map((value) => value + amount * random());

/** Writes a model's layers, given by name, as a safetensors file. */
function save(folder, model, layers) {
  const layerBytes = 4 * SAMPLES * WIDTH;
  const tensors = {};
  for (const [index, name] of Object.keys(layers).entries()) {
    tensors[name] = {
      dtype: "F32",
      shape: [SAMPLES, WIDTH],
      data_offsets: [index * layerBytes, (index + 1) * layerBytes],
    };
  }
  const header = Buffer.from(JSON.stringify(tensors));
  const headerLength = Buffer.alloc(8);
  headerLength.writeUInt32LE(header.length);
  const values = Buffer.from(new Float32Array(Object.values(layers).flat()).buffer);

  mkdirSync(join(root, folder), { recursive: true });
  writeFileSync(join(root, folder, `${model}.safetensors`), Buffer.concat([headerLength, header, values]));
}

/** `count` layers, each named by `prefix` and its depth, and with the values `valuesAt(depth)`. */
function layers(count, prefix, valuesAt) {
  return Object.fromEntries(Array.from({ length: count }, (_, depth) => [`${prefix}${depth}`, valuesAt(depth)]));
}

/** Runs the command in `root`, and gives what it prints. */
export function repsim(line) {
  const options = { cwd: root, encoding: "utf8", stdio: "pipe", maxBuffer: 1 << 28 };
  return execFileSync(process.env.REPSIM, ["--quiet", ...line.split(" ")], options);
}

/** Four models with awkward names, which are closest to the signal at depth 4, and two brain regions. */
function saveZooAndBrain(signal) {
  for (const [index, model] of ["<b>&", ...LONG, "plain"].entries()) {
    const signalLayers = layers(7, "layer.", (depth) => blurred(signal, 0.4 + 0.3 * index + 0.4 * Math.abs(depth - 4)));
    save("zoo", model, { ...signalLayers, [HOSTILE]: noise() });
  }
  for (const region of ["IT", "V1"])
    save(
      "brain",
      region,
      layers(6, "subject ", () => blurred(signal, 0.9)),
    );
}

/** Two models of five layers. The middle layer of "holed" is `badLayer`. */
function saveWithBadLayer(folder, signal, badLayer) {
  save(
    folder,
    "whole",
    layers(5, "layer.", () => blurred(signal, 0.5)),
  );
  save(
    folder,
    "holed",
    layers(5, "layer.", (depth) => (depth === 2 ? badLayer : blurred(signal, 0.5))),
  );
}

/** Each of two regions is closest to another model, and the subjects of a third share nothing. */
function saveRivalsAndRegions() {
  const sources = { IT: noise(), V1: noise() };
  for (const [region, source] of Object.entries(sources)) {
    save(
      "rivals",
      `like-${region}`,
      layers(4, "block.", (depth) => blurred(source, 0.3 + 0.4 * depth)),
    );
    save(
      "regions",
      region,
      layers(12, "subject ", () => blurred(source, 0.9)),
    );
  }
  save("unshared", "noise", layers(12, "subject ", noise));
}

/** A hundred models. A model's family is its number modulo 5. */
function saveFamilies() {
  const families = Array.from({ length: 5 }, noise);
  for (let model = 0; model < 100; model++) {
    save(
      "many",
      `net-${model}`,
      layers(20, "block.", (depth) => blurred(families[model % 5], 0.3 + depth / 20)),
    );
  }
}

/** Writes the inputs, scores them, and makes each run's report. */
export function makeRuns() {
  const signal = noise();
  const dead = Array(SAMPLES * WIDTH).fill(0);
  const nearlyDead = dead.with(0, 1);
  saveZooAndBrain(signal);
  saveWithBadLayer("gaps", signal, dead);
  saveWithBadLayer("sparse", signal, nearlyDead);
  saveRivalsAndRegions();
  saveFamilies();

  repsim("score zoo -m cka-debiased,rsa --bootstrap 50 --permutations 19 --seed 1 --out square");
  repsim("score zoo -m angular-shape,ridge --out directed");
  repsim("score zoo --against brain --subjects -m rsa --bootstrap 50 --seed 1 --out subjects");
  repsim("score many --out large");
  repsim("score gaps --out dead");
  repsim("score sparse -m cka --interval jackknife --seed 1 --out nearly-dead");
  repsim("score rivals --against regions --subjects -m rsa,ridge --out two-regions");
  repsim("score many --against unshared --subjects -m rsa --out low-ceiling");

  const folders = ["square", "directed", "subjects", "large", "dead", "nearly-dead", "two-regions", "low-ceiling"];
  for (const folder of folders) repsim(`report ${folder}`);
}
