"use strict";
// What the scripts in `figures` need of their host, as a browser provides it.

/** @type {(id: string) => any} */
const $ = (id) => document.getElementById(id);

/** @type {Data} */
const data = JSON.parse($("data").textContent);

/** @type {(text: string) => ArrayBuffer} */
function decodeBase64(text) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let at = 0; at < letters.length; at++) bytes[at] = letters.charCodeAt(at);
  return bytes.buffer;
}

/** The `data:` address of an image, given each pixel's place in the palette. @type {(pixels: Uint8Array, width: number) => string} */
function pngAddress(pixels, width) {
  const image = new ImageData(width, pixels.length / width);
  const colours = new Uint32Array(Uint8Array.from(data.palette.flatMap((colour) => [...colour, 255])).buffer);
  const words = new Uint32Array(image.data.buffer);
  for (let at = 0; at < pixels.length; at++) words[at] = colours[pixels[at]];
  const canvas = Object.assign(document.createElement("canvas"), { width, height: image.height });
  canvas.getContext("2d")?.putImageData(image, 0, 0);
  return canvas.toDataURL();
}
