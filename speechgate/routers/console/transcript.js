// Shows a finished transcript by speaker, and keeps it in step with the player.

import { markWords } from "./marker.js";
import { clock, make } from "./page.js";
import { COLORS } from "./rows.js";

const PARAGRAPH_PAUSE = 2; // seconds
const PARAGRAPH_WORDS = 100; // a longer paragraph ends with its sentence

const card = document.querySelector("#transcribe");
const output = card.querySelector(".output");
const nameFields = card.querySelector(".names");
const player = card.querySelector("video"); // a video element also plays audio files
const setWords = markWords(player, output);
let playerFile = null;

export const playerSeconds = () => player.duration;

export function loadPlayer(file) {
  if (file === playerFile) return;
  playerFile = file;
  URL.revokeObjectURL(player.src);
  player.removeAttribute("src");
  if (file) player.src = URL.createObjectURL(file);
  player.load();
  player.hidden = card.querySelector(".unplayable").hidden = true;
}

player.addEventListener("loadedmetadata", () => {
  player.hidden = false;
  player.classList.toggle("sound", !player.videoHeight);
});
player.addEventListener("error", () => {
  player.hidden = true;
  card.querySelector(".unplayable").hidden = false;
});

export function clearTranscript() {
  output.replaceChildren();
  nameFields.replaceChildren();
  setWords([]);
}

// Groups the words into paragraphs of one speaker. Each word gets the `gap` that comes before it in the
// text, because not every language puts a space there.
function paragraphs({ text, words }) {
  const result = [];
  let position = 0;
  for (const word of words) {
    const found = text.indexOf(word.word, position);
    const gap = found < 0 ? " " : text.slice(position, found);
    if (found >= 0) position = found + word.word.length;
    const open = result.at(-1);
    const last = open?.at(-1);
    const continues = last && last.speaker === word.speaker && word.start - last.end < PARAGRAPH_PAUSE
      && !(open.length >= PARAGRAPH_WORDS && /\p{Sentence_Terminal}$/u.test(last.word));
    if (continues) open.push({ ...word, gap });
    else result.push([{ ...word, gap: "" }]);
  }
  return result;
}

// Adds a field that renames the speaker in `names` and in the headings, which are added later.
function addSpeaker(label, color, names) {
  const headings = [];
  const field = make("input", { placeholder: label, dir: "auto", size: 10, "aria-label": `Name of speaker ${label}` });
  field.oninput = () => {
    names.set(label, field.value.replace(/\s+/g, " ").trim() || label);
    for (const heading of headings) heading.textContent = names.get(label);
  };
  // Enter would submit the form, and so transcribe the file again.
  field.onkeydown = (event) => event.key === "Enter" && event.preventDefault();
  nameFields.append(make("label", { style: { borderColor: color } }, `Speaker ${label}`, field));
  return { headings, color };
}

// `reply` is verbose_json with words. `names` is filled with the names that the user gives the speakers.
export function showTranscript(reply, names) {
  clearTranscript();
  const words = [];
  const labels = [...new Set(reply.words.map((word) => word.speaker))].filter(Boolean);
  const speakers = new Map(labels.map((label, at) => [label, addSpeaker(label, COLORS[at % COLORS.length], names)]));
  for (const run of paragraphs(reply)) {
    const [{ speaker: label, start }] = run;
    const heading = make("small", {}, make("time", { "data-start": start }, clock(start)));
    const text = make("p", { dir: "auto" });
    const paragraph = make("div", { class: "turn" }, heading, text);
    if (label) {
      const { headings, color } = speakers.get(label);
      headings.push(make("b", { dir: "auto" }, label));
      heading.prepend(headings.at(-1), " ");
      paragraph.style.borderColor = color;
    }
    for (const { word, gap, start, end } of run) {
      words.push({ start, end, element: make("span", { "data-start": start }, word) });
      text.append(gap, words.at(-1).element);
    }
    output.append(paragraph);
  }
  setWords(words.sort((a, b) => a.start - b.start)); // channels may overlap
}
