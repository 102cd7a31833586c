// Turns a file into a picture that the server reads, and shows pictures.

import { button, element } from "./dom.js";

const MAX_FILE_BYTES = 64 << 20;
const MAX_UNCHANGED_BYTES = 8 << 20;
const MAX_PIXELS = 4096 * 4096; // the largest canvas that iOS draws
const MAX_LOSSLESS_PIXELS = 2048 * 1024; // beyond it, a photograph would be many megabytes as PNG
const VECTOR_EDGE = 1024;

// Known by their bytes, as names lie, and by their ends too, as a browser draws half a file and the server does not.
const UNCHANGED = [
  { type: "image/png", start: "\x89PNG", end: "IEND\xAE\x42\x60\x82" },
  { type: "image/jpeg", start: "\xFF\xD8", end: "\xFF\xD9" },
];

function readAsUrl(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = reject;
    reader.readAsDataURL(blob);
  });
}

async function unchangedType(file) {
  const letters = async (blob) => String.fromCharCode(...new Uint8Array(await blob.arrayBuffer()));
  const [head, tail] = await Promise.all([file.slice(0, 8), file.slice(-8)].map(letters));
  return UNCHANGED.find(({ start, end }) => head.startsWith(start) && tail.endsWith(end))?.type;
}

function redraw(image, scale) {
  const [width, height] = [image.width, image.height].map((edge) => Math.max(1, Math.floor(edge * scale)));
  const canvas = element("canvas", { width, height });
  const context = Object.assign(canvas.getContext("2d"), { fillStyle: "white", imageSmoothingQuality: "high" });
  context.fillRect(0, 0, width, height);
  context.drawImage(image, 0, 0, width, height);
  return canvas.toDataURL(width * height > MAX_LOSSLESS_PIXELS ? "image/jpeg" : "image/png");
}

async function convert(file) {
  const type = await unchangedType(file);
  const image = element("img", { src: await readAsUrl(type ? new Blob([file], { type }) : file) });
  await image.decode();
  if (!type && file.type === "image/svg+xml") return redraw(image, VECTOR_EDGE / Math.max(image.width, image.height));
  const scale = Math.min(1, Math.sqrt(MAX_PIXELS / (image.width * image.height)));
  return type && scale === 1 && file.size <= MAX_UNCHANGED_BYTES ? image.src : redraw(image, scale);
}

// Resolves to { picture } or { refusal }.
export async function readPicture(file) {
  if (file.size > MAX_FILE_BYTES) return { refusal: `${file.name} is over ${MAX_FILE_BYTES >> 20} MiB.` };
  return convert(file).then(
    (url) => ({ picture: { name: file.name, url } }),
    () => ({ refusal: `${file.name} is not a picture that this browser can show.` }),
  );
}

export const pictureView = ({ name, url }) => element("img", { src: url, alt: name, title: name });

export function thumbnail(picture, onRemove) {
  const remove = button("×", onRemove, { ariaLabel: `Remove ${picture.name}`, title: "Remove" });
  return element("div", { className: "thumbnail" }, pictureView(picture), remove);
}
