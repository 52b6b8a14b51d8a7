// The bar under the grid, which acts on the selection in the same way in every view.

import { $, setText } from "./dom.js";
import { forgetPhotos } from "./forgetting.js";
import { focusGrid, selectAll } from "./grid.js";
import { confirmLabels, labelPhotos, meantLabel } from "./labelling.js";
import { undoLatest } from "./notices.js";
import { guessOf, onRedraw, selectedPhotos, shownPhotos, state } from "./state.js";

const field = $("#label input");
const usable = () => selectedPhotos().filter((photo) => !photo.error);
const guessed = () => usable().filter((photo) => guessOf(photo) !== null);

// The photos leave the selection, so a second click finds nothing to act on.
function taken(chosen) {
  for (const photo of chosen) state.selection.delete(photo);
  focusGrid();
  return chosen;
}

$("#label").onsubmit = async (event) => {
  event.preventDefault();
  const chosen = usable();
  const text = await meantLabel(field.value);
  if (text === null) return;
  field.value = "";
  labelPhotos(taken(chosen), () => text);
};
$("#accept").onclick = () => labelPhotos(taken(guessed()), guessOf);
$("#confirm").onclick = () => confirmLabels(taken(usable()));
$("#forget").onclick = () => forgetPhotos(taken(selectedPhotos()));
$("#select-all").onclick = () => selectAll(!selectedPhotos().length);

addEventListener("keydown", (event) => {
  if (state.status?.read_only || event.target.closest("input, dialog")) return;
  const isCommand = event.ctrlKey || event.metaKey;
  if (event.key === "z" && isCommand) undoLatest();
  else if (event.key === "l" && !isCommand) field.focus();
  else if (event.key === "Delete" || event.key === "Backspace") $("#forget").click();
  else return;
  event.preventDefault();
});

onRedraw(() => {
  const count = selectedPhotos().length;
  const guesses = guessed().map(guessOf);
  const [only, another] = new Set(guesses);
  $("#bar").hidden = !shownPhotos().length;
  setText($("#select-all"), count ? `Deselect ${count.toLocaleString()}` : "Select all");
  const isUnanimous = only !== undefined && another === undefined && guesses.length === count;
  const single = state.view.name === "suspects" ? `Move to ${only}` : `Yes, ${only}`;
  const several = guesses.length ? `Accept ${guesses.length.toLocaleString()}` : "Accept";
  setText($("#accept"), isUnanimous ? single : several);
  $("#accept").disabled = !guesses.length;
  $("#label button").disabled = $("#confirm").disabled = !usable().length;
  $("#forget").disabled = !count;
});
