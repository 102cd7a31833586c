// The page's entry point: which chat is open, and what each of the user's actions does to it.

import { startChatList } from "./chat-list.js";
import { drawComposer, focusComposer, startComposer } from "./composer.js";
import { askForKey, checkServer } from "./connection.js";
import { Conversation, isBlank, reportStoreFailure } from "./conversation.js";
import { button, byId, notify } from "./dom.js";
import { exchange, isTooLong } from "./exchange.js";
import { readSettings, startSettings } from "./settings.js";
import { watchOtherTabs } from "./store.js";
import { Transcript } from "./transcript.js";

let chat = null;
let isLoading = false;
let running = null; // { id, controller }, while a turn of the open chat is being answered

const transcript = new Transcript(() => ({ chat, runningId: running?.id }), {
  onRegenerate: (id) => ask(() => id),
  onEdit: (id, question) => ask(() => {
    chat.save({ [`question:${id}`]: question, [`reply:${id}`]: null });
    return id;
  }),
  onIncludeAll: () => chat.save({ start: null }),
});

function draw() {
  drawComposer(chat, { isLoading, isRunning: Boolean(running) });
  transcript.draw();
}

function offerToShorten(message, again) {
  notify(message, { offer: button("Continue without the oldest messages", () => again({ shorten: true })) });
}

// `again` is null if leaving out earlier turns cannot help.
function explain(error, again) {
  if (error.status === 401) return askForKey();
  if (isTooLong(error) && again) return offerToShorten("This chat is now longer than the model can read.", again);
  if (isTooLong(error)) return notify("This message is longer than the model can read. Shorten it and send it again.");
  if (error.isAboutPicture && again) return offerToShorten(error.message, again);
  notify(error.message);
  if (!error.status || error.status >= 500) checkServer();
}

async function answer(id, { settings, shorten, isNew }) {
  const owner = chat;
  const controller = new AbortController();
  running = { id, controller };
  const error = await exchange(owner, id, { settings, shorten, signal: controller.signal }).catch((thrown) => thrown);
  // A question that got nothing goes back to be sent again, unless the next one is already being written there.
  const { reply } = owner.turn(id);
  const returns = isNew && !reply && isBlank(owner.draft);
  if (returns) owner.returnToDraft(id);
  if (owner !== chat) return;
  running = null;
  draw();
  const canShorten = chat.turnsBefore(id).length > 0;
  const again = returns ? send : (options) => ask(() => id, options);
  if (error) explain(error, canShorten && !shorten ? again : null);
  else if (reply?.ending === "full" && canShorten) offerToShorten("The model ran out of room for this reply.", again);
  if (!byId("notice").hidden) transcript.draw({ toEnd: true });
}

// `prepare` readies a turn and gives its id. If nothing can be sent now, it is not called and the result is false.
function ask(prepare, options) {
  const settings = running ? null : readSettings();
  if (!settings) return false;
  notify("");
  focusComposer();
  answer(prepare(), { settings, ...options });
  transcript.draw({ toEnd: true });
  return true;
}

function send(options) {
  if (!isBlank(chat.draft)) ask(() => chat.submitDraft(), { isNew: true, ...options });
}

// With no id, a new chat. The address names the chat, so reloading and going back reopen it.
async function open(id) {
  running?.controller.abort();
  running = null;
  const opened = (chat = new Conversation(id));
  chat.onchange = draw;
  isLoading = Boolean(id);
  history.replaceState(null, "", `#${chat.id}`);
  notify("");
  draw();
  focusComposer();
  if (id) await chat.load().catch(reportStoreFailure);
  if (opened !== chat) return;
  isLoading = false;
  draw();
  transcript.draw({ toEnd: true });
}

function forget(id) {
  if (id !== chat.id) return;
  chat.isDeleted = true;
  open();
}

const openFromAddress = () => open(location.hash.slice(1) || undefined);

startSettings({ onKey: () => checkServer(400) });
startComposer({ onSend: send, onStop: () => running?.controller.abort() });
startChatList({ onDelete: forget });
watchOtherTabs(({ id, changes, isDeleted }) => {
  if (isDeleted) forget(id);
  else if (id === chat.id) chat.show(changes);
});
byId("new-chat").onclick = () => {
  history.pushState(null, "");
  open();
};
addEventListener("hashchange", openFromAddress);
openFromAddress();
checkServer();
