// A chat's turns on the page, drawn at most once a frame however fast tokens come.

import { byId } from "./dom.js";
import { TurnView } from "./turn-view.js";

const log = byId("log");

export class Transcript {
  #views = new Map();
  #frame = null;
  #follows = false;

  // `read` gives the chat to show, and the id of the turn that is being answered.
  constructor(read, actions) {
    Object.assign(this, { read, actions });
    document.addEventListener("selectionchange", () => this.draw()); // a selection may have held a change back
    // A picture has no height until it loads.
    log.addEventListener("load", ({ target }) => target.closest(".user") && this.draw({ toEnd: true }), true);
  }

  draw({ toEnd = false } = {}) {
    this.#follows ||= toEnd;
    this.#frame ??= requestAnimationFrame(() => this.#drawNow());
  }

  #drawNow() {
    const { chat, runningId } = this.read();
    const { turns } = chat;
    const height = log.scrollHeight;
    const isSelecting = !getSelection().isCollapsed && log.contains(getSelection().anchorNode);
    const wasAtEnd = height - log.scrollTop - log.clientHeight < 60;
    const views = new Map(turns.map(({ id }) => [id, this.#views.get(id) ?? new TurnView(id, this.actions)]));
    for (const [id, view] of this.#views) if (!views.has(id)) view.node.remove();
    this.#views = views;
    turns.forEach((turn, at) => {
      const view = views.get(turn.id);
      if (log.children[at] !== view.node) log.insertBefore(view.node, log.children[at] ?? null);
      view.draw(turn, {
        isRunning: turn.id === runningId,
        canChange: !runningId && at === turns.length - 1,
        isStart: at > 0 && turn.id >= chat.start && turns[at - 1].id < chat.start,
      });
    });
    if (this.#follows || (wasAtEnd && !isSelecting && log.scrollHeight > height)) log.scrollTop = log.scrollHeight;
    this.#follows = false;
    this.#frame = null;
  }
}
