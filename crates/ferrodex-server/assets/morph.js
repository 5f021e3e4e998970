// Makes the page on screen match a newer one, by changing only what differs. What did not change keeps its focus, its
// selection and its scroll position. A form that the user has edited is left alone.

/** The user or the script sets these after the page has loaded, so the server's values are only the first ones. */
const OWN_ATTRIBUTES = ["open", "hidden", "aria-expanded", "aria-busy"];

/**
 * Nodes with the same key are matched in their order.
 * @param {Node} node
 * @returns {string}
 */
function keyOf(node) {
  if (!(node instanceof Element)) return node.nodeName;
  const names = ["id", "data-key", "action", "aria-controls", node.matches("option") ? "value" : "name"];
  return [node.nodeName, ...names.map((name) => node.getAttribute(name))].join("\n");
}

/**
 * @param {Node} shown
 * @param {Node} fresh
 */
function morph(shown, fresh) {
  if (!(shown instanceof Element)) {
    if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
    return;
  }
  if (shown.hasAttribute("data-edited")) return;
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (OWN_ATTRIBUTES.includes(name) || shown.getAttribute(name) === value) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
  morphChildren(shown, fresh);
}

/**
 * Takes nodes out of `fresh`.
 * @param {Element} shown
 * @param {Element} fresh
 */
export function morphChildren(shown, fresh) {
  const unmatched = Map.groupBy(shown.childNodes, keyOf);
  const wanted = [...fresh.childNodes].map((node) => {
    const match = unmatched.get(keyOf(node))?.shift();
    if (match) morph(match, node);
    return match ?? node;
  });
  for (const node of [...unmatched.values()].flat()) node.remove();

  let next = shown.firstChild;
  for (const node of wanted) {
    // An element that is moved loses its focus, so the text between elements is moved instead.
    const isKeptElement = node instanceof Element && node.parentNode === shown;
    while (isKeptElement && next && !(next instanceof Element)) next = next.nextSibling;
    if (node === next) next = next.nextSibling;
    else shown.insertBefore(node, next);
  }
}
