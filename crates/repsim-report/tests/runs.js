// Result folders for the page's tests, made by the command.

import { execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

export const root = mkdtempSync(join(tmpdir(), "repsim-page-"));
export const HOSTILE = "</script><img src=x onerror=document.title='run'>";
export const LONG = ["0100", "0200"].map((step) => `vit_large_patch14_clip_224_step${step}_laion2b_ft_in12k_in1k_seed0`);
const SAMPLES = 40, WIDTH = 6;

let seed = 1;
const random = () => (seed = (seed * 48271) % 2147483647) / 2147483647 - 0.5;
const noise = () => Array.from({ length: SAMPLES * WIDTH }, random);
const blurred = (signal, amount) => signal.map((value) => value + amount * random());

function save(folder, model, layers) {
  const size = 4 * SAMPLES * WIDTH;
  const entries = Object.keys(layers).map((name, at) => [name, { dtype: "F32", shape: [SAMPLES, WIDTH], data_offsets: [at * size, (at + 1) * size] }]);
  const header = Buffer.from(JSON.stringify(Object.fromEntries(entries))), length = Buffer.alloc(8);
  length.writeUInt32LE(header.length);
  mkdirSync(join(root, folder), { recursive: true });
  const values = Buffer.from(new Float32Array(Object.values(layers).flat()).buffer);
  writeFileSync(join(root, folder, `${model}.safetensors`), Buffer.concat([length, header, values]));
}

const layers = (count, name, make) => Object.fromEntries(Array.from({ length: count }, (_, at) => [`${name}${at}`, make(at)]));
export const repsim = (line) => execFileSync(process.env.REPSIM, ["--quiet", ...line.split(" ")], { cwd: root, encoding: "utf8", stdio: "pipe", maxBuffer: 1 << 28 });

export function makeRuns() {
  const signal = noise();
  ["<b>&", ...LONG, "plain"].forEach((model, place) => {
    save("zoo", model, { ...layers(7, "layer.", (at) => blurred(signal, 0.4 + 0.3 * place + 0.4 * Math.abs(at - 4))), [HOSTILE]: noise() });
  });
  for (const region of ["IT", "V1"]) save("brain", region, layers(6, "subject ", () => blurred(signal, 0.9)));
  const dead = Array(SAMPLES * WIDTH).fill(0);
  save("gaps", "whole", layers(5, "layer.", () => blurred(signal, 0.5)));
  save("gaps", "holed", layers(5, "layer.", (at) => (at === 2 ? dead : blurred(signal, 0.5))));
  const nearlyDead = dead.map((_, place) => Number(place === 0));
  save("sparse", "whole", layers(5, "layer.", () => blurred(signal, 0.5)));
  save("sparse", "holed", layers(5, "layer.", (at) => (at === 2 ? nearlyDead : blurred(signal, 0.5))));
  // Each of two regions is closest to another model, and the subjects of a third share nothing.
  const sources = { IT: noise(), V1: noise() };
  for (const [region, source] of Object.entries(sources)) {
    save("rivals", `like-${region}`, layers(4, "block.", (at) => blurred(source, 0.3 + 0.4 * at)));
    save("regions", region, layers(12, "subject ", () => blurred(source, 0.9)));
  }
  save("unshared", "noise", layers(12, "subject ", noise));
  const families = Array.from({ length: 5 }, noise);
  for (let model = 0; model < 100; model++) save("many", `net-${model}`, layers(20, "block.", (at) => blurred(families[model % 5], 0.3 + at / 20)));
  repsim("score zoo -m cka-debiased,rsa --bootstrap 50 --permutations 19 --seed 1 --out square");
  repsim("score zoo -m angular-shape,ridge --out directed");
  repsim("score zoo --against brain --subjects -m rsa --bootstrap 50 --seed 1 --out subjects");
  repsim("score many --out large");
  repsim("score gaps --out dead");
  repsim("score sparse -m cka --interval jackknife --seed 1 --out nearly-dead");
  repsim("score rivals --against regions --subjects -m rsa,ridge --out two-regions");
  repsim("score many --against unshared --subjects -m rsa --out low-ceiling");
  for (const folder of ["square", "directed", "subjects", "large", "dead", "nearly-dead", "two-regions", "low-ceiling"]) repsim(`report ${folder}`);
}
