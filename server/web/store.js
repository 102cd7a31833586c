// Chats in IndexedDB. A chat is a summary and named entries. A write touches only the entries that changed, so tabs do
// not overwrite each other's, and typing does not write the pictures again.

// Step n takes the database from version n to n + 1. A new format is a new step, and old ones never change.
const UPGRADES = [
  (database) => {
    database.createObjectStore("summaries", { keyPath: "id" });
    database.createObjectStore("entries", { keyPath: ["chat", "name"] });
  },
];

const otherTabs = new BroadcastChannel("windlass");
const entriesOf = (id) => IDBKeyRange.bound([id], [id, []]); // an array sorts after every name

const opened = new Promise((resolve, reject) => {
  const request = indexedDB.open("windlass", UPGRADES.length);
  request.onupgradeneeded = ({ oldVersion }) => {
    for (const upgrade of UPGRADES.slice(oldVersion)) upgrade(request.result, request.transaction);
  };
  request.onerror = () => reject(request.error);
  request.onsuccess = () => {
    request.result.onversionchange = () => request.result.close(); // or a newer page would wait for this one
    resolve(request.result);
  };
});

// Resolves to the result of the request that `work` returns.
async function transact(mode, work) {
  const transaction = (await opened).transaction(["summaries", "entries"], mode);
  const request = work(transaction.objectStore("summaries"), transaction.objectStore("entries"));
  transaction.commit(); // now, as the page may be about to close
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(request?.result);
    transaction.onabort = () => reject(transaction.error);
  });
}

export async function listChats() {
  const all = await transact("readonly", (summaries) => summaries.getAll());
  return all.sort((left, right) => right.updated - left.updated);
}

export async function readEntries(id) {
  const all = await transact("readonly", (_, entries) => entries.getAll(entriesOf(id)));
  return Object.fromEntries(all.map(({ name, value }) => [name, value]));
}

// An entry with no value is removed, and a chat with no title is not listed.
export async function writeEntries(id, title, changes) {
  await transact("readwrite", (summaries, entries) => {
    if (title) summaries.put({ id, title, updated: Date.now() });
    else summaries.delete(id);
    for (const [name, value] of Object.entries(changes)) {
      if (value) entries.put({ chat: id, name, value });
      else entries.delete([id, name]);
    }
  });
  otherTabs.postMessage({ id, changes });
}

export async function deleteChat(id) {
  await transact("readwrite", (summaries, entries) => {
    summaries.delete(id);
    entries.delete(entriesOf(id));
  });
  otherTabs.postMessage({ id, isDeleted: true });
}

export function watchOtherTabs(listener) {
  otherTabs.addEventListener("message", ({ data }) => listener(data));
}
