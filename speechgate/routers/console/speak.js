// The speech card.

import { blobOf, call, events, get, showCurl } from "./api.js";
import { markWords } from "./marker.js";
import { download, make, onSubmit, restoreChoice, setOptions } from "./page.js";

const ROUTE = "v1/audio/speech";
const HEADERLESS = ["pcm", "ulaw", "alaw"];
const NAMES = { input: "the Text box", voice: "Voice", speed: "Speed", timestamps: '"Mark each word"' };
const card = document.querySelector("#speak");
const player = card.querySelector("audio");
const output = card.querySelector(".spoken");
const setWords = markWords(player, output);
const { input, voice, format, speed, timed, save } = card.elements;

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
  player.hidden = output.hidden = save.disabled = true;
}

// A streamed file's header is sent before its length is known, so the length is written in afterwards.
async function withLength(file, format, seconds) {
  const header = new DataView(await file.slice(0, 44).arrayBuffer());
  if (format === "wav") {
    header.setUint32(4, file.size - 8, true);
    header.setUint32(40, file.size - 44, true);
  }
  // FLAC's STREAMINFO has the sample rate in 20 bits, and ends the count of samples at byte 26.
  if (format === "flac") header.setUint32(22, Math.round(seconds * (header.getUint32(18) >>> 12)));
  return new Blob([header, file.slice(44)]);
}

// Word times come only as events, so the file is put together from those.
async function speakTimed(json, signal) {
  const [parts, words] = [[], []];
  const body = { ...json, stream: true, stream_format: "sse", timestamps: true };
  let seconds;
  for await (const event of events(await call(ROUTE, { signal, json: body }))) {
    if (event.audio) parts.push(Uint8Array.from(atob(event.audio), (byte) => byte.charCodeAt(0)));
    if (event.type === "speech.word") words.push(event);
    if (event.type === "speech.audio.done") seconds = event.duration;
  }
  showWords(json.input, words);
  return withLength(new Blob(parts), json.response_format, seconds);
}

function showWords(text, words) {
  const paragraph = make("p", { dir: "auto" });
  let position = 0;
  const spoken = words.flatMap(({ word, start, end }) => {
    const found = Math.max(position, text.indexOf(word, position));
    const element = make("span", { "data-start": start }, word);
    paragraph.append(text.slice(position, found), element);
    position = found + word.length;
    return end > start ? [{ start, end, element }] : [];
  });
  output.replaceChildren(paragraph);
  output.hidden = false;
  output.scrollTop = 0;
  setWords(spoken);
}

onSubmit(card, NAMES, async (signal) => {
  clearAudio();
  // Without streaming, the file's header has its true length, and a late failure still has its message.
  const json = {
    input: input.value, voice: voice.value, response_format: format.value, speed: speed.valueAsNumber, stream: false,
  };
  const saveAs = `speech.${format.value}`;
  const playable = !HEADERLESS.includes(json.response_format);
  showCurl(card, ROUTE, { json, saveAs });
  const audio = await (timed.checked && playable ? speakTimed(json, signal) : call(ROUTE, { signal, json }).then(blobOf));
  save.onclick = () => download(audio, saveAs);
  save.disabled = false;
  if (!playable) return "Browsers cannot play raw samples; download them.";
  player.src = URL.createObjectURL(audio);
  player.hidden = false;
  return player.play().then(() => "", ({ name }) =>
    name === "NotSupportedError" ? "This browser cannot play the format; download it." : "Press play to listen.");
});
