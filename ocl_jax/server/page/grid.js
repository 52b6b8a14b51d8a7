// The grid of photos, and selecting in it. Only the rows near the screen have tiles.

import { captionOf } from "./captions.js";
import { $, fromTemplate, setChildren, setText } from "./dom.js";
import { onRedraw, redraw, shownPhotos, state } from "./state.js";
import { fetchThumbnails, thumbnailOf, whyMissing } from "./thumbnails.js";
import { enlarge } from "./viewer.js";

const SPARE_ROWS = 2;
const grid = $("#grid");
let shown = [];
let tiles = new Map(); // by photo
let layout = { columns: 1, width: 0, height: 0 }; // the last two are a cell's, in pixels
let cursor = 0; // the place that the keys act on
let anchor = 0; // where a range begins
let view = null;

export const photosOnScreen = () => [...tiles.keys()];

function measure() {
  const rem = parseFloat(getComputedStyle(document.documentElement).fontSize);
  const isBrowsing = state.view.name === "class";
  const columns = Math.max(1, Math.floor(grid.clientWidth / ((isBrowsing ? 6.5 : 9.5) * rem)));
  const width = grid.clientWidth / columns;
  layout = { columns, width, height: width + (isBrowsing ? 1.4 : 2.7) * rem };
  grid.style.height = `${Math.ceil(shown.length / columns) * layout.height}px`;
}

function drawTile(tile, photo, place) {
  const { columns, width, height } = layout;
  const { headline, detail, kind } = captionOf(photo);
  const url = thumbnailOf(photo);
  const isSelected = state.selection.has(photo);
  const inputs = [place, shown.length, width, height, headline, detail, kind, url, isSelected];
  const drawn = JSON.stringify([...inputs, url === null, place === cursor, !photo.claim]);
  if (tile.drawn === drawn) return tile; // or each scroll would lay every tile out again
  tile.drawn = drawn;
  tile.style.cssText = `width: ${width}px; height: ${height}px;
    left: ${(place % columns) * width}px; top: ${Math.floor(place / columns) * height}px`;
  Object.assign(tile, {
    id: `photo-${place}`,
    place,
    title: photo.name,
    className: `${kind} ${place === cursor ? "cursor" : ""}`,
    ariaSelected: isSelected,
    ariaBusy: Boolean(photo.claim),
    ariaPosInSet: place + 1,
    ariaSetSize: shown.length,
  });
  setText($(".headline", tile), headline);
  setText($(".detail", tile), detail);
  setText($(".missing", tile), url === null ? whyMissing(photo) : "");
  if (url && $("img", tile).src !== url) $("img", tile).src = url;
  return tile;
}

function drawTiles() {
  if (!layout.width) return;
  const firstRow = Math.floor(-grid.getBoundingClientRect().top / layout.height) - SPARE_ROWS;
  const rows = Math.ceil(innerHeight / layout.height) + 1 + 2 * SPARE_ROWS;
  const [start, stop] = [firstRow, firstRow + rows].map((row) => Math.max(row, 0) * layout.columns);
  const near = shown.slice(start, stop).map((photo, offset) => {
    return [photo, drawTile(tiles.get(photo) ?? fromTemplate("tile"), photo, start + offset)];
  });
  tiles = new Map(near);
  setChildren(grid, [...tiles.values()]);
  grid.setAttribute("aria-activedescendant", `photo-${cursor}`);
  if (!$("#viewer").open) fetchThumbnails(photosOnScreen(), afterThumbnail);
}

const afterThumbnail = () => ($("#viewer").open ? redraw() : drawTiles());

onRedraw(() => {
  if (view !== state.view) [view, cursor, anchor] = [state.view, 0, 0];
  shown = shownPhotos();
  cursor = Math.max(0, Math.min(cursor, shown.length - 1));
  measure();
  drawTiles();
});
addEventListener("scroll", drawTiles);
addEventListener("resize", redraw);

function choose(place, asRange) {
  cursor = place;
  if (asRange) {
    const range = shown.slice(Math.min(anchor, place), Math.max(anchor, place) + 1);
    for (const photo of range) state.selection.add(photo);
  } else {
    anchor = place;
    if (!state.selection.delete(shown[place])) state.selection.add(shown[place]);
  }
  redraw();
}

function moveTo(place, asRange) {
  cursor = Math.max(0, Math.min(place, shown.length - 1));
  if (asRange) choose(cursor, true);
  else anchor = cursor;
  const top =
    grid.getBoundingClientRect().top + Math.floor(cursor / layout.columns) * layout.height;
  const hiddenBelow = top + layout.height - $("footer").getBoundingClientRect().top;
  const hiddenAbove = top - $("#banners").offsetHeight;
  scrollBy(0, Math.min(hiddenAbove, Math.max(hiddenBelow, 0)));
  redraw();
}

export function selectAll(isSelected) {
  state.selection = new Set(isSelected ? shown : []);
  redraw();
}

// Not in the label's field: a phone's keyboard would cover the photos.
export const focusGrid = () => grid.focus({ preventScroll: true });

grid.onclick = (event) => {
  const place = event.target.closest("li")?.place;
  if (place === undefined) return;
  if (event.target.matches(".enlarge")) return enlarge(shown[place]);
  choose(place, event.shiftKey);
  if (event.detail === 2) enlarge(shown[place]); // a double click leaves the selection as it was
};

grid.onkeydown = (event) => {
  if (!shown.length) return;
  const { columns, height } = layout;
  const page = columns * Math.max(1, Math.floor(innerHeight / height) - 1);
  const step = {
    ArrowLeft: -1,
    ArrowRight: 1,
    ArrowUp: -columns,
    ArrowDown: columns,
    PageUp: -page,
    PageDown: page,
    Home: -Infinity,
    End: Infinity,
  }[event.key];
  const isCommand = event.ctrlKey || event.metaKey;
  if (step && !event.altKey) moveTo(cursor + step, event.shiftKey);
  else if (event.key === " ") choose(cursor, event.shiftKey);
  else if (event.key === "Enter") enlarge(shown[cursor]);
  else if (event.key === "Escape") selectAll(false);
  else if (event.key === "a" && isCommand) selectAll(true);
  else return;
  event.preventDefault();
};
