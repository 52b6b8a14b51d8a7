// One photo, large, with its name and the taught photos that are nearest to it.

import { captionOf } from "./captions.js";
import { $, fromTemplate, setText } from "./dom.js";
import { onRedraw, redraw, shownPhotos } from "./state.js";
import { fetchPicture, fetchThumbnails, thumbnailOf, whyMissing } from "./thumbnails.js";

const viewer = $("#viewer");
let photo = null;
let large = null; // the address of its picture, once that has come

export async function enlarge(chosen) {
  if (large) URL.revokeObjectURL(large);
  [photo, large] = [chosen, null];
  if (!viewer.open) viewer.showModal();
  redraw();
  const url = chosen.file ? null : await fetchPicture(chosen.id, 1600).catch(() => null);
  if (photo === chosen) large = url;
  else if (url) URL.revokeObjectURL(url);
  redraw();
}

function showImage(image, url) {
  image.hidden = !url;
  if (url && image.src !== url) image.src = url;
}

function neighbourItem(neighbour) {
  const item = fromTemplate("neighbour");
  showImage($("img", item), thumbnailOf(neighbour));
  item.title = $("span", item).textContent = neighbour.label;
  $("p", item).textContent = neighbour.similarity.toFixed(2);
  return item;
}

onRedraw(() => {
  if (!viewer.open) return;
  const { headline, detail } = captionOf(photo);
  const neighbours = photo.prediction?.neighbours ?? [];
  const isMissing = thumbnailOf(photo) === null;
  setText($("#viewed"), headline || photo.label);
  setText($(".detail", viewer), headline ? detail : "");
  setText(
    $(".name", viewer),
    [photo.name, photo.id !== null && `id ${photo.id}`].filter(Boolean).join(" · "),
  );
  setText(
    $(".missing", viewer),
    isMissing ? `${whyMissing(photo)}. It still counts as taught.` : "",
  );
  showImage($("img", viewer), large ?? thumbnailOf(photo));
  $(".nearest", viewer).replaceChildren(...neighbours.map(neighbourItem));
  fetchThumbnails([photo, ...neighbours]);
});

function move(step) {
  const shown = shownPhotos();
  const next = shown[shown.indexOf(photo) + step];
  if (next) enlarge(next);
}

$(".previous", viewer).onclick = () => move(-1);
$(".next", viewer).onclick = () => move(1);
$(".close", viewer).onclick = () => viewer.close();
viewer.onclose = redraw;
viewer.onkeydown = ({ key }) => {
  if (key === "ArrowLeft" || key === "ArrowRight") move(key === "ArrowLeft" ? -1 : 1);
};
