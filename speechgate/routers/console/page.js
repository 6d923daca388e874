// DOM helpers. Text is always inserted as text nodes, so user input cannot become markup.

const SVG = new Set(["circle", "line", "text", "title"]);

export function make(tag, attributes = {}, ...children) {
  const element = SVG.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name, value);
  }
  element.append(...children);
  return element;
}

export function setStatus(card, text, failed = false) {
  const status = card.querySelector(".status");
  status.textContent = text;
  status.classList.toggle("failed", failed);
}

export function duration(seconds) {
  return seconds < 1 ? `${Math.round(1000 * seconds)} ms` : `${seconds.toFixed(1)} s`;
}

export function clock(seconds) {
  return new Date(1000 * seconds).toISOString().slice(11, 19).replace(/^00:0?|^0/, "");
}

export function download(blob, name) {
  const href = URL.createObjectURL(blob);
  make("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

const choiceKey = (select) => `speechgate.${select.form.id}.${select.name}`;

export function restoreChoice(select) {
  const chosen = localStorage.getItem(choiceKey(select));
  if ([...select.options].some(({ value }) => value === chosen)) select.value = chosen;
}

document.addEventListener("change", ({ target }) => {
  if (target.matches("select")) localStorage.setItem(choiceKey(target), target.value);
});

// Fills a list from [value, label] pairs. The user's last choice stays selected if it is among them.
export function setOptions(select, pairs) {
  const entries = pairs.length ? pairs : [["", "None is loaded"]];
  select.replaceChildren(...entries.map(([value, label]) => make("option", { value }, label)));
  restoreChoice(select);
}

const running = new WeakMap();

export function stop(card) {
  running.get(card)?.abort();
}

// Aborts the card's previous action, runs `work`, and shows the result in the card's status line.
export async function runAction(card, work) {
  stop(card);
  const controller = new AbortController();
  const began = performance.now();
  running.set(card, controller);
  setStatus(card, "Working…");
  try {
    const note = await work(controller.signal);
    const took = duration((performance.now() - began) / 1000);
    if (!controller.signal.aborted) setStatus(card, `Done in ${took}. ${note ?? ""}`);
  } catch (error) {
    if (!controller.signal.aborted) setStatus(card, error.message, true);
  }
}

export function onSubmit(form, work) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    runAction(form, work);
  });
}
