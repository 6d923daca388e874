// Shows a finished transcript by speaker, and keeps it in step with the player.

import { clock, make } from "./page.js";
import { COLORS } from "./rows.js";

const PARAGRAPH_PAUSE = 2; // seconds
const PARAGRAPH_WORDS = 100; // a longer paragraph ends with its sentence
const MARK_LINGERS = 0.5; // seconds after its word, so that the mark does not flicker between words
const SEEK_ERROR = 0.002; // the player may land this far before the time that it was given

const card = document.querySelector("#transcribe");
const output = card.querySelector(".output");
const nameFields = card.querySelector(".names");
const player = card.querySelector("video"); // a video element also plays audio files
let playerFile = null;
let words = []; // each word's `start`, `end` and `element`, in order of time
let marked = null;
let frame = 0;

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
  words = [];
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
  words.sort((a, b) => a.start - b.start); // channels may overlap
  output.scrollTop = 0;
  if (player.currentTime) mark(true);
}

const wordIndex = () => words.findLastIndex((word) => word.start <= player.currentTime + SEEK_ERROR);

function isInView(element) {
  const [box, view] = [element, output].map((each) => each.getBoundingClientRect());
  return box.top >= view.top && box.bottom <= view.bottom;
}

// Marks the word being played. The view follows it, unless the user has scrolled away to read.
function mark(jumped) {
  const word = words[wordIndex()];
  if (word !== marked || jumped) {
    const following = jumped || !marked || isInView(marked.element);
    marked?.element.removeAttribute("aria-current");
    marked = word;
    if (word && following && !isInView(word.element)) {
      output.scrollTop += word.element.getBoundingClientRect().top - output.getBoundingClientRect().top - 40;
    }
  }
  if (word) word.element.ariaCurrent = player.currentTime < word.end + MARK_LINGERS ? "true" : null;
}

// The timeupdate event comes only about four times a second, which would miss short words.
function follow() {
  mark(false);
  cancelAnimationFrame(frame);
  if (!player.paused) frame = requestAnimationFrame(follow);
}

player.addEventListener("play", follow);
player.addEventListener("seeking", () => mark(true));

output.addEventListener("click", ({ target }) => {
  if (target.dataset.start && getSelection().isCollapsed) player.currentTime = Number(target.dataset.start);
});
output.addEventListener("keydown", (event) => {
  if (!words.length || player.hidden || event.altKey || event.ctrlKey || event.metaKey) return;
  const now = words[wordIndex()]?.start ?? -1;
  const seek = (word) => word && (player.currentTime = word.start);
  if (event.key === "ArrowRight") seek(words.find((word) => word.start > now));
  else if (event.key === "ArrowLeft") seek(words.findLast((word) => word.start < now));
  else if (event.key !== " ") return;
  else if (player.paused) player.play().catch(() => {}); // pausing again at once rejects it
  else player.pause();
  event.preventDefault();
});
