// The console's entry point. It polls the server's status and fills the model lists.

import { awaitsKey, get } from "./api.js";
import { setOptions } from "./page.js";
import { showRequests } from "./requests.js";
import "./retrieval.js";
import { showVoices } from "./speak.js";
import { showLlmHint } from "./talk.js";
import "./transcribe.js";
import { showUsage } from "./usage.js";

const status = document.querySelector("#server");
let loaded = false;

async function showModels() {
  const { data } = await get("v1/models");
  for (const select of document.querySelectorAll("select[data-task]")) {
    const models = data.filter((model) => model.task === select.dataset.task);
    setOptions(select, models.map(({ id, device }) => [id, `${id} (${device})`]));
  }
  showLlmHint();
  await showVoices();
}

async function refresh() {
  if (document.hidden) loaded = false; // a restart goes unseen while the tab is hidden
  else if (!awaitsKey()) {
    let text = "Ready";
    try {
      await showRequests();
      await showUsage();
      await get("ready");
      if (!loaded) await showModels();
      loaded = true;
    } catch (error) {
      text = awaitsKey() ? "Waiting for a key" : error.message;
      loaded = false; // the server may restart with other models
    }
    if (status.textContent !== text) status.textContent = text;
  }
  setTimeout(refresh, awaitsKey() ? 100 : 1000);
}

refresh();
