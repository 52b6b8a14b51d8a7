// Giving photos labels, in any view, and undoing that.
//
// Each photo gets a claim: the label that it should have, and the one that the user saw on it. The
// server refuses if that is no longer so. A later action replaces or drops the claim, so a long job
// never overwrites a correction, nor teaches a photo that has been taken away.
//
// A claim is { photo, label, seen }, and once it is saved also { isSaved, before }. As a label, null
// means that the photo is not in the memory.

import { MOST_IDS, groupsOf, inTurn, post, upload } from "./api.js";
import { photos } from "./dom.js";
import { Notice, ask, complain } from "./notices.js";
import { countOf, redraw, state } from "./state.js";
import { update } from "./sync.js";

const UPLOADS_AT_ONCE = 4; // so that they share saves

const folded = (label) =>
  label
    .normalize("NFKC")
    .toLowerCase()
    .replace(/[\s_.-]+/g, " ")
    .trim();

// Returns the label that the user means by `text`, asking if another is spelt almost the same.
export async function meantLabel(text, except = null) {
  const label = text.trim().normalize();
  if (!label || state.counts.has(label)) return label || null;
  const twin = [...state.counts.keys()].find(
    (each) => each !== except && folded(each) === folded(label),
  );
  if (twin === undefined) return label;
  const question = `There is already a class “${twin}”, with ${photos(countOf(twin))}.`;
  return [twin, label][await ask(question, [`Use “${twin}”`, `Keep “${label}” apart`])] ?? null;
}

function settle(claim, before, id = claim.photo.id) {
  const { photo, label } = Object.assign(claim, { isSaved: true, before });
  Object.assign(photo, { label, id: label === null ? null : id, askedAt: null });
  photo.isTaughtHere &&= label !== null;
  if (photo.claim) photo.claim.seen = label;
  // It may have been forgotten while this was on its way.
  if (state.leaving.get(photo) || (state.leaving.has(photo) && photo.isTaughtHere)) {
    state.leaving.set(photo, label);
  }
}

async function teach(claim) {
  const fields = { label: claim.label, expected: "", keep_names: true };
  const { id, outcome } = await upload("learn", claim.photo.file, fields);
  claim.photo.isTaughtHere = outcome === "new";
  // If it was there already, undoing must not erase it.
  settle(claim, outcome === "new" ? null : claim.label, id);
}

async function changeStored(claims) {
  const [{ label }] = claims;
  const body = {
    ids: claims.map(({ photo }) => photo.id),
    expected: claims.map(({ seen }) => seen ?? ""),
  };
  await (label === null ? post("forget", body) : post("relabel", { ...body, label }));
  const moved = new Set(claims.filter(({ seen }) => seen !== label).map(({ photo }) => photo.id));
  state.suspects &&= state.suspects.filter(({ id }) => !moved.has(id));
  for (const claim of claims) settle(claim, claim.seen);
}

// Sends those of the `claims` that still stand, which have one label, and returns any errors.
async function send(claims) {
  const standing = claims.filter((claim) => claim.photo.claim === claim);
  const stored = standing.filter(({ photo }) => photo.id !== null);
  const untaught = standing.filter(({ photo, label }) => photo.id === null && label !== null);
  const results = await Promise.allSettled([
    ...untaught.map(teach),
    stored.length && changeStored(stored),
  ]);
  drop(standing);
  return results.map(({ reason }) => reason).filter(Boolean);
}

function drop(claims) {
  for (const claim of claims) if (claim.photo.claim === claim) claim.photo.claim = null;
  redraw();
}

// Makes the `claims` come true as far as it can, and returns those that changed something.
async function run(claims) {
  const notice = new Notice("", { lasting: true });
  const errors = [];
  let done = 0;
  for (const claim of claims) claim.photo.claim = claim;
  notice.offer("Stop", () => drop(claims));
  redraw();
  for (const alike of Map.groupBy(claims, ({ label }) => label).values()) {
    const size = alike.some(({ photo }) => photo.id === null) ? UPLOADS_AT_ONCE : MOST_IDS;
    for (const group of groupsOf(size, alike)) {
      notice.say(`Saving: ${done} of ${photos(claims.length)}`);
      notice.showProgress(done, claims.length);
      const failures = await inTurn(() => send(group));
      // What is wrong with one photo leaves the others to try. A failing server does not.
      if (failures.some(({ status }) => ![400, 412, 413].includes(status))) drop(claims);
      errors.push(...failures);
      done += group.length;
    }
  }
  await update();
  notice.close();
  if (errors.length) {
    const left = claims.filter((claim) => !claim.isSaved);
    for (const { photo } of left) state.selection.add(photo);
    complain(`${photos(left.length)} not saved. ${errors[0].message}`);
    redraw();
  }
  return claims.filter(({ isSaved, before, label }) => isSaved && before !== label);
}

export async function labelPhotos(chosen, labelOf) {
  // A file that was added again and is labelled is wanted after all.
  const ids = new Set(chosen.map(({ id }) => id));
  for (const photo of state.leaving.keys())
    if (photo.id !== null && ids.has(photo.id)) state.leaving.delete(photo);
  const changed = await run(
    chosen.map((photo) => ({ photo, label: labelOf(photo), seen: photo.label })),
  );
  if (!changed.length) return;
  const labels = new Set(changed.map((claim) => claim.label));
  const as = labels.size === 1 ? ` as ${changed[0].label}` : "";
  new Notice(`Labelled ${photos(changed.length)}${as}.`).offer("Undo", async () => {
    const untouched = changed.filter(
      ({ photo, label }) => photo.label === label && !photo.claim && !state.leaving.has(photo),
    );
    const undone = await run(
      untouched.map(({ photo, label, before }) => ({ photo, label: before, seen: label })),
    );
    const since = changed.length - untouched.length;
    new Notice(
      `Undone for ${photos(undone.length)}.${since ? ` ${photos(since)} had changed since.` : ""}`,
    );
  });
}

// Says that the labels of these suspects are right, or takes that back.
export async function confirmLabels(chosen, isRight = true) {
  const bodies = [...groupsOf(MOST_IDS, chosen)].map((group) => {
    return {
      ids: group.map(({ id }) => id),
      expected: group.map((each) => each.label),
      is_right: isRight,
    };
  });
  try {
    for (const body of bodies) await inTurn(() => post("confirm", body));
    if (isRight) {
      state.suspects = state.suspects.filter((photo) => !chosen.includes(photo));
      new Notice(`Marked ${photos(chosen.length)} as right.`).offer("Undo", () =>
        confirmLabels(chosen, false),
      );
    }
  } catch (error) {
    complain(error.message);
  }
  update();
}
