// Saves a transcript in each format, with the speakers' names in place of their labels.

import { download } from "./page.js";

// SRT has no escapes, so the server swaps what a player would take for markup for its look-alike.
const SRT_MARKS = { "<": "‹", ">": "›", "{": "｛", "}": "｝" };
const VTT_MARKS = { "&": "&amp;", "<": "&lt;", ">": "&gt;" };

// In each pattern the first group is what comes before a label, and the second is the label.
function renamed(text, pattern, names, marks = {}) {
  const escaped = (name) => [...name].map((each) => marks[each] ?? each).join("");
  return text.replace(pattern, (all, before, label) => (names.has(label) ? before + escaped(names.get(label)) : all));
}

const FORMATS = {
  txt: (reply, names) => renamed(reply.labelled_text ?? `${reply.text}\n`, /(^|\n)(\w+)(?=: )/g, names),
  srt: (reply, names) => renamed(reply.subtitles.srt, /( --> .*\n)(\w+)(?=:\s)/g, names, SRT_MARKS),
  vtt: (reply, names) => renamed(reply.subtitles.vtt, /(<v )(\w+)(?=>)/g, names, VTT_MARKS),
  json: ({ type, subtitles, labelled_text, usage, ...verbose }, names) =>
    JSON.stringify(verbose, (key, value) => (key === "speaker" ? names.get(value) ?? value : value)),
};

// A live or broken-off transcript has no `reply`, and can be saved only as the text that it shows.
export function save({ name, text, reply, names }, format) {
  const content = reply ? FORMATS[format](reply, names) : `${text.textContent.trim()}\n`;
  download(new Blob([content]), `${name.replace(/\.[^.]*$/, "")}.${format}`);
}
