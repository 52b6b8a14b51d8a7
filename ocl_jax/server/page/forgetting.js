// Forgetting photos and classes. The server erases at once, so it is told only when the time to
// undo has passed. Until then they are only hidden.

import { MOST_IDS, groupsOf, inTurn, post } from "./api.js";
import { removeCards } from "./cards.js";
import { photos } from "./dom.js";
import { Notice, ask, complain } from "./notices.js";
import { countOf, redraw, state } from "./state.js";
import { update } from "./sync.js";

const UNDO_SECONDS = 10;
let waiting = 0;

// Calls `erase` unless the user undoes it in time, and in either case `unhide` afterwards.
function afterTimeToUndo(what, erase, unhide) {
  const notice = new Notice(`Forgetting ${what} in ${UNDO_SECONDS} seconds.`, { lasting: true });
  const finish = () => {
    waiting -= 1;
    unhide();
    redraw();
  };
  const timer = setTimeout(async () => {
    notice.close();
    await inTurn(erase).catch((error) => complain(`Could not forget ${what}. ${error.message}`));
    await update();
    finish();
  }, 1000 * UNDO_SECONDS);
  notice.offer("Undo", () => {
    clearTimeout(timer);
    finish();
  });
  waiting += 1;
  redraw();
}

export async function forgetPhotos(chosen) {
  const earlier = chosen.filter((photo) => photo.file && photo.id !== null && !photo.isTaughtHere);
  if (earlier.length) {
    const question = `The classifier already knew ${photos(earlier.length)} of these.`;
    const answer = await ask(question, ["Only take off this page", "Erase from the classifier"]);
    if (answer === null) return;
    if (answer === 0) {
      removeCards(earlier);
      chosen = chosen.filter((photo) => !earlier.includes(photo));
    }
  }
  if (!chosen.length) return;
  const known = new Set(chosen.filter(({ id }) => id !== null));
  for (const photo of chosen) {
    photo.claim = null;
    state.leavingPhotos.add(photo);
  }
  // This waits its turn, since a card whose upload is under way has no id yet.
  const seen = inTurn(() =>
    chosen
      .filter((photo) => photo.id !== null && (known.has(photo) || photo.isTaughtHere))
      .map(({ id, label }) => ({ id, label })),
  );

  async function erase() {
    const samples = await seen;
    for (const group of groupsOf(MOST_IDS, samples)) {
      const [ids, expected] = [group.map(({ id }) => id), group.map(({ label }) => label)];
      await post("forget", { ids, expected });
    }
    const erased = new Set(samples.map(({ id }) => id));
    takeOffPage((photo) => erased.has(photo.id) || (photo.file && chosen.includes(photo)));
  }

  afterTimeToUndo(photos(chosen.length), erase, () => {
    for (const photo of chosen) state.leavingPhotos.delete(photo);
  });
}

export function forgetClass(label) {
  const count = countOf(label);
  state.leavingClasses.add(label);

  async function erase() {
    await post("forget", { label, expected_count: count });
    takeOffPage((photo) => photo.label === label);
  }

  afterTimeToUndo(`${label} (${photos(count)})`, erase, () => state.leavingClasses.delete(label));
}

function takeOffPage(isGone) {
  removeCards(state.cards.filter(isGone));
  state.suspects &&= state.suspects.filter((photo) => !isGone(photo));
}

// Leaving now would forget nothing, so the browser asks first.
addEventListener("beforeunload", (event) => waiting && event.preventDefault());
