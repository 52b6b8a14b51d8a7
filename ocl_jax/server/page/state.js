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
  // Photos that are forgotten but can still be brought back, each with the label that the user saw
  // on it; null if it only leaves the page.
  leaving: new Map(),
};

// A card hides only if it is leaving itself, so that a file can be added again at once.
export function staying(list) {
  const ids = new Set([...state.leaving].map(([{ id }, label]) => label !== null && id));
  return (list ?? []).filter((photo) =>
    photo.file ? !state.leaving.has(photo) : !ids.has(photo.id),
  );
}

export function shownPhotos() {
  const lists = { new: state.cards, suspects: state.suspects, class: state.classPhotos };
  return staying(lists[state.view.name]);
}

export const selectedPhotos = () => shownPhotos().filter((photo) => state.selection.has(photo));

export function countOf(label) {
  const leaving = [...state.leaving].filter((entry) => entry[1] === label);
  return (state.counts.get(label) ?? 0) - new Set(leaving.map(([{ id }]) => id)).size;
}

// The label that the classifier proposes for a photo; null if it proposes none.
export function guessOf(photo) {
  const { label = null, is_new } = photo.prediction ?? {};
  const ofCard = photo.id !== null || label === null || is_new ? null : String(label);
  const guess = state.view.name === "suspects" ? photo.suggestion : ofCard;
  return state.counts.has(guess) ? guess : null; // its class may have gone since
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
