// Forgetting photos and classes. The server erases at once, so it is told only when the time to
// undo has passed. Until then they are only hidden.

import { MOST_IDS, groupsOf, inTurn, post } from "./api.js";
import { removeCards } from "./cards.js";
import { photos } from "./dom.js";
import { Notice, ask, complain } from "./notices.js";
import { redraw, state } from "./state.js";
import { allPhotosOf, update } from "./sync.js";

const UNDO_SECONDS = 10;

async function erase(chosen) {
  const taught = chosen.filter((photo) => typeof state.leaving.get(photo) === "string");
  for (const group of groupsOf(MOST_IDS, taught)) {
    const expected = group.map((photo) => state.leaving.get(photo));
    await post("forget", { ids: group.map(({ id }) => id), expected });
  }
  const erased = new Set(taught.map(({ id }) => id));
  state.suspects &&= state.suspects.filter(({ id }) => !erased.has(id));
  removeCards(chosen.filter((photo) => photo.file && state.leaving.has(photo)));
}

// `seen` has the label that the user saw on each photo, as in `state.leaving`.
function forgetLater(seen, what) {
  const chosen = [...seen.keys()];
  const notice = new Notice(`Forgetting ${what} in ${UNDO_SECONDS} seconds.`, { lasting: true });
  const unhide = () => {
    for (const photo of chosen) state.leaving.delete(photo);
    redraw();
  };
  const timer = setTimeout(async () => {
    notice.close();
    const failed = (error) => complain(`Could not forget ${what}. ${error.message}`);
    await inTurn(() => erase(chosen)).catch(failed);
    await update();
    unhide();
  }, 1000 * UNDO_SECONDS);
  notice.offer("Undo", () => {
    clearTimeout(timer);
    unhide();
  });
  for (const [photo, label] of seen) {
    photo.claim = null;
    state.leaving.set(photo, label);
  }
  redraw();
}

const asSeen = (list) => new Map(list.map((photo) => [photo, photo.label]));

export async function forgetPhotos(chosen) {
  const seen = asSeen(chosen); // now, since a card may turn out to be known while the user is asked
  const earlier = chosen.filter((photo) => photo.file && photo.id !== null && !photo.isTaughtHere);
  if (earlier.length) {
    const question = `The classifier already knew ${photos(earlier.length)} of these.`;
    const answer = await ask(question, ["Only take off this page", "Erase from the classifier"]);
    if (answer === null) return;
    if (answer === 0) {
      removeCards(earlier);
      for (const photo of earlier) seen.delete(photo);
    }
  }
  if (seen.size) forgetLater(seen, photos(seen.size));
}

// It forgets the photos that the class has now, and none that join it in the time to undo.
export async function forgetClass(label) {
  try {
    const all = (await allPhotosOf(label)).filter((photo) => !state.leaving.has(photo));
    forgetLater(asSeen(all), `${label} (${photos(all.length)})`);
  } catch (error) {
    complain(error.message);
  }
}

// Leaving now would forget nothing, so the browser asks first.
addEventListener("beforeunload", (event) => {
  if ([...state.leaving.values()].some((label) => label !== null)) event.preventDefault();
});
