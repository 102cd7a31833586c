// The list of kept chats: reopen, export and delete.

import { Conversation, isBlank, questionMessage, reportStoreFailure } from "./conversation.js";
import { button, byId, element } from "./dom.js";
import { deleteChat, listChats, watchOtherTabs } from "./store.js";

const dialog = byId("chats");

// The messages are in the API's form, so the file can be sent as a request.
async function exportChat(id) {
  const chat = new Conversation(id);
  await chat.load();
  const messages = chat.turns.flatMap(({ question, reply }) => [
    questionMessage(question),
    ...(reply ? [{ role: "assistant", content: reply.content, reasoning: reply.reasoning || undefined }] : []),
  ]);
  const draft = isBlank(chat.draft) ? undefined : questionMessage(chat.draft);
  const file = new Blob([JSON.stringify({ messages, draft }, null, 2)], { type: "application/json" });
  const href = URL.createObjectURL(file);
  const name = chat.title.match(/[\p{L}\p{M}\p{N}]+/gu)?.join("-").slice(0, 50) ?? "chat";
  element("a", { href, download: `${name}.json` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export function startChatList({ onDelete }) {
  async function remove({ id, title }) {
    if (!confirm(`Delete “${title}” for good?`)) return;
    onDelete(id);
    await deleteChat(id).catch(reportStoreFailure);
    await refresh();
  }

  function row(summary) {
    const { id, title, updated } = summary;
    const link = element("a", { href: `#${id}`, dir: "auto", onclick: () => dialog.close() }, title);
    link.ariaCurrent = location.hash === link.hash;
    const time = element("time", {}, new Date(updated).toLocaleString([], { dateStyle: "medium", timeStyle: "short" }));
    const exporter = button("Export", () => exportChat(id).catch(reportStoreFailure), { className: "quiet" });
    return element("li", {}, link, time, exporter, button("Delete", () => remove(summary), { className: "quiet" }));
  }

  function refresh() {
    return listChats().then((all) => dialog.querySelector("ul").replaceChildren(...all.map(row)), reportStoreFailure);
  }

  byId("show-chats").onclick = () => refresh().then(() => dialog.showModal());
  byId("close-chats").onclick = () => dialog.close();
  watchOtherTabs(() => dialog.open && refresh());
}
