// Streams the microphone to a session of /v1/realtime.

import { get, openSocket } from "./api.js";

export const TRANSCRIPTION = "conversation.item.input_audio_transcription";
const MAX_RATE = 48_000; // the highest that /v1/realtime takes
const CLOSE_CAUSES = {
  1008: "The server closed the live connection, because this page stopped reading from it.",
  1011: "The server closed the live connection after a fault. Its log has the details.",
  1012: "The server is shutting down, and closed the live connection.",
};

// Browsers hide why a WebSocket was refused, so the key and the server's state are checked over HTTP.
async function checkServer() {
  await get("v1/requests");
  await get("ready");
}

async function explainClose({ code, reason }, opened) {
  if (reason || CLOSE_CAUSES[code]) throw new Error(reason || CLOSE_CAUSES[code]);
  await checkServer();
  throw new Error(opened
    ? "The live connection was lost."
    : "The live connection was refused. The server may be full, or a proxy may not pass WebSockets on.");
}

const release = (media) => media.getTracks().forEach((track) => track.stop());

// Sends audio until `stopSignal` aborts or the microphone is disconnected. The `client` has:
// - `query` and `session(format)`, which open and configure the session.
// - `receive(event, link)`, which gets each server event. `link` has `send(event)`, the `signal` that
//   ends the audio, and `end()` and `fail(error)`, one of which the client must call to return.
// - Optionally `record(samples, rate)`, which gets the audio that is sent.
export async function streamMicrophone(client, stopSignal) {
  if (!navigator.mediaDevices) throw new Error("Browsers allow the microphone only on localhost or HTTPS.");
  // Until the session has begun, a stop waits neither for the server nor for the browser's question.
  let begun = false;
  const stoppedEarly = new Promise((resolve) => onAbort(stopSignal, () => begun || resolve()));
  await Promise.race([checkServer(), stoppedEarly]);
  if (stopSignal.aborted) return;
  const asked = navigator.mediaDevices.getUserMedia({ audio: true });
  const media = await Promise.race([asked, stoppedEarly]).catch((error) => {
    throw new Error(`The microphone cannot be used: ${error.message}`);
  });
  if (!media) return void asked.then(release, () => {});
  const unplugged = new AbortController();
  media.getTracks()[0].onended = () => unplugged.abort();
  const signal = AbortSignal.any([stopSignal, unplugged.signal]);
  onAbort(signal, () => release(media));
  const context = new AudioContext(); // some browsers record only at the device's own sample rate
  const factor = Math.ceil(context.sampleRate / MAX_RATE);
  const rate = Math.round(context.sampleRate / factor);
  let socket;
  try {
    await context.audioWorklet.addModule(new URL("capture.js", import.meta.url));
    const options = { channelCount: 1, channelCountMode: "explicit", processorOptions: { factor } };
    const capture = new AudioWorkletNode(context, "capture", options);
    socket = openSocket(`v1/realtime?${new URLSearchParams(client.query)}`);
    const send = (event) => socket.readyState === WebSocket.OPEN && socket.send(JSON.stringify(event));
    let opened = false;
    socket.onopen = () => {
      opened = true;
      send({ type: "session.update", session: client.session({ type: "audio/pcm", rate }) });
      context.createMediaStreamSource(media).connect(capture);
    };
    capture.port.onmessage = ({ data }) => {
      if (signal.aborted) return;
      client.record?.(data, rate);
      const audio = btoa(String.fromCharCode(...new Uint8Array(data.buffer)));
      send({ type: "input_audio_buffer.append", audio });
    };
    await new Promise((end, fail) => {
      socket.onclose = (event) => explainClose(event, opened).catch(fail);
      socket.onmessage = ({ data }) => {
        const event = JSON.parse(data);
        begun ||= event.type === "session.updated";
        client.receive(event, { send, signal, end, fail });
      };
      stoppedEarly.then(end);
    });
    if (unplugged.signal.aborted) throw new Error("The microphone was disconnected.");
  } finally {
    if (socket) socket.onclose = socket.onmessage = null;
    socket?.close();
    release(media);
    context.close();
  }
}

export function onAbort(signal, action) {
  if (signal.aborted) action();
  else signal.addEventListener("abort", action);
}
