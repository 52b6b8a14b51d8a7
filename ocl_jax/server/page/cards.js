// Cards: the photos that are added here, and what the classifier makes of each.

import { upload } from "./api.js";
import { photosOnScreen } from "./grid.js";
import { onRedraw, redraw, state, staying } from "./state.js";

const PAUSE_MS = 2000; // after a failure that may pass
let isAsking = false;

// The new cards become the selection, together with any selected cards that are `kept`.
export function addCards(files, kept = []) {
  const added = [...files].map((file) => {
    return { file, name: file.name, url: URL.createObjectURL(file), id: null, label: null };
  });
  state.cards = [...added, ...state.cards];
  state.selection = new Set([...added, ...kept.filter((card) => state.selection.has(card))]);
  redraw();
  return added;
}

export function removeCards(cards) {
  for (const card of cards) URL.revokeObjectURL(card.url);
  state.cards = state.cards.filter((card) => !cards.includes(card));
  redraw();
}

// Every card gets one answer. After a change, those are asked about again that the user sees or is
// about to act on, or that name a class that has gone.
function nextToAsk() {
  const isDue = (card) => !card.error && !card.claim && card.askedAt !== state.status.checkpoint;
  const matters = (card) => {
    const label = card.label ?? card.prediction?.label ?? null;
    const isGone = label !== null && !state.counts.has(String(label));
    return !card.prediction || state.selection.has(card) || isGone;
  };
  const onScreen = photosOnScreen().filter((photo) => photo.file);
  return [...onScreen, ...staying(state.cards).filter(matters)].find(isDue);
}

async function askAbout(card) {
  const checkpoint = (card.askedAt = state.status.checkpoint);
  try {
    const prediction = await upload("predict", card.file);
    // If the card has been labelled meanwhile, this answer is from before that.
    if (card.claim || card.askedAt !== checkpoint) return void (card.askedAt = null);
    const { id = null, label = null } = prediction.taught ?? {};
    card.isTaughtHere &&= id === card.id;
    Object.assign(card, { prediction, id, label: id === null ? null : String(label) });
  } catch (error) {
    card.askedAt = null;
    if ([400, 413].includes(error.status)) card.error = error.message;
    else await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
  }
}

// One at a time, so that a large drop stays within the server's queue.
async function askAboutNext() {
  const card = !isAsking && state.status && state.isOnline && !state.needsToken && nextToAsk();
  if (!card) return;
  isAsking = true;
  await askAbout(card);
  isAsking = false;
  redraw();
}

onRedraw(askAboutNext);
addEventListener("scroll", askAboutNext);
