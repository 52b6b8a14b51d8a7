// What the page says of a photo: a headline, a detail, and the kind of answer, for its colour.

import { percent } from "./dom.js";
import { state } from "./state.js";

export function ofPrediction({ label, confidence, is_new }) {
  if (label === null) return { headline: "What is this?", detail: "Give it a label", kind: "new" };
  if (is_new) return { headline: "Something new", detail: `Closest: ${label}`, kind: "new" };
  const headline = confidence < 0.7 ? `Maybe ${label}` : String(label);
  // Only a photo that has been taught is certain.
  return { headline, detail: `${percent(Math.min(confidence, 0.99))} sure`, kind: "guess" };
}

function ofCard({ id, label, error, prediction, isTaughtHere }) {
  if (id !== null) {
    return { headline: label, detail: isTaughtHere ? "Taught" : "Already taught", kind: "taught" };
  }
  if (error) return { headline: "Cannot be used", detail: error, kind: "failed" };
  if (prediction) return ofPrediction(prediction);
  return { headline: state.isOnline ? "Looking…" : "Waiting for the server", detail: "", kind: "" };
}

export function captionOf(photo) {
  const { label, name, id, suggestion } = photo;
  if (photo.file) return ofCard(photo);
  if (state.view.name === "suspects") {
    return { headline: label, detail: `Looks like ${suggestion}`, kind: "suspect" };
  }
  return { headline: "", detail: name.split("/").at(-1) || `Photo ${id}`, kind: "" };
}
