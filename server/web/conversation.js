// One chat, as the entries that the store keeps of it:
//   text, pictures   the draft; a picture is { name, url }
//   question:TURN    { text, pictures }
//   reply:TURN       { content, reasoning, tokens, wait, seconds, ending }, from its first token on
//   start            the first turn that the model is shown, once the chat has outgrown its context

import { notify } from "./dom.js";
import { readEntries, writeEntries } from "./store.js";

const NO_PICTURES = Object.freeze([]);

// Ids sort by time, and two tabs do not make the same one.
const newId = (time = Date.now()) => `${time}-${Math.random().toString(36).slice(2, 8)}`;

export const isBlank = ({ text, pictures }) => !text.trim() && pictures.length === 0;

export function reportStoreFailure(error) {
  notify(`This browser is not keeping your chats (${error.message || error.name}).`);
}

export function questionMessage({ text, pictures }) {
  const images = pictures.map(({ url }) => ({ type: "image_url", image_url: { url } }));
  return { role: "user", content: images.length > 0 ? [...images, { type: "text", text }] : text };
}

export class Conversation {
  #entries = {};
  #hasFailedToSave = false;
  isDeleted = false;
  onchange = () => {};

  constructor(id = newId()) {
    this.id = id;
  }

  async load() {
    this.show(await readEntries(this.id));
  }

  // Takes changes without storing them.
  show(changes) {
    Object.assign(this.#entries, changes);
    this.onchange();
  }

  save(changes) {
    this.show(changes);
    if (this.isDeleted) return;
    writeEntries(this.id, this.title, changes).catch((error) => {
      if (!this.#hasFailedToSave) reportStoreFailure(error); // once, or it would hide every other notice
      this.#hasFailedToSave = true;
    });
  }

  get draft() {
    return { text: this.#entries.text ?? "", pictures: this.#entries.pictures ?? NO_PICTURES };
  }

  get start() {
    return this.#entries.start ?? "";
  }

  get turns() {
    const names = Object.keys(this.#entries).filter((name) => name.startsWith("question:") && this.#entries[name]);
    return names.sort().map((name) => this.turn(name.slice("question:".length)));
  }

  get title() {
    const [first] = this.turns;
    const { text, pictures } = first?.question ?? this.draft;
    const words = [...(text.trim() || pictures[0]?.name || "").slice(0, 160)].slice(0, 80).join("");
    return words && !first ? `Draft: ${words}` : words;
  }

  turn(id) {
    return { id, question: this.#entries[`question:${id}`], reply: this.#entries[`reply:${id}`] };
  }

  // The turns that the model is shown before this one. Chat templates want a reply to every question.
  turnsBefore(id) {
    return this.turns.filter((turn) => turn.reply && turn.id >= this.start && turn.id < id);
  }

  // Makes the draft a new turn, which is the last even if the clock was set back.
  submitDraft() {
    const id = newId(Math.max(Date.now(), parseInt(this.turns.at(-1)?.id ?? 0) + 1));
    this.save({ [`question:${id}`]: this.draft, text: null, pictures: null });
    return id;
  }

  returnToDraft(id) {
    this.save({ [`question:${id}`]: null, ...this.turn(id).question });
  }
}
