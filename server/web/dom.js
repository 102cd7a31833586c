// Small pieces that every part of the page uses.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function button(text, onclick, properties) {
  return element("button", { type: "button", onclick, ...properties }, text);
}

// The line above the message box. An empty message clears it, and `offer` is a button that leads on.
export function notify(message, { offer, isGood = false } = {}) {
  const notice = byId("notice");
  notice.replaceChildren(message, offer ?? "");
  notice.hidden = !message;
  notice.classList.toggle("good", isGood);
}

export async function copy(text, pressed) {
  if (navigator.clipboard) {
    await navigator.clipboard.writeText(text);
  } else {
    // A page that another machine serves over plain HTTP has no navigator.clipboard.
    const holder = element("textarea", { value: text, readOnly: true, className: "offscreen" });
    document.body.append(holder);
    holder.select();
    document.execCommand("copy");
    holder.remove();
    pressed.focus();
  }
  pressed.textContent = "Copied";
  setTimeout(() => (pressed.textContent = "Copy"), 1500);
}
