// The speech card.

import { blobOf, call, get } from "./api.js";
import { download, onSubmit, restoreChoice, setOptions } from "./page.js";

const HEADERLESS = ["pcm", "ulaw", "alaw"];
const card = document.querySelector("#speak");
const player = card.querySelector("audio");
const { input, voice, format, speed, save } = card.elements;

restoreChoice(format);

export async function showVoices() {
  const { voices } = await get("v1/audio/voices");
  for (const select of document.querySelectorAll("select[data-voices]")) {
    setOptions(select, voices.map(({ id, language }) => [id, `${id} (${language})`]));
  }
}

function clearAudio() {
  URL.revokeObjectURL(player.src);
  player.removeAttribute("src");
  player.load();
  player.hidden = save.disabled = true;
}

onSubmit(card, async (signal) => {
  clearAudio();
  // Without streaming, the file's header has its true length, and a late failure still has its message.
  const json = {
    input: input.value, voice: voice.value, response_format: format.value, speed: speed.valueAsNumber, stream: false,
  };
  const saveAs = `speech.${format.value}`;
  const audio = await blobOf(await call("v1/audio/speech", { card, signal, json, saveAs }));
  save.onclick = () => download(audio, saveAs);
  save.disabled = false;
  if (HEADERLESS.includes(json.response_format)) return "Browsers cannot play raw samples; download them.";
  player.src = URL.createObjectURL(audio);
  player.hidden = false;
  return player.play().then(() => "", ({ name }) =>
    name === "NotSupportedError" ? "This browser cannot play the format; download it." : "Press play to listen.");
});
