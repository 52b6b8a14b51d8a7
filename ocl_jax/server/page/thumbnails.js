// Pictures of stored samples. An <img> cannot send the token, so they are fetched.

import { get } from "./api.js";
import { redraw, state } from "./state.js";

const AT_ONCE = 4;
const MOST_KEPT = 1000;
const PAUSE_MS = 2000; // after a failure
const urls = new Map(); // by id, the oldest first; null if the server has no picture
const underWay = new Set();

export const fetchPicture = async (id, side) =>
  URL.createObjectURL(await get(`samples/${id}/thumbnail?side=${side}`, { read: "blob" }));

// Returns its address; null if it has no picture, and undefined while that is not known.
export const thumbnailOf = (photo) => photo.url ?? urls.get(photo.id);

export const whyMissing = (photo) => (photo.name ? "File moved or changed" : "Picture not kept");

// Fetches some of the thumbnails that these photos lack. Each arrival calls `draw`, and so goes on.
export function fetchThumbnails(wanted, draw = redraw) {
  for (const photo of wanted) {
    if (underWay.size >= AT_ONCE || !state.isOnline) return;
    if (thumbnailOf(photo) === undefined && !underWay.has(photo.id)) fetchOne(photo.id).then(draw);
  }
}

async function fetchOne(id) {
  underWay.add(id);
  try {
    urls.set(id, await fetchPicture(id, 256));
  } catch (error) {
    if (error.status === 404) urls.set(id, null);
    else await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
  }
  underWay.delete(id);
  if (urls.size > MOST_KEPT) {
    const [[oldest, url]] = urls;
    if (url) URL.revokeObjectURL(url);
    urls.delete(oldest);
  }
}
