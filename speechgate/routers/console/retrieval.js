// The embeddings and rerank cards.

import { call, jsonOf } from "./api.js";
import { make, onSubmit } from "./page.js";

const MAX_CELLS = 10_000;

const dot = (a, b) => a.reduce((sum, value, at) => sum + value * b[at], 0);

function lines(box, name) {
  if (!box.value.trim()) throw new Error(`The ${name} box is empty.`);
  return box.value.split("\n").filter((line) => line.trim());
}

function showScores(card, rows) {
  const items = rows.map(([score, text]) =>
    make("li", {}, make("b", {}, score.toFixed(3)),
      make("meter", { value: score, "aria-hidden": "true" }), make("span", { dir: "auto" }, text)));
  card.querySelector(".scores").replaceChildren(...items);
}

// Makes a table of cosine similarities, with a row for each text and a column for each of the first `width`.
function similarities(texts, vectors, width) {
  const norms = vectors.map((vector) => Math.sqrt(dot(vector, vector)));
  const columns = [...Array(width).keys()];
  const cell = (row, column) => {
    const cosine = dot(vectors[row], vectors[column]) / (norms[row] * norms[column]);
    const background = `color-mix(in srgb, var(--accent) ${Math.round(35 * Math.max(0, cosine))}%, transparent)`;
    return make("td", { style: { background } }, cosine.toFixed(3));
  };
  const head = columns.map((column) => make("th", { scope: "col", title: texts[column] }, column + 1));
  const rows = texts.map((text, row) =>
    make("tr", {}, make("th", { scope: "row" }, `${row + 1}. `, make("bdi", {}, text)),
      ...columns.map((column) => cell(row, column))));
  return make("table", {}, make("tr", {}, make("td"), ...head), ...rows);
}

function truncated(reply) {
  const count = Number(reply.headers.get("x-truncated-inputs"));
  return count ? `${count} cut to fit the model.` : "";
}

const embed = document.querySelector("#embed");
onSubmit(embed, { input: "the Texts box" }, async (signal) => {
  const json = { model: embed.elements.model.value, input: lines(embed.elements.input, "Texts") };
  const scores = embed.querySelector(".scores");
  scores.replaceChildren();
  const reply = await call("v1/embeddings", { card: embed, signal, json });
  const vectors = (await jsonOf(reply)).data.map((each) => each.embedding);
  const width = Math.min(vectors.length, Math.ceil(MAX_CELLS / vectors.length));
  scores.replaceChildren(similarities(json.input, vectors, width));
  const cut = width < vectors.length ? `The table has room to compare with the first ${width} texts only. ` : "";
  return `Cosine similarity in ${vectors[0].length} dimensions. ${cut}${truncated(reply)}`;
});

const rerank = document.querySelector("#rerank");
onSubmit(rerank, { query: "the Query box", documents: "the Documents box" }, async (signal) => {
  const { model, query, documents } = rerank.elements;
  const json = { model: model.value, query: query.value, documents: lines(documents, "Documents") };
  showScores(rerank, []);
  const reply = await call("v1/rerank", { card: rerank, signal, json });
  const { results } = await jsonOf(reply);
  showScores(rerank, results.map((each) => [each.relevance_score, json.documents[each.index]]));
  return truncated(reply);
});
