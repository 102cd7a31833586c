// Learns which model is served and whether the key is right, and waits for a server that is away.

import { ApiError, fetchModel } from "./client.js";
import { byId, notify } from "./dom.js";
import { apiKey, explainKey, showSettings } from "./settings.js";

export let model = null;
let trouble = null; // "key" or "away"
let latestCheck = null;

function showModel(found) {
  if (trouble) notify(model && trouble === "away" ? "The server is back." : "", { isGood: true });
  trouble = null;
  model = found;
  byId("model").textContent = model.id;
  byId("attach").hidden = !model.vision;
  explainKey("");
}

export function askForKey() {
  trouble = "key";
  showSettings(true);
  notify(apiKey() ? "" : "This server needs its API key. Enter it under Settings.");
  const hint = /["'‘-„]/.test(apiKey()) ? " Try it without the quotation marks." : "";
  explainKey(apiKey() && `Not accepted.${hint}`);
  byId("key-problem").scrollIntoView({ block: "nearest" });
}

function awaitReturn(error) {
  const cause = error instanceof ApiError ? error.message : "The server cannot be reached.";
  if (trouble !== "away") notify(`${cause} Waiting for it…`);
  trouble = "away";
  checkServer(1000);
}

// A later check replaces an earlier one, whose answer may be about another key.
export function checkServer(delay = 0) {
  clearTimeout(latestCheck);
  const check = setTimeout(async () => {
    const found = await fetchModel(apiKey()).catch((error) => error);
    if (check !== latestCheck) return;
    if (!(found instanceof Error)) showModel(found);
    else if (found.status === 401) askForKey();
    else awaitReturn(found);
  }, delay);
  latestCheck = check;
}
