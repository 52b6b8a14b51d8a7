// All that the page knows. Whoever changes it calls `redraw`, and each part then draws itself.

// A photo is a card (a file that was added here) or a stored sample:
//   id, label    its sample and that sample's label; both null while it is not taught
//   name         its file's name or path; "" if it has none
//   file, url    a card's file, and its address in the browser
//   prediction   a card's latest answer, or else `error`, why it can have none
//   askedAt      the save that the answer is of
//   isTaughtHere whether a card made its sample, and did not find it there
//   suggestion   the label that a suspect's neighbours have
//   claim        the change that is about to be made to it; see labelling.js

export const state = {
  view: { name: "new" }, // or "suspects", or "class" with a `label`
  status: null, // the server's, as of the last save that the page has caught up with
  heardAt: null, // when that was
  isOnline: true,
  needsToken: false,
  counts: new Map(), // by label
  strengths: new Map(), // by label
  cards: [],
  suspects: null, // until they are known
  classPhotos: null, // likewise
  selection: new Set(),
  // What is forgotten, but can still be brought back.
  leavingPhotos: new Set(),
  leavingClasses: new Set(),
};

export function staying(list) {
  const ids = new Set([...state.leavingPhotos].map((photo) => photo.id ?? photo));
  return (list ?? []).filter(
    (photo) => !ids.has(photo.id ?? photo) && !state.leavingClasses.has(photo.label),
  );
}

export function shownPhotos() {
  const lists = { new: state.cards, suspects: state.suspects, class: state.classPhotos };
  return staying(lists[state.view.name]);
}

export const selectedPhotos = () => shownPhotos().filter((photo) => state.selection.has(photo));

export function countOf(label) {
  const leaving = [...state.leavingPhotos].filter((photo) => photo.label === label);
  return state.leavingClasses.has(label) ? 0 : (state.counts.get(label) ?? 0) - leaving.length;
}

// The label that the classifier proposes for a photo; null if it proposes none.
export function guessOf(photo) {
  if (state.view.name === "suspects") return photo.suggestion;
  const { label = null, is_new } = photo.prediction ?? {};
  return photo.id !== null || label === null || is_new ? null : String(label);
}

const drawers = [];
let isDue = false;

export const onRedraw = (draw) => drawers.push(draw);

export function redraw() {
  if (isDue) return;
  isDue = true;
  queueMicrotask(() => {
    isDue = false;
    for (const draw of drawers) draw();
  });
}
