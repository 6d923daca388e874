// Transcribes the microphone live, and keeps the recording as a WAV file.

import { TRANSCRIPTION, onAbort, streamMicrophone } from "./microphone.js";

function wavFile(chunks, rate) {
  const size = chunks.reduce((sum, chunk) => sum + chunk.byteLength, 0);
  const words = (...values) => new Uint32Array(values);
  const mono16Bit = words(16, 0x0001_0001, rate, 2 * rate, 0x0010_0002);
  const header = ["RIFF", words(size + 36), "WAVEfmt ", mono16Bit, "data", words(size)];
  return new File([...header, ...chunks], "recording.wav", { type: "audio/wav" });
}

// Records until `stopSignal` aborts, and returns once every turn is transcribed.
export async function dictate(transcription, stopSignal, on) {
  const pendingTurns = new Set();
  const chunks = [];
  let rate;
  let flushed = false;

  function receive({ type, item_id: id, delta, transcript, error }, { send, signal, end, fail }) {
    if (type === "session.updated") {
      on.listening();
      onAbort(signal, () => {
        send({ type: "input_audio_buffer.commit" });
        send({ type: "input_audio_buffer.clear" }); // the `cleared` reply follows the last committed turn
      });
    }
    if (type === "error" && error.code !== "input_audio_buffer_commit_empty") fail(new Error(error.message));
    if (type === "input_audio_buffer.committed") pendingTurns.add(id);
    if (type === "input_audio_buffer.cleared") flushed = true;
    if (type === `${TRANSCRIPTION}.delta`) on.transcript(id, delta, false);
    if (type === `${TRANSCRIPTION}.completed`) on.transcript(id, transcript, true);
    if (type === `${TRANSCRIPTION}.failed`) on.failed(error.message);
    if (type === `${TRANSCRIPTION}.completed` || type === `${TRANSCRIPTION}.failed`) pendingTurns.delete(id);
    if (flushed && !pendingTurns.size) end();
  }

  try {
    await streamMicrophone({
      query: { intent: "transcription" },
      session: (format) => ({ type: "transcription", audio: { input: { format, transcription } } }),
      receive,
      record(samples, sampleRate) {
        chunks.push(samples);
        rate = sampleRate;
      },
    }, stopSignal);
  } finally {
    const seconds = chunks.reduce((sum, chunk) => sum + chunk.length, 0) / rate;
    if (chunks.length) on.recorded(wavFile(chunks, rate), seconds);
  }
}
