// The list of requests: each one's state, stage timings and Cancel button.

import { call } from "./api.js";
import { clock, duration, make, setStatus } from "./page.js";

const MAX_RECENT = 8;
const HOLD_MS = 3000;
export const COLORS = ["#3b7ddd", "#e08a1e", "#2fa37c", "#c4559b", "#8a6fd6", "#c9504a", "#4aa8c0", "#8c9a2e"];
export const STAGES = {
  queue: "#98a1b0", decode: COLORS[1], tokenize: COLORS[4], inference: COLORS[0], encode: COLORS[2], llm: COLORS[3],
  speakers: COLORS[6], host: COLORS[5],
};

const card = document.querySelector("#requests");
const list = card.querySelector(".requests");
const keyOf = (request) => `${request.id} ${request.created}`;
let rows = [];

// A card above can grow and push another row under a resting mouse, so the row it moved to is remembered.
let aimedAt = null;
document.addEventListener("pointermove", ({ pointerType, target }) => {
  aimedAt = pointerType === "mouse" ? target.closest(".requests li") : null;
});
for (const type of ["wheel", "keydown", "touchstart"]) {
  document.addEventListener(type, () => (aimedAt = null), { passive: true });
}

async function cancel(element, { id, operation }) {
  if (aimedAt && aimedAt !== element) {
    aimedAt = null;
    return setStatus(card, "The page moved under the pointer, so nothing was cancelled.", true);
  }
  if (element.dataset.cancelled) return; // the second click of a double click
  element.dataset.cancelled = "true";
  try {
    await call(`v1/requests/${encodeURIComponent(id)}`, { card, method: "DELETE" });
    setStatus(card, `Cancelled the ${operation} request ${id}.`);
  } catch (error) {
    if (error.code === "not_found") return setStatus(card, `The ${operation} request ${id} had already ended.`);
    delete element.dataset.cancelled;
    setStatus(card, error.message, true);
  }
}

function newRow(request) {
  const { id, key, operation, model } = request;
  const button = make("button", { "aria-label": `Cancel ${operation} ${id}` }, "Cancel");
  const name = make("b", { title: `${id} ${model ?? ""}, by ${key}` }, operation);
  const element = make("li", {}, name, make("span"), make("small"), make("div", { class: "timing" }), button);
  button.onclick = () => cancel(element, request);
  return { key: keyOf(request), element, request, heldUntil: 0 };
}

// When a request began, how much audio or text it has, and whose it is.
function describe({ created, audio_seconds: seconds, tokens, key }) {
  const audio = seconds && `${seconds < 60 ? duration(seconds) : clock(seconds)} of audio`;
  const length = audio || (tokens && `${tokens.toLocaleString()} tokens`);
  return [new Date(1000 * created).toLocaleTimeString(), length, key].filter(Boolean).join(" · ");
}

function draw() {
  const total = ({ request }) => Object.values(request.stages).reduce((sum, each) => sum + each, 0.001);
  const longest = Math.max(...rows.map(total));
  const piece = ([stage, seconds]) =>
    make("i", { style: { background: STAGES[stage], width: `${(100 * seconds) / longest}%` } });
  for (const { element, request } of rows) {
    const [, state, about, timing, button] = element.children;
    const stages = Object.entries(request.stages);
    const words = stages.map(([stage, seconds]) => `${stage} ${duration(seconds)}`);
    const text = [request.error, ...words].filter(Boolean).join(" · ");
    state.textContent = `${request.outcome ?? request.state}, ${duration(request.seconds)}`;
    about.textContent = about.title = describe(request);
    state.classList.toggle("failed", Boolean(request.error));
    timing.replaceChildren(make("div", { class: "bar" }, ...stages.map(piece)), make("small", { title: text }, text));
    button.hidden = Boolean(request.outcome);
  }
}

export function clearRows() {
  rows = [];
  list.replaceChildren();
}

// Marks the open requests as unknown, until the server reports them again.
export function showUnknown() {
  for (const row of rows) row.request = { ...row.request, outcome: row.request.outcome ?? "unknown" };
  draw();
}

// A row with a Cancel button keeps its place, so that a click aimed at it cannot land on another request.
// It keeps the place a while after it ends, and for as long as the mouse then rests on it.
function isHeld(row) {
  const now = performance.now();
  if (!row.request.outcome || (row.heldUntil && row.element.matches(":hover"))) row.heldUntil = now + HOLD_MS;
  if (row.heldUntil < now) row.heldUntil = 0;
  return row.heldUntil > 0;
}

// Shows the open requests and the last to finish. They fill the places that are not held, newest first.
export function showRows(active, recent) {
  const held = rows.map((row) => (isHeld(row) ? row : null));
  const others = new Map([...active, ...recent].map((request) => [keyOf(request), request]));
  for (const row of held.filter(Boolean)) {
    row.request = others.get(row.key) ?? { ...row.request, outcome: row.request.outcome ?? "unknown" };
    others.delete(row.key);
  }
  const heldCount = held.filter(Boolean).length;
  const length = Math.max(active.length + MAX_RECENT, held.findLastIndex(Boolean) + 1);
  const open = active.filter((request) => others.has(keyOf(request))).length;
  const free = [...others.values()].slice(0, Math.max(length - heldCount, open));
  free.sort((a, b) => b.created - a.created);
  // Held rows stay in the document, so that a Cancel button keeps the keyboard focus.
  rows.forEach((row, at) => held[at] || row.element.remove());
  rows = [];
  for (let at = 0; at < held.length || free.length; at++) {
    const row = held[at] ?? (free.length ? newRow(free.shift()) : null);
    if (!row) continue;
    if (!held[at]) list.insertBefore(row.element, list.children[rows.length] ?? null);
    rows.push(row);
  }
  draw();
}
