// Requests to the server, with its token.

import { redraw, state } from "./state.js";

const PATIENCE_MS = 120_000;
export const MOST_IDS = 10_000; // in a request

// A typed token may be a lasting secret, so it stays with its tab. That of a link ends with the
// server, and other tabs may have it too.
export function setToken(token, storage) {
  sessionStorage.removeItem("token");
  storage.setItem("token", token.trim().replace(/[^!-~]/g, "?")); // a header takes only ASCII
}

// Returns the answer as JSON or a blob. An error has the `status`, unless no answer came.
async function request(path, { read = "json", patience = PATIENCE_MS, ...options } = {}) {
  const token = sessionStorage.getItem("token") ?? localStorage.getItem("token");
  const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) };
  let response;
  try {
    response = await fetch(path, { ...options, headers, signal: AbortSignal.timeout(patience) });
    if (response.ok) return await response[read]();
  } catch {
    state.isOnline = false; // until the next poll is answered
    redraw();
    throw new Error("The server does not answer.");
  }
  const { detail } = await response.json().catch(() => ({}));
  const error = new Error(detail ?? `The server answered with status ${response.status}.`);
  throw Object.assign(error, { status: response.status });
}

export const get = request;

export function post(path, json) {
  const headers = { "Content-Type": "application/json" };
  return request(path, { method: "POST", headers, body: JSON.stringify(json) });
}

export async function upload(path, file, fields = {}) {
  const body = new FormData();
  body.append("images", file);
  for (const [name, value] of Object.entries(fields)) body.append(name, value);
  return (await request(path, { method: "POST", body }))[0];
}

export function* groupsOf(size, items) {
  for (let start = 0; start < items.length; start += size) yield items.slice(start, start + size);
}

let changes = Promise.resolve();
export let changesMade = 0;

// Runs `step` after every change that was asked for before it.
export function inTurn(step) {
  const result = changes.then(step);
  changes = result.catch(() => {}).then(() => (changesMade += 1));
  return result;
}
