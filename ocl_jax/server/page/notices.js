// Telling the user how a change went, offering to undo it, and asking before one.

import { $, fromTemplate } from "./dom.js";

const SHOWN_MS = 15_000;
let latest = null; // the notice that the next one replaces

export class Notice {
  // A `lasting` one stays until it is closed.
  constructor(text, { isError = false, lasting = false } = {}) {
    this.element = fromTemplate("notice");
    this.element.classList.toggle("bad", isError);
    this.say(text);
    $("#notices").append(this.element);
    if (isError) this.offer("Close", () => {});
    if (lasting || isError) return;
    latest?.close();
    latest = this;
    setTimeout(() => this.close(), SHOWN_MS);
  }

  say(text) {
    $("span", this.element).textContent = text;
  }

  showProgress(value, max) {
    Object.assign($("progress", this.element), { hidden: false, max, value });
  }

  offer(name, action) {
    const button = Object.assign($("button", this.element), { hidden: false, textContent: name });
    button.classList.toggle("undo", name === "Undo");
    // The second click of a double click would land on the notice that takes this one's place.
    button.onclick = (event) => {
      if (event.detail > 1) return;
      this.close();
      action();
    };
  }

  close() {
    if (this.element.contains(document.activeElement)) $("#grid").focus({ preventScroll: true });
    this.element.remove();
  }
}

export const complain = (text) => new Notice(text, { isError: true });

export const undoLatest = () => [...$("#notices").querySelectorAll(".undo")].at(-1)?.click();

// Returns the place of the choice, or with `typed` the text that was entered. Cancelling gives null.
export function ask(question, choices, typed = null) {
  const dialog = $("#question");
  const field = Object.assign($("input", dialog), { hidden: typed === null, value: typed ?? "" });
  const buttons = [...choices, "Cancel"].map((textContent, place) => {
    const className = place ? "" : "primary";
    return Object.assign(document.createElement("button"), { textContent, className });
  });
  $("#asked").textContent = question;
  $(".row", dialog).replaceChildren(...buttons);
  dialog.showModal();
  field.select();
  let answer = null;
  $("form", dialog).onsubmit = (event) => {
    event.preventDefault();
    const place = buttons.indexOf(event.submitter);
    if (place < choices.length) answer = typed === null ? place : field.value;
    dialog.close();
  };
  return new Promise((resolve) => (dialog.onclose = () => resolve(answer)));
}
