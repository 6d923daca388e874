// The usage card: what each key has used of each model.

import { get, showCurl } from "./api.js";
import { make, setStatus } from "./page.js";

const PATH = "v1/usage";
const UNITS = { requests: "Requests", audio_seconds: "Audio, s", characters: "Characters", tokens: "Tokens" };

const card = document.querySelector("#usage");
let shown = null;

function row(usage) {
  const amount = ([unit, label]) =>
    make("td", { "data-label": label }, usage[unit].toLocaleString(undefined, { maximumFractionDigits: 1 }));
  const name = (text) => make("th", { scope: "row", dir: "auto" }, text);
  return make("tr", {}, name(usage.key), name(usage.model), ...Object.entries(UNITS).map(amount));
}

addEventListener("signout", () => {
  shown = null;
  card.querySelector("tbody").replaceChildren();
});

export async function showUsage() {
  const { data } = await get(PATH);
  showCurl(card, PATH);
  // Drawing the same rows again would clear the user's selection.
  if (shown === JSON.stringify(data)) return;
  shown = JSON.stringify(data);
  card.querySelector("tbody").replaceChildren(...data.map(row));
  setStatus(card, data.length ? "" : "Nothing has been used yet.");
}
