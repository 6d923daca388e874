// The transcription card: file uploads, downloads and the live microphone.
// The transcript on show stays until another one has begun to arrive.

import { call, events, showCurl } from "./api.js";
import { dictate } from "./dictation.js";
import { save } from "./downloads.js";
import { clock, download, make, restoreChoice, runAction, setStatus, stop } from "./page.js";
import { clearTranscript, loadPlayer, playerSeconds, showTranscript } from "./transcript.js";

const PATH = "v1/audio/transcriptions";
const SLIP = "slip"; // the reason for stopping a recording that was started by accident
const card = document.querySelector("#transcribe");
const output = card.querySelector(".output");
const progress = card.querySelector(".progress");
const saveButtons = card.querySelectorAll("[data-format]");
const { file: chooser, model, language, speakers, microphone, again, recording } = card.elements;
let chosen = null; // the file that "Transcribe again" sends
let shown = null; // the transcript on show: its `file`, its speakers' `names`, and its `reply` once complete
let pending = null; // the transcript being made, with the formats that are `wanted` from it
let recorded = null; // the microphone's last recording: its `file`, and whether it was `saved`
let dictation = null;
let dictationBegan = 0;

const options = () => ({ model: model.value, language: language.value.trim() });

restoreChoice(speakers);

function fileForm(file) {
  const form = { file, ...options(), stream: "true", response_format: "verbose_json" };
  if (speakers.value) form.diarize = "true";
  if (Number(speakers.value)) form.num_speakers = speakers.value;
  return { ...form, "timestamp_granularities[]": "word", "include[0]": "subtitles", "include[1]": "progress" };
}

// The length is unknown until the browser has read the file, and stays so if it cannot play it.
function showProgress(seconds, length) {
  const [bar, text] = progress.children;
  const known = Number.isFinite(length) && length > 0;
  if (known) bar.value = seconds / length;
  else bar.removeAttribute("value");
  text.textContent = seconds ? clock(seconds) + (known ? ` of ${clock(length)}` : "") : "";
}

function updateButtons() {
  chooser.disabled = Boolean(dictation);
  again.disabled = Boolean(dictation) || !chosen;
  for (const button of saveButtons) button.disabled = Boolean(dictation) || !(pending ?? shown)?.file;
  recording.hidden = !recorded;
  microphone.textContent = dictation ? "Stop microphone" : "Use microphone";
  output.ariaBusy = Boolean(pending && pending !== shown);
  progress.hidden = !pending;
  loadPlayer(shown?.file);
}

function show(transcript, node) {
  if (shown !== transcript) clearTranscript();
  shown = transcript;
  output.append(node);
  output.scrollTop = output.scrollHeight;
  updateButtons();
}

// One request gives the text and every download. If another action replaces it while a download
// is waiting, it carries on out of sight.
async function receive(transcript, replaced) {
  const request = new AbortController();
  replaced.onabort = () => transcript.wanted.size || request.abort();
  const form = fileForm(transcript.file);
  for await (const event of events(await call(PATH, { card, signal: request.signal, form }))) {
    if (event.type === "transcript.text.done") transcript.reply = event;
    if (replaced.aborted) continue;
    if (event.type === "transcript.progress") {
      showProgress(event.seconds, shown === transcript ? playerSeconds() : NaN);
    } else show(transcript, event.delta ?? "");
    if (transcript.reply) showTranscript(transcript.reply, transcript.names);
  }
  for (const format of transcript.wanted) save(transcript, format);
}

function transcribe(file) {
  runAction(card, async (replaced) => {
    const transcript = (pending = { file, wanted: new Set(), names: new Map() });
    showProgress(0);
    updateButtons();
    try {
      await receive(transcript, replaced);
      return output.textContent ? "" : "No speech was found.";
    } catch (error) {
      const unsaved = transcript.wanted.size ? ` Nothing was saved for ${file.name}.` : "";
      if (replaced.aborted && unsaved) setStatus(card, error.message + unsaved, true);
      const kept = shown?.file && shown !== transcript ? ` The earlier transcript of ${shown.file.name} is kept.` : "";
      throw new Error(error.message + unsaved + kept);
    } finally {
      if (pending === transcript) pending = null;
      updateButtons();
    }
  });
}

function choose() {
  if (chooser.files.length) transcribe((chosen = chooser.files[0]));
}

card.addEventListener("submit", (event) => {
  event.preventDefault();
  transcribe(chosen);
});
chooser.addEventListener("change", choose);
// Drops are handled on the whole document, or the browser would navigate to the dropped file.
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    card.classList.toggle("dragging", type === "dragover");
    if (type !== "drop") return;
    if (dictation) return setStatus(card, "Stop the microphone before dropping a file.", true);
    if (event.dataTransfer.files.length > 1) return setStatus(card, "Drop one file at a time.", true);
    chooser.files = event.dataTransfer.files;
    choose();
  });
}

for (const button of saveButtons) {
  button.addEventListener("click", () => {
    if (!pending && shown.reply) return save(shown, button.dataset.format);
    if (!pending) transcribe(shown.file); // a live or broken-off transcript has no word times
    const formats = [...pending.wanted.add(button.dataset.format)].map((each) => each.toUpperCase()).join(" and ");
    setStatus(card, `Working… ${formats} will be saved when the transcript is complete.`);
  });
}

recording.addEventListener("click", () => {
  download(recorded.file, recorded.file.name);
  recorded.saved = true;
});

async function listen(signal) {
  const live = {};
  const turns = new Map();
  function showLive(node) {
    if (signal.reason === SLIP) return;
    stop(card);
    pending = null;
    show(live, node);
  }
  let audio = null;
  let failure = null;
  await dictate(options(), signal, {
    listening: () => setStatus(card, "Listening…"),
    transcript(id, text, final) {
      if (!turns.has(id) && !text.trim()) return;
      if (!turns.has(id)) showLive(turns.set(id, make("span")).get(id));
      turns.get(id).textContent = final ? `${text} ` : turns.get(id).textContent + text;
    },
    failed: (message) => showLive(make("span", { class: "failed" }, `[${message}] `)),
    recorded: (file, seconds) => (audio = { file, seconds }),
  }).catch((error) => (failure = error));
  if (signal.reason === SLIP && !failure && shown !== live) return setStatus(card, "That was too short to keep.");

  // Audio without words is kept if it replaces nothing, or if a failure may have cut its words off.
  if (audio && (shown === live || (audio.seconds >= 1 && (failure || !(shown ?? pending))))) {
    recorded = { file: audio.file, saved: false };
    chosen = live.file = audio.file;
    chooser.value = "";
    showCurl(card, PATH, { form: { file: chosen, ...options() } });
  }
  if (failure) setStatus(card, failure.message, true);
  else if (shown !== live) setStatus(card, "No speech was heard.");
  else setStatus(card, "That went over the WebSocket /v1/realtime. With curl, send the recording.");
}

microphone.addEventListener("click", async ({ detail: clicks, timeStamp }) => {
  if (dictation) return dictation.abort(clicks > 1 || timeStamp - dictationBegan < 1000 ? SLIP : "stop");
  if (clicks > 1) return; // a double click on Stop must not start another recording
  dictation = new AbortController();
  dictationBegan = timeStamp;
  updateButtons();
  await listen(dictation.signal);
  dictation = null;
  updateButtons();
});

// After Back, the browser puts the file back in the chooser, and sends no change event for it.
addEventListener("pageshow", () => {
  chosen ??= chooser.files[0];
  updateButtons();
});
addEventListener("beforeunload", (event) => {
  if (dictation || pending || (recorded && !recorded.saved)) event.preventDefault();
});
