// A reply's Markdown, as nodes.

import { element } from "./dom.js";

// HTML in a reply is escaped. Images are off, since loading one would send what the model wrote to another site.
const markdown = markdownit({
  html: false,
  breaks: true,
  highlight: (code, language) => (hljs.getLanguage(language) ? hljs.highlight(code, { language }).value : ""),
}).disable("image");
const { rules } = markdown.renderer;

rules.link_open = (tokens, index, options, _, renderer) => {
  tokens[index].attrSet("target", "_blank");
  tokens[index].attrSet("rel", "noreferrer");
  return renderer.renderToken(tokens, index, options);
};

// The page's policy allows no style attribute, so a cell's "text-align:right" becomes the class "right".
rules.th_open = rules.td_open = (tokens, index, options, _, renderer) => {
  const style = tokens[index].attrGet("style");
  if (style) tokens[index].attrs = [["class", style.replace("text-align:", "")]];
  return renderer.renderToken(tokens, index, options);
};

const COPY_BUTTON = '<button class="quiet" type="button">Copy</button>';
for (const name of ["fence", "code_block"]) {
  const renderCode = rules[name];
  rules[name] = (...block) => `<div class="code">${COPY_BUTTON}${renderCode(...block)}</div>`;
}

export const renderMarkdown = (text) => element("div", { innerHTML: markdown.render(text) }).childNodes;
