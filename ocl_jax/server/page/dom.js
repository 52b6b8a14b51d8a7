// Small helpers. Users' text reaches the page only through textContent and properties.

export const $ = (selector, root = document) => root.querySelector(selector);
export const fromTemplate = (id) => $(`#${id}`).content.firstElementChild.cloneNode(true);
export const percent = (share) => `${Math.round(100 * share)}%`;
export const photos = (count) => `${count.toLocaleString()} photo${count === 1 ? "" : "s"}`;

// Leaves equal text alone, or a screen reader would say it again.
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

// Moves only the children that are out of place, so that no click or focus is lost.
export function setChildren(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  children.forEach((child, place) => {
    if (parent.children[place] !== child)
      parent.insertBefore(child, parent.children[place] ?? null);
  });
}
