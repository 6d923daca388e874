// The Talk card: a spoken conversation with the LLM, over a Realtime session.

import { TRANSCRIPTION, onAbort, streamMicrophone } from "./microphone.js";
import { duration, make, restoreChoice, setStatus } from "./page.js";
import { Playback } from "./playback.js";
import { COLORS } from "./rows.js";

const STAGES = ["transcript", "LLM", "voice"];
const card = document.querySelector("#talk");
const log = card.querySelector(".conversation");
const { instructions, llm, agentVoice, detection, start, interrupt } = card.elements;
let stopper = null;

restoreChoice(detection);

export function showLlmHint() {
  card.querySelector(".hint").hidden = Boolean(llm.value);
}

function addLine(who) {
  const line = { text: make("span", { dir: "auto" }) };
  line.row = make("li", {}, make("b", {}, who), line.text);
  log.append(line.row);
  return line;
}

// `times` has the end of the person's turn, and then the end of each stage. The LLM may start before
// the transcript is final, so a stage counts only the wait that it adds.
function stageTimes([began, ...ends]) {
  let reached = began;
  const seconds = STAGES.map((_, at) => {
    const wait = Math.max(0, (ends[at] ?? 0) - reached);
    reached += wait;
    return wait / 1000;
  });
  const parts = seconds.map((each, at) => make("i", { style: { flex: each * 1000, background: COLORS[at] } }));
  const stages = STAGES.map((name, at) => `${name} ${duration(seconds[at])}`.replaceAll(" ", "\u00a0")).join(" · ");
  const text = `First audio after ${duration((reached - began) / 1000)}: ${stages}`;
  return make("small", {}, make("div", { class: "bar" }, ...parts), text);
}

class Conversation {
  playback = new Playback(() => this.showState());
  #lines = new Map(); // by item id
  #times = [];
  #answer = null; // the latest response: its `line`, its `item` id, and whether it is `done` or `cut`
  #link = null; // set once the server has accepted the session's settings

  query = { model: "gpt-realtime" };

  session = (format) => ({
    type: "realtime",
    model: llm.value || undefined,
    instructions: instructions.value,
    audio: {
      input: { format, turn_detection: { type: detection.value } },
      output: { voice: agentVoice.value || undefined },
    },
  });

  get #answering() {
    return Boolean(this.#answer && !this.#answer.cut && (!this.#answer.done || this.playback.playing));
  }

  showState() {
    if (document.activeElement === interrupt && !this.#answering) start.focus();
    interrupt.disabled = !this.#answering;
    const state = this.playback.playing ? "Speaking… Talk to interrupt." : this.#answering ? "Thinking…" : "Listening…";
    if (card.querySelector(".status").textContent !== state) setStatus(card, state);
  }

  // Stops the answer, and has the server forget the part of it that was not played.
  interrupt(cancel) {
    if (!this.#answering) return;
    const answer = this.#answer;
    const played = this.playback.stop();
    answer.cut = true;
    if (cancel && !answer.done) this.#link.send({ type: "response.cancel" });
    if (answer.item) {
      const item = { item_id: answer.item };
      const end = { content_index: 0, audio_end_ms: Math.floor(1000 * played) };
      this.#link.send({ type: "conversation.item.truncate", ...item, ...end });
      this.#link.send({ type: "conversation.item.retrieve", ...item });
    }
    if (played) answer.line.row.append(make("small", {}, `Interrupted after ${duration(played)}`));
    else answer.line.row.remove();
    this.showState();
  }

  receive(event, link) {
    const following = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
    if (event.type === "session.updated") onAbort((this.#link = link).signal, link.end);
    if (event.type === "error" && !this.#link) link.fail(new Error(event.error.message));
    else if (event.type.startsWith("response.")) this.#onResponse(event);
    else this.#onConversation(event);
    if (this.#link) this.showState();
    if (following) log.scrollTop = log.scrollHeight;
  }

  #onConversation({ type, item_id: id, item, transcript, error }) {
    if (type === "input_audio_buffer.speech_started") {
      this.interrupt(false); // the server cancels the response by itself
      this.#lines.set(id, addLine("You"));
    }
    if (type === "input_audio_buffer.speech_stopped") this.#times = [performance.now()];
    const line = this.#lines.get(id ?? item?.id);
    if (type === `${TRANSCRIPTION}.failed`) line?.row.remove();
    if (type === `${TRANSCRIPTION}.completed`) {
      this.#times[1] = performance.now();
      if (transcript.trim()) line?.text.replaceChildren(transcript);
      else line?.row.remove();
    }
    if (type === "conversation.item.retrieved") line?.text.replaceChildren(item.content[0]?.transcript ?? "");
    // An answer may end just before the request to cancel it arrives.
    if (error && error.code !== "response_cancel_not_active") log.append(make("li", { class: "failed" }, error.message));
  }

  #onResponse({ type, item_id: id, delta, response }) {
    if (type === "response.created") {
      if (!this.playback.playing) this.playback.stop(); // counts the played time from zero again
      this.#answer = { line: addLine("Agent"), times: this.#times };
    }
    const answer = this.#answer;
    if (!answer || answer.cut) return;
    if (id) this.#lines.set((answer.item = id), answer.line);
    if (type === "response.output_audio_transcript.delta") {
      answer.times[2] ??= performance.now();
      answer.line.text.append(delta);
    }
    if (type === "response.output_audio.delta") {
      this.playback.add(delta);
      if (!answer.times[3]) {
        answer.times[3] = performance.now();
        answer.line.row.append(stageTimes(answer.times));
      }
    }
    if (type === "response.done") {
      answer.done = true;
      const failure = response.status_details?.error;
      if (failure) answer.line.text.append(" ", make("span", { class: "failed" }, failure.message ?? failure.code));
      else if (!answer.line.text.textContent) answer.line.row.remove();
    }
  }
}

function setRunning(running) {
  for (const setting of [instructions, llm, agentVoice, detection]) setting.disabled = running;
  start.textContent = running ? "Stop talking" : "Start talking";
  interrupt.disabled = true;
}

card.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (stopper) return stopper.abort();
  stopper = new AbortController();
  const conversation = new Conversation();
  interrupt.onclick = () => conversation.interrupt(true);
  log.replaceChildren();
  setRunning(true);
  setStatus(card, "Connecting…");
  await streamMicrophone(conversation, stopper.signal).then(
    () => setStatus(card, "The conversation has ended."),
    (error) => setStatus(card, error.message, true),
  );
  conversation.playback.close();
  stopper = null;
  setRunning(false);
});
