// Transcribes the files that are chosen or dropped, and saves transcripts.

import { call, events } from "./api.js";
import { save } from "./downloads.js";
import { duration, explain, make, restoreChoice } from "./page.js";
import { PATH, Transcript, card, current, select, shown, transcripts, update } from "./transcripts.js";
import { layOut, write } from "./viewer.js";

const MAX_UPLOADS = 3; // a browser opens six connections to a server, and the other cards need theirs
const { file: chooser, model, language, speakers } = card.elements;

restoreChoice(speakers);

export const options = () => ({ model: model.value, language: language.value.trim() });

function fileForm(file) {
  const form = { file, ...options(), stream: "true", response_format: "verbose_json" };
  if (speakers.value) form.diarize = "true";
  if (Number(speakers.value)) form.num_speakers = speakers.value;
  return { ...form, "timestamp_granularities[]": "word", "include[0]": "subtitles", "include[1]": "progress" };
}

// One request gives the text and every download.
async function receive(transcript) {
  const { form, text, stopper: { signal } } = transcript;
  for await (const event of events(await call(PATH, { form, signal }))) {
    if (event.delta) write(() => text.append(make("span", { "data-start": transcript.seconds }, event.delta)));
    if (event.type === "transcript.progress") transcript.seconds = event.seconds;
    if (event.tracks) transcript.track = { number: event.track + 1, of: event.tracks };
    if (event.type === "transcript.text.done") {
      transcript.reply = event;
      layOut(transcript, transcripts.findLast((each) => each.file === transcript.file && each.names.size));
    }
    update();
  }
}

async function upload(transcript) {
  const { file: { name }, wanted, stopper } = transcript;
  const began = performance.now();
  transcript.state = "working";
  try {
    await receive(transcript);
    const took = duration((performance.now() - began) / 1000);
    if (transcript.hasText) {
      transcript.end("done", `Done in ${took}.`);
      for (const format of wanted) saveAs(transcript, format);
    } else transcript.end("no speech", `No speech was found in ${name}.`);
  } catch (error) {
    const message = explain(error, { file: name, language: "Language", num_speakers: "Speakers" });
    const named = message.includes(name) ? message : `${name}: ${message}`;
    if (stopper.signal.aborted) transcript.end("cancelled", `${name} was cancelled.`);
    else transcript.end("failed", named + (wanted.size ? " Nothing was saved." : ""));
  }
  startUploads();
}

function startUploads() {
  const inState = (state) => transcripts.filter((each) => each.state === state);
  for (const each of inState("waiting")) {
    if (each.stopper.signal.aborted || inState("working").length < MAX_UPLOADS) upload(each);
  }
  update();
}

// The same request is not sent twice at once, as a double click would have it.
function transcribe(file) {
  const form = fileForm(file);
  const isSame = (each) => each.uploading && each.file === file && JSON.stringify(each.form) === JSON.stringify(form);
  const transcript = transcripts.find(isSame) ?? new Transcript(file.name, "waiting", form);
  transcript.stopper.signal.addEventListener("abort", startUploads);
  select(transcript);
  startUploads();
  return transcript;
}

function saveAs(transcript, format) {
  save(transcript, format);
  // The earlier transcripts of the same file need no saving either.
  for (const each of transcripts.slice(0, transcripts.indexOf(transcript) + 1)) {
    each.saved ||= !each.running && each.file === transcript.file;
  }
}

card.addEventListener("submit", (event) => {
  event.preventDefault();
  transcribe(current.file ?? shown.file);
});
chooser.addEventListener("change", () => {
  for (const file of chooser.files) transcribe(file);
  chooser.value = ""; // or choosing the same file again would do nothing
});
// Drops are handled on the whole document, or the browser would navigate to the dropped file.
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    card.classList.toggle("dragging", type === "dragover");
    if (type !== "drop") return;
    for (const file of event.dataTransfer.files) transcribe(file);
    card.querySelector(".transcripts").scrollIntoView({ block: "nearest" });
  });
}

for (const button of card.querySelectorAll("[data-format]")) {
  button.addEventListener("click", () => {
    const { format } = button.dataset;
    if (shown.reply || (format === "txt" && !shown.uploading)) return saveAs(shown, format);
    // The other formats need word times, which a live or broken-off transcript lacks.
    const transcript = shown.uploading ? shown : transcribe(shown.file);
    transcript.wanted.add(format);
    select(transcript);
  });
}
