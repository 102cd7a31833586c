// One question and its reply, on the page.

import { isSendKey } from "./composer.js";
import { isBlank } from "./conversation.js";
import { byId, copy } from "./dom.js";
import { renderMarkdown } from "./markdown.js";
import { patchChildren } from "./patch.js";
import { pictureView, thumbnail } from "./pictures.js";

const ENDINGS = {
  unfinished: "unfinished",
  stopped: "stopped",
  cut: "The reply was cut off.",
  limit: "reached the token limit",
  full: "filled the model's context",
};

function summary(reply, isRunning) {
  if (!reply?.tokens) return isRunning ? "Reading the prompt…" : "Not answered, so later replies will not see it.";
  return [
    `${reply.tokens} ${reply.tokens === 1 ? "token" : "tokens"}`,
    reply.seconds > 0 && `${((reply.tokens - 1) / reply.seconds).toFixed(1)} tokens/s`,
    `first after ${reply.wait.toFixed(2)} s`,
    !isRunning && ENDINGS[reply.ending],
  ].filter(Boolean).join(" · ");
}

export class TurnView {
  node = byId("turn").content.firstElementChild.cloneNode(true);
  #question = null;
  #reply = null;
  #isReplyDrawn = false;

  #part = (name) => this.node.querySelector(`.${name}`);

  constructor(id, { onRegenerate, onEdit, onIncludeAll }) {
    this.#part("include").onclick = onIncludeAll;
    this.#part("regenerate").onclick = () => onRegenerate(id);
    this.#part("edit").onclick = () => this.#edit((question) => onEdit(id, question));
    this.#part("copy").onclick = ({ target }) => copy(this.#reply.content, target);
    this.#part("content").onclick = ({ target }) => {
      if (target.matches(".code > button")) copy(target.nextSibling.textContent.replace(/\n$/, ""), target);
    };
  }

  // `submit` gives false if the question could not be sent, and the editor then stays open.
  #edit(submit) {
    const field = this.#part("editor textarea");
    const pictures = new Set(this.#question.pictures);
    const close = () => this.node.classList.remove("editing");
    const send = () => {
      const question = { text: field.value, pictures: [...pictures] };
      if (!isBlank(question) && submit(question)) close();
    };
    const removable = (picture) => thumbnail(picture, ({ target }) => {
      pictures.delete(picture);
      target.parentNode.remove();
      field.focus();
    });
    this.#part("thumbnails").replaceChildren(...[...pictures].map(removable));
    this.#part("save").onclick = send;
    this.#part("cancel").onclick = () => {
      close();
      this.#part("edit").focus();
    };
    field.onkeydown = (event) => {
      if (event.key === "Escape" && !event.isComposing) this.#part("cancel").click();
      if (!isSendKey(event)) return;
      event.preventDefault();
      send();
    };
    field.value = this.#question.text;
    this.node.classList.add("editing");
    field.focus();
  }

  draw({ question, reply }, { isRunning, canChange, isStart }) {
    if (question !== this.#question) {
      this.#part("user").replaceChildren(...question.pictures.map(pictureView), question.text);
    }
    if (reply !== this.#reply || !this.#isReplyDrawn) {
      this.#part("assistant details").hidden = !reply?.reasoning;
      this.#isReplyDrawn = [
        patchChildren(this.#part("reasoning"), [new Text(reply?.reasoning ?? "")]),
        patchChildren(this.#part("content"), renderMarkdown(reply?.content ?? "")),
      ].every(Boolean);
    }
    this.#question = question;
    this.#reply = reply;
    const hasFailed = !reply || ["cut", "unfinished"].includes(reply.ending);
    patchChildren(this.#part("summary"), [new Text(summary(reply, isRunning))]);
    patchChildren(this.#part("regenerate"), [new Text(hasFailed ? "Retry" : "Regenerate")]);
    this.node.classList.toggle("cut", reply?.ending === "cut");
    if (!canChange) this.node.classList.remove("editing");
    this.#part("boundary").hidden = !isStart;
    this.#part("copy").hidden = !reply?.content;
    this.#part("edit").hidden = this.#part("regenerate").hidden = !canChange;
  }
}
