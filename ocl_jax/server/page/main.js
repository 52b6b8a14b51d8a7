// The frame of the page: its views, figures and banners, signing in, and adding files.

import { MOST_IDS, setToken } from "./api.js";
import "./bar.js";
import "./camera.js";
import { addCards, removeCards } from "./cards.js";
import { renameOrMerge, weaknessOf } from "./classes.js";
import { $, percent, photos, setText } from "./dom.js";
import { forgetClass } from "./forgetting.js";
import { focusGrid } from "./grid.js";
import { countOf, onRedraw, shownPhotos, state, staying } from "./state.js";
import { fetchOlderPhotos, open, poll, update } from "./sync.js";

function describeView() {
  const { name, label } = state.view;
  if (name === "class") {
    const count = countOf(label);
    return [label, count ? `${photos(count)}. ${weaknessOf(label)[1] ?? ""}` : "It has no photos."];
  }
  if (name === "suspects") {
    if (!state.suspects) return ["Suspects", "Checking every photo…"];
    const some = "These look more like another class than like their own.";
    return ["Suspects", shownPhotos().length ? some : "No photo looks like another class."];
  }
  const first = "It knows nothing yet. Add a few photos of one thing and label them; then another.";
  const usual = "Choose, drop or paste photos. Then accept each guess, or give the right label.";
  return ["New photos", state.status.samples ? usual : first];
}

function drawFrame() {
  const { status, view, counts } = state;
  const figures = [photos(status.samples), `${counts.size} class${counts.size === 1 ? "" : "es"}`];
  if (status.scored) figures.push(`${percent(status.recent_accuracy)} right lately`);
  setText($("#figures"), figures.join(" · "));
  $("#stale").hidden = !status.is_stale;
  $("#read-only").hidden = !status.read_only;
  document.body.classList.toggle("read-only", status.read_only);

  for (const name of ["new", "suspects"])
    $(`#to-${name}`).ariaCurrent = view.name === name ? "page" : null;
  setText($("#to-new .count"), String(staying(state.cards).length || ""));
  setText($("#to-suspects .count"), String(staying(state.suspects).length || ""));
  for (const part of document.querySelectorAll("[data-view]")) {
    part.hidden = !part.dataset.view.includes(view.name);
  }
  const [title, about] = describeView();
  setText($("#title"), title);
  setText($("#about"), about);
  $("#clear-taught").hidden = !taughtCards().length;
  $("#rename").disabled = $("#forget-class").disabled = !countOf(view.label);
  const older = state.classPhotos ? (counts.get(view.label) ?? 0) - state.classPhotos.length : 0;
  $("#more").hidden = older <= 0 || state.classPhotos.length < MOST_IDS;
  setText($("#more"), `Show more of the ${older.toLocaleString()} older photos`);
}

onRedraw(() => {
  const shownAsOf = state.heardAt
    ? ` This page is as of ${state.heardAt.toLocaleTimeString()}.`
    : "";
  $("#offline").hidden = state.isOnline;
  setText(
    $("#offline"),
    state.isOnline ? "" : `The server does not answer. Trying again.${shownAsOf}`,
  );
  $("#sign-in").hidden = !state.needsToken;
  $("#app").hidden = state.needsToken || !state.status;
  if (state.status) drawFrame();
});

function followAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  if (fields.has("token")) {
    setToken(fields.get("token"), localStorage);
    history.replaceState(null, "", location.pathname);
  }
  $("#show-classes").ariaExpanded = false;
  if (fields.has("class")) open({ name: "class", label: fields.get("class") });
  else open({ name: fields.has("suspects") ? "suspects" : "new" });
  scrollTo(0, 0);
}

function goToNewPhotos() {
  if (state.view.name === "new") return;
  history.pushState(null, "", location.pathname);
  followAddress();
}

function add(files) {
  if (!files.length) return;
  goToNewPhotos();
  addCards(files);
  scrollTo(0, 0);
  queueMicrotask(focusGrid); // once it is drawn
}

const taughtCards = () => staying(state.cards).filter((card) => card.id !== null && !card.claim);

$("#sign-in").onsubmit = async (event) => {
  event.preventDefault();
  const field = event.target.elements.token;
  setToken(field.value, sessionStorage);
  await update();
  if (state.needsToken) setText($("#sign-in h2"), "That is not the server's token");
  field.value = "";
};
$("#show-classes").onclick = ({ target }) => (target.ariaExpanded = target.ariaExpanded !== "true");
$("#rename").onclick = () => renameOrMerge(state.view.label);
$("#forget-class").onclick = () => {
  forgetClass(state.view.label);
  goToNewPhotos();
};
$("#more").onclick = fetchOlderPhotos;
$("#clear-taught").onclick = () => removeCards(taughtCards());
$("#choose").onclick = () => $("#files").click();
for (const input of [$("#files"), $("#capture")]) {
  input.onchange = () => {
    add(input.files);
    input.value = "";
  };
}
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  add(event.dataTransfer.files);
});
addEventListener("paste", (event) => add(event.clipboardData.files));
addEventListener("hashchange", followAddress);
addEventListener("online", update);
followAddress();
poll();
