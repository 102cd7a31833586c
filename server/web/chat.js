import { fetchModel, streamChat } from "./client.js";

const byId = (id) => document.getElementById(id);
const [log, prompt, settings] = ["log", "prompt", "settings"].map(byId);
const apiKey = () => settings.elements.key.value.trim();

// HTML in a reply is escaped. Images are off, since loading one would send what the model wrote to another site.
const markdown = markdownit({
  html: false,
  highlight: (code, language) => (hljs.getLanguage(language) ? hljs.highlight(code, { language }).value : ""),
}).disable("image");
markdown.renderer.rules.link_open = (tokens, index, options, _, renderer) => {
  tokens[index].attrSet("target", "_blank");
  tokens[index].attrSet("rel", "noreferrer");
  return renderer.renderToken(tokens, index, options);
};

let history = [];
let running = null;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function notify(message) {
  Object.assign(byId("notice"), { textContent: message, hidden: !message });
}

function showSettings(shown) {
  settings.hidden = !shown;
  byId("show-settings").ariaExpanded = shown;
}

function report(error) {
  notify(error.status === 401 ? "This server needs its API key. Enter it under Settings." : error.message);
  if (error.status === 401) showSettings(true);
}

async function loadModel() {
  try {
    const model = await fetchModel(apiKey());
    byId("model").textContent = model.id;
    byId("attach").hidden = !model.vision;
    notify("");
  } catch (error) {
    report(error);
    if (error.status === 503) setTimeout(loadModel, 1000);
  }
}

function addAttachment(src) {
  const button = element("button", { type: "button", title: "Remove" }, element("img", { src, alt: "Attached image" }));
  button.onclick = () => button.remove();
  byId("attachments").append(button);
}

function attach(files) {
  for (const file of files) {
    if (byId("attach").hidden) return notify("This model does not take images.");
    if (!file.type.startsWith("image/")) return notify(`${file.name} is not an image.`);
    const reader = new FileReader();
    reader.onload = () => addAttachment(reader.result);
    reader.readAsDataURL(file);
  }
}

function requestFields(question) {
  const { system, key: _, ...numbers } = Object.fromEntries(new FormData(settings));
  const given = Object.entries(numbers).filter(([, value]) => value !== "");
  const opening = system.trim() ? [{ role: "system", content: system }] : [];
  const messages = [...opening, ...history, question];
  return { messages, ...Object.fromEntries(given.map(([name, value]) => [name, Number(value)])) };
}

// One reply, drawn at most once a frame however fast its tokens come.
class Reply {
  view = byId("reply").content.firstElementChild.cloneNode(true);
  content = "";
  reasoning = "";
  tokens = 0;
  ending = "";
  started = performance.now();

  add({ choices: [choice], usage }) {
    if (!choice) return;
    this.content += choice.delta.content ?? "";
    this.reasoning += choice.delta.reasoning ?? "";
    if (choice.finish_reason === "length") this.ending = "reached the token limit";
    this.tokens = usage.completion_tokens;
    this.latest = performance.now();
    this.first ??= this.latest;
    this.frame ??= requestAnimationFrame(() => this.draw());
  }

  summary() {
    const seconds = (this.latest - this.first) / 1000;
    return [
      `${this.tokens} tokens`,
      seconds > 0 && `${((this.tokens - 1) / seconds).toFixed(1)} tokens/s`,
      this.first && `first after ${((this.first - this.started) / 1000).toFixed(2)} s`,
      this.ending,
    ].filter(Boolean).join(" · ");
  }

  draw() {
    this.frame = null;
    const following = log.scrollHeight - log.scrollTop - log.clientHeight < 60;
    this.view.querySelector("details").hidden = !this.reasoning;
    this.view.querySelector(".reasoning").textContent = this.reasoning;
    this.view.querySelector(".content").innerHTML = markdown.render(this.content);
    this.view.querySelector("footer").textContent = this.summary();
    if (following) log.scrollTop = log.scrollHeight;
  }
}

function setRunning(controller) {
  running = controller;
  byId("send").hidden = Boolean(running);
  byId("stop").hidden = !running;
}

async function receive(question, reply) {
  setRunning(new AbortController());
  try {
    for await (const chunk of streamChat(requestFields(question), apiKey(), running.signal)) reply.add(chunk);
  } catch (error) {
    reply.ending = "stopped";
    if (error.name !== "AbortError") report(error);
  }
  setRunning(null);
  reply.draw();
}

async function send() {
  const text = prompt.value;
  const images = [...byId("attachments").querySelectorAll("img")].map((image) => image.src);
  if (running || (!text.trim() && images.length === 0)) return;
  const parts = [...images.map((url) => ({ type: "image_url", image_url: { url } })), { type: "text", text }];
  const question = { role: "user", content: images.length > 0 ? parts : text };
  const pictures = images.map((src) => element("img", { src, alt: "Attached image" }));
  const asked = element("article", { className: "user" }, ...pictures, text);
  const reply = new Reply();
  notify("");
  prompt.value = "";
  byId("attachments").replaceChildren();
  log.append(asked, reply.view);
  log.scrollTop = log.scrollHeight;

  await receive(question, reply);
  if (!asked.isConnected) return; // a new chat has begun
  if (reply.tokens > 0) {
    history.push(question, { role: "assistant", content: reply.content });
    return;
  }
  // Nothing was answered, so the question goes back to be sent again.
  asked.remove();
  reply.view.remove();
  prompt.value = text + prompt.value;
  images.forEach(addAttachment);
}

function restoreSettings() {
  for (const field of settings.elements) {
    const storage = field.name === "key" ? sessionStorage : localStorage;
    field.value = storage.getItem(`windlass.${field.name}`) ?? "";
    field.oninput = () => storage.setItem(`windlass.${field.name}`, field.value);
  }
}

function takeFiles(event, files) {
  if (files.length === 0) return;
  event.preventDefault();
  attach(files);
}

byId("composer").onsubmit = (event) => {
  event.preventDefault();
  send();
};
prompt.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  send();
};
byId("new-chat").onclick = () => {
  running?.abort();
  history = [];
  log.replaceChildren();
  prompt.focus();
};
byId("files").onchange = ({ target }) => {
  attach(target.files);
  target.value = "";
};
byId("stop").onclick = () => running?.abort();
byId("attach").onclick = () => byId("files").click();
byId("show-settings").onclick = () => showSettings(settings.hidden);
settings.elements.key.onchange = loadModel;
document.onpaste = (event) => {
  // Office programs copy a picture of the selection along with its text.
  if (!event.clipboardData.types.includes("text/plain")) takeFiles(event, event.clipboardData.files);
};
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => takeFiles(event, event.dataTransfer.files);

restoreSettings();
loadModel();
