// The message box, which shows and edits a chat's draft.

import { model } from "./connection.js";
import { byId, notify } from "./dom.js";
import { readPicture, thumbnail } from "./pictures.js";

const prompt = byId("prompt");
let chat = null;
let shownPictures = null;
let attaching = Promise.resolve();

export const focusComposer = () => prompt.focus();
export const isSendKey = (event) => event.key === "Enter" && !event.shiftKey && !event.isComposing;

function removePicture(picture) {
  chat.save({ pictures: chat.draft.pictures.filter((other) => other !== picture) });
  notify("");
  focusComposer();
}

export function drawComposer(shown, { isLoading, isRunning }) {
  chat = shown;
  const { text, pictures } = chat.draft;
  if (prompt.value !== text) prompt.value = text;
  prompt.readOnly = isLoading;
  byId("send").hidden = isRunning;
  byId("stop").hidden = !isRunning;
  if (pictures === shownPictures) return;
  shownPictures = pictures;
  byId("attachments").replaceChildren(...pictures.map((picture) => thumbnail(picture, () => removePicture(picture))));
}

function attach(files) {
  if (model && !model.vision) return notify("This model does not take images.");
  const owner = chat;
  const reading = Promise.all([...files].map(readPicture));
  attaching = attaching.then(async () => {
    const results = await reading;
    owner.save({ pictures: [...owner.draft.pictures, ...results.flatMap(({ picture }) => picture ?? [])] });
    notify(results.flatMap(({ refusal }) => refusal ?? []).join(" "));
  });
  focusComposer();
}

function takeFiles(event, files) {
  if (files.length === 0) return;
  event.preventDefault();
  attach(files);
}

export function startComposer({ onSend, onStop }) {
  const send = () => attaching.then(() => onSend());
  // Send and Stop take each other's place, so a double click's second half would land on the other.
  const onFirstClick = (action) => (event) => {
    focusComposer();
    if (event.detail <= 1) action();
  };
  byId("send").onclick = onFirstClick(send);
  byId("stop").onclick = onFirstClick(onStop);
  prompt.oninput = () => chat.save({ text: prompt.value });
  prompt.onkeydown = (event) => {
    if (!isSendKey(event)) return;
    event.preventDefault();
    send();
  };
  byId("attach").onclick = () => byId("files").click();
  byId("files").onchange = ({ target }) => {
    attach(target.files);
    target.value = "";
  };
  document.onpaste = (event) => {
    // Office programs copy a picture of the selection along with its text.
    if (!event.clipboardData.types.includes("text/plain")) takeFiles(event, event.clipboardData.files);
  };
  document.ondragover = (event) => event.preventDefault();
  document.ondrop = (event) => takeFiles(event, event.dataTransfer.files);
}
