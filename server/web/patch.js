// Updates nodes in place, so that a growing reply keeps the user's selection and each code block's scroll position.

function isSelected(node, fromOffset = 0) {
  const selection = getSelection();
  if (selection.isCollapsed) return false;
  const range = selection.getRangeAt(0);
  return range.intersectsNode(node) && !(range.endContainer === node && range.endOffset <= fromOffset);
}

function patchText(node, text) {
  const old = node.data;
  let common = 0;
  while (common < old.length && old[common] === text[common]) common += 1;
  if (common < old.length && isSelected(node, common)) return false;
  node.replaceData(common, old.length - common, text.slice(common));
  return true;
}

function patchNode(node, wanted) {
  if (node.isEqualNode(wanted)) return true;
  if (node instanceof Text && wanted instanceof Text) return patchText(node, wanted.data);
  if (node.cloneNode().isEqualNode(wanted.cloneNode())) return patchChildren(node, wanted.childNodes);
  if (isSelected(node)) return false;
  node.replaceWith(wanted);
  return true;
}

// Stops, and gives false, at a change that would replace selected text.
export function patchChildren(parent, wantedNodes) {
  const [present, wanted] = [[...parent.childNodes], [...wantedNodes]];
  const surplus = present.splice(wanted.length);
  if (surplus.some((node) => isSelected(node))) return false;
  if (!present.every((node, at) => patchNode(node, wanted[at]))) return false;
  for (const node of surplus) node.remove();
  parent.append(...wanted.slice(present.length));
  return true;
}
