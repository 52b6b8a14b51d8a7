// Following the server: whatever anyone saves is fetched, and so is the class that is opened.

import { MOST_IDS, changesMade, get } from "./api.js";
import { redraw, state } from "./state.js";

const POLL_MS = 2000;
const POLL_PATIENCE_MS = 20_000;
const RESTING = 10; // times as long as a review took
const samples = new Map(); // by id, so that a photo stays one object, selected or not
let pages = 1; // of the open class
let fetched = {}; // the view, the save and the pages that the state is of
let reviewed = null; // the save that the suspects are of
let isReviewing = false;
let restUntil = 0;
let updates = Promise.resolve();

function photoOf({ id, label, path, suggestion }) {
  if (!samples.has(id)) samples.set(id, { id, name: path.replace(/^upload:/, "") });
  if (suggestion !== undefined) samples.get(id).suggestion = String(suggestion);
  return Object.assign(samples.get(id), { label: String(label) });
}

async function samplesOf(label, pages) {
  const found = [];
  for (let page = 0; page < pages && found.length === page * MOST_IDS; page++) {
    const query = { label, limit: MOST_IDS, ...(page && { before: found.at(-1).id }) };
    found.push(...(await get(`samples?${new URLSearchParams(query)}`)));
  }
  return found;
}

export const allPhotosOf = async (label) => (await samplesOf(label, Infinity)).map(photoOf);

// In a large memory this takes long, so nothing waits for it, and the server gets a rest after it.
async function review() {
  const { checkpoint } = state.status;
  const isResting = performance.now() < restUntil && state.view.name !== "suspects";
  if (isReviewing || isResting || reviewed === checkpoint) return;
  const [began, changes] = [performance.now(), changesMade];
  isReviewing = true;
  try {
    const [suspects, strengths] = await Promise.all([get("suspects"), get("strengths")]);
    if (changes !== changesMade) return; // it would bring back what has just been corrected
    state.suspects = suspects.map(photoOf);
    state.strengths = new Map(strengths.map((each) => [String(each.label), each]));
    reviewed = checkpoint;
    redraw();
  } catch {
    // The next poll tries again.
  } finally {
    isReviewing = false;
    restUntil = performance.now() + RESTING * (performance.now() - began);
  }
}

async function catchUp() {
  const status = await get("status", { patience: POLL_PATIENCE_MS });
  const wanted = { view: state.view, checkpoint: status.checkpoint, pages };
  if (Object.keys(wanted).some((key) => wanted[key] !== fetched[key])) {
    const changes = changesMade;
    const counts = new Map(Object.entries(await get("classes")));
    const found = counts.has(wanted.view.label) ? await samplesOf(wanted.view.label, pages) : [];
    // A list from before one of this page's changes would give a photo its old label back.
    if (state.view === wanted.view && changes === changesMade) {
      state.classPhotos = found.map(photoOf);
      fetched = wanted;
    }
    state.counts = counts;
  }
  Object.assign(state, { status, isOnline: true, needsToken: false, heardAt: new Date() });
  review();
}

export function update() {
  updates = updates
    .then(catchUp)
    .catch((error) => {
      // A class that has just gone gives 400, and the next poll finds that out.
      if (error.status !== 400) state.isOnline = error.status === 401;
      state.needsToken = error.status === 401;
      fetched = {};
    })
    .then(redraw);
  return updates;
}

export function open(view) {
  Object.assign(state, { view, classPhotos: null, selection: new Set() });
  pages = 1;
  redraw();
  update();
}

export function fetchOlderPhotos() {
  pages += 1;
  update();
}

export async function poll() {
  if (!document.hidden && !state.needsToken) await update();
  setTimeout(poll, POLL_MS);
}
