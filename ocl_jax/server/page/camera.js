// The camera: a live answer under the picture, and a button that turns a frame into a card.

import { upload } from "./api.js";
import { ofPrediction } from "./captions.js";
import { addCards } from "./cards.js";
import { $ } from "./dom.js";
import { complain } from "./notices.js";
import { onRedraw, state } from "./state.js";

const PAUSE_MS = 150;
const video = $("#camera video");
let shots = []; // since the camera was started

async function frame() {
  const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight);
  canvas.getContext("2d").drawImage(video, 0, 0);
  const jpeg = await canvas.convertToBlob({ type: "image/jpeg", quality: 0.9 });
  return new File([jpeg], `Camera at ${new Date().toTimeString().slice(0, 8)}`);
}

async function watch(stream) {
  while (video.srcObject === stream) {
    if (video.videoWidth && !document.hidden) {
      const answer = frame().then((file) => upload("predict", file));
      const failed = (error) => ({ headline: "No answer", detail: error.message, kind: "failed" });
      const { headline, detail, kind } = await answer.then(ofPrediction, failed);
      Object.assign($("#live"), { textContent: `${headline} · ${detail}`, className: kind });
    }
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
  }
}

function show(stream) {
  video.srcObject?.getTracks().forEach((track) => track.stop());
  video.srcObject = stream;
  shots = [];
  $("#camera").hidden = $("#snap").hidden = !stream;
  $("#choose").classList.toggle("primary", !stream);
  $("#use-camera").textContent = stream ? "Stop camera" : "Use camera";
}

$("#use-camera").onclick = async () => {
  if (video.srcObject) return show(null);
  // Browsers give a live camera only to localhost and HTTPS. A phone can still take a photo.
  if (!navigator.mediaDevices) return $("#capture").click();
  try {
    show(await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment" } }));
  } catch (error) {
    return complain(`The camera cannot be used (${error.message}). Choose photos instead.`);
  }
  $("#snap").focus();
  watch(video.srcObject);
};

// Shots stay selected, so that several views of a thing are labelled together.
$("#snap").onclick = async () =>
  video.videoWidth && shots.push(...addCards([await frame()], shots));

onRedraw(() => state.view.name !== "new" && video.srcObject && show(null));
