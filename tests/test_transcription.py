import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.conftest import SENTENCE
from tests.helpers import samples_of, silence, wav, wer, words


def transcribe(client, file, **options):
    return client.audio.transcriptions.create(model="whisper-1", file=file, **options)


def manifest(folder):
    return [json.loads(line) for line in (folder / "manifest.jsonl").read_text().splitlines()]


def test_speech_is_transcribed_back_as_json_and_as_text(client, spoken):
    reply = transcribe(client, spoken)
    assert wer(SENTENCE, reply.text) < 0.25
    assert reply.usage.seconds == np.ceil(len(samples_of(spoken)) / 16_000)
    assert transcribe(client, spoken, response_format="text") == reply.text + "\n"


@pytest.mark.parametrize("language", ["", "auto", "en-US", "EN"])
def test_ordinary_spellings_of_a_language_work(client, spoken, language):
    assert wer(SENTENCE, transcribe(client, spoken, language=language).text) < 0.25


def test_silence_gives_empty_text_without_running_the_model(server, client):
    before = server.metric("batch_size_count", model="openai/whisper-base")
    assert transcribe(client, wav(silence(45))).text == ""
    assert server.metric("batch_size_count", model="openai/whisper-base") == before


def test_long_audio_keeps_every_sentence(client, spoken):
    samples = samples_of(spoken)
    text = transcribe(client, wav(np.concatenate([samples, silence(6)] * 12))).text
    assert text == " ".join(text.split())
    assert len(words(text)) == pytest.approx(12 * len(words(SENTENCE)), abs=6)


def test_parallel_clips_of_real_speech_each_get_their_own_words(client, data):
    rows = manifest(data / "librispeech")[:12]
    files = [(data / "librispeech" / row["audio_filepath"]).read_bytes() for row in rows]
    with ThreadPoolExecutor(12) as pool:
        heard = [reply.text for reply in pool.map(lambda f: transcribe(client, f), files)]
    assert wer(" ".join(row["text"] for row in rows), " ".join(heard)) < 0.15
