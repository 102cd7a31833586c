// The settings form. Each field is stored as typed, under windlass.NAME; the API key only for the tab.

import { byId } from "./dom.js";

const fields = byId("settings").elements;

// Each reader gives undefined for text that is not its kind of number.
function readDecimal(text) {
  return /^[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?$/i.test(text) ? Number(text.replace(",", ".")) : undefined;
}

function readWhole(text) {
  if (/^[+-]?\d+$/.test(text)) return BigInt(text);
  const isGrouped = /^\d+[.,]\d{3}$/.test(text); // 1,000 is one to some and a thousand to others
  return !isGrouped && Number.isSafeInteger(readDecimal(text)) ? BigInt(readDecimal(text)) : undefined;
}

const NUMBERS = {
  temperature: { read: readDecimal, least: 0, most: 2, rule: "Use a number from 0 to 2." },
  top_p: { read: readDecimal, least: 0, most: 1, rule: "Use a number from 0 to 1." },
  max_tokens: { read: readWhole, least: 1, most: 2 ** 31 - 1, rule: "Use a whole number from 1 to 2 billion." },
  seed: { read: readWhole, least: -(2n ** 63n), most: 2n ** 64n - 1n, rule: "Use a whole number that fits 64 bits." },
};

function explain(field, problem) {
  field.ariaInvalid = Boolean(problem);
  byId(field.getAttribute("aria-describedby")).textContent = problem;
}

// Gives the numbers that are set, and explains at its field each one that is wrong.
function readNumbers() {
  const numbers = {};
  for (const [name, { read, least, most, rule }] of Object.entries(NUMBERS)) {
    const text = fields[name].value.normalize("NFKC").trim();
    const value = read(text);
    const isRight = value >= least && value <= most;
    if (isRight) numbers[name] = value;
    explain(fields[name], isRight || !text ? "" : rule);
  }
  return numbers;
}

export const apiKey = () => fields.key.value.trim();
export const explainKey = (problem) => explain(fields.key, problem);

export function showSettings(shown) {
  byId("settings").hidden = !shown;
  byId("show-settings").ariaExpanded = shown;
}

// Gives null if a field is wrong, and takes the user to it.
export function readSettings() {
  const numbers = readNumbers();
  const wrong = Object.keys(NUMBERS).find((name) => fields[name].ariaInvalid === "true");
  if (!wrong) return { system: fields.system.value, numbers };
  showSettings(true);
  fields[wrong].focus();
  return null;
}

const storageOf = (field) => (field === fields.key ? sessionStorage : localStorage);

function restore() {
  for (const field of fields) field.value = storageOf(field).getItem(`windlass.${field.name}`) ?? "";
  readNumbers();
}

export function startSettings({ onKey }) {
  restore();
  addEventListener("storage", restore);
  byId("show-settings").onclick = () => showSettings(byId("settings").hidden);
  byId("settings").oninput = ({ target }) => {
    storageOf(target).setItem(`windlass.${target.name}`, target.value);
    readNumbers();
    if (target !== fields.key) return;
    explainKey("");
    onKey();
  };
}
