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
  for (let index = 0; index < letters.length; index++) bytes[index] = letters.charCodeAt(index);
  return bytes.buffer;
}

/**
 * The `data:` URL of an image, given each pixel's index into the palette.
 * @type {(pixels: Uint8Array, width: number) => string}
 */
function pngDataUrl(pixels, width) {
  // One 32-bit word holds a pixel's red, green, blue and opacity.
  const paletteBytes = Uint8Array.from(data.palette.flatMap((colour) => [...colour, 255]));
  const paletteWords = new Uint32Array(paletteBytes.buffer);

  const image = new ImageData(width, pixels.length / width);
  const imageWords = new Uint32Array(image.data.buffer);
  for (let index = 0; index < pixels.length; index++) imageWords[index] = paletteWords[pixels[index]];

  const canvas = Object.assign(document.createElement("canvas"), { width, height: image.height });
  canvas.getContext("2d")?.putImageData(image, 0, 0);
  return canvas.toDataURL();
}
