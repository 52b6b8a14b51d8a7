// The list of classes, with what each needs next; and renaming or merging one.

import { inTurn, post } from "./api.js";
import { $, fromTemplate, percent, photos, setChildren, setText } from "./dom.js";
import { meantLabel } from "./labelling.js";
import { Notice, ask, complain } from "./notices.js";
import { countOf, onRedraw, state } from "./state.js";
import { update } from "./sync.js";

const WEAK_BELOW = 0.8;
let items = new Map(); // by label

export const linkTo = (label) => `#${new URLSearchParams({ class: label })}`;

// Returns a short and a long form of what the class lacks; nothing if it is sound.
export function weaknessOf(label) {
  const { recall = 1, taken_for } = state.strengths.get(label) ?? {};
  if (recall === null) {
    return ["Needs another view", "It has only one view. Add photos from other sides and places."];
  }
  if (recall >= WEAK_BELOW) return [];
  return [
    `Mistaken for ${taken_for}`,
    `Left out in turn, only ${percent(recall)} of its photos are recognised, and the others ` +
      `most often look like ${taken_for}. Add photos of both that show how they differ.`,
  ];
}

function drawItem(label) {
  const item = items.get(label) ?? fromTemplate("class");
  const ariaCurrent = state.view.label === label ? "page" : null;
  Object.assign($("a", item), { href: linkTo(label), ariaCurrent });
  setText($(".label", item), label);
  setText($(".count", item), countOf(label).toLocaleString());
  setText($("small", item), weaknessOf(label)[0] ?? "");
  return [label, item];
}

let drawn = [];

onRedraw(() => {
  const inputs = [state.counts, state.strengths, state.view, state.leaving.size];
  if (inputs.every((each, place) => each === drawn[place])) return; // there may be thousands
  drawn = inputs;
  const labels = [...state.counts.keys()].filter((label) => countOf(label) > 0);
  items = new Map(labels.sort(new Intl.Collator([], { numeric: true }).compare).map(drawItem));
  setChildren($("#classes"), [...items.values()]);
  $("#labels").replaceChildren(...labels.map((label) => new Option(label, label)));
});

function followRenaming(old, name) {
  for (const card of state.cards) if (card.label === old) card.label = name;
  for (const [photo, label] of state.leaving) if (label === old) state.leaving.set(photo, name);
}

async function rename(old, name, expected_counts) {
  try {
    await inTurn(() => post("rename", { old, new: name, expected_counts }));
    followRenaming(old, name);
    return true;
  } catch (error) {
    complain(error.message);
    return false;
  } finally {
    await update();
    if (state.view.label === old && !state.counts.has(old)) location.replace(linkTo(name));
  }
}

export async function renameOrMerge(old) {
  const text = await ask(`A new name for “${old}”, or a class to merge it into`, ["Rename"], old);
  const name = await meantLabel(text ?? "", old);
  if (name === null || name === old) return;
  const [own, other] = [old, name].map((label) => state.counts.get(label) ?? 0);
  const question = `Merge “${old}” (${photos(own)}) into “${name}” (${photos(other)})? That cannot be undone.`;
  if (other && (await ask(question, ["Merge"])) === null) return;
  if (!(await rename(old, name, [own, other]))) return;
  if (other) new Notice(`Merged ${old} into ${name}, which has ${photos(own + other)}.`);
  else
    new Notice(`Renamed ${old} to ${name}.`).offer("Undo", () =>
      rename(name, old, [state.counts.get(name) ?? 0, 0]),
    );
}
