// Shows a call as a curl command, and copies it.

import { setText } from "./page.js";

const shellQuote = (text) => `'${text.replaceAll("'", "'\\''")}'`;

export function showCommand(card, url, needsKey, { method, json, form, saveAs } = {}) {
  // With a file to save, --fail-with-body would write the error into it.
  const lines = [`curl ${saveAs ? "--fail" : "--fail-with-body"} ${method ? `-X ${method} ` : ""}${shellQuote(url)}`];
  if (needsKey) lines.push('-H "Authorization: Bearer $SPEECHGATE_API_KEY"');
  if (json) lines.push("-H 'Content-Type: application/json'", `-d ${shellQuote(JSON.stringify(json))}`);
  for (const [name, value] of Object.entries(form ?? {})) {
    if (value instanceof File) {
      lines.push(`-F ${shellQuote(`${name}=@"${value.name.replace(/["\\]/g, "\\$&")}"`)}`);
    } else if (value) lines.push(`--form-string ${shellQuote(`${name}=${value}`)}`);
  }
  if (saveAs) lines.push(`-o ${shellQuote(`./${saveAs}`)}`);
  setText(card.querySelector(".curl"), lines.join(" \\\n  "));
}

async function copy(element) {
  try {
    await navigator.clipboard.writeText(element.textContent);
    return true;
  } catch {
    // Browsers offer navigator.clipboard only on localhost or HTTPS.
    getSelection().selectAllChildren(element);
    return document.execCommand("copy");
  }
}

for (const button of document.querySelectorAll(".command button")) {
  button.addEventListener("click", async () => {
    button.textContent = (await copy(button.previousElementSibling)) ? "Copied" : "Press Ctrl+C";
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
}
