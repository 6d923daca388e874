"""The transcription routes through the OpenAI SDK, which here checks every reply's shape."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import httpx
import numpy as np
import openai
import pytest

from benchmarks.harness.audio import (
    SENTENCE,
    encode,
    manifest,
    samples_of,
    silence,
    stock_speech,
    wav,
    wer,
    words,
)
from benchmarks.harness.server import run, wait_for
from tests.support.helpers import error_of

ROUTE = "/v1/audio/transcriptions"
TIMED = {"response_format": "verbose_json", "timestamp_granularities": ["word", "segment"]}
PHRASES = (
    "We will stay at home.",
    "Please bring some water.",
    "The weather is cold today.",
    "My brother works in the city.",
)


@pytest.fixture(scope="module")
def strict(server):
    url = f"{server.url}/v1"
    return openai.OpenAI(base_url=url, api_key="-", max_retries=0, _strict_response_validation=True)


@pytest.fixture(scope="module")
def transcribe(strict):
    return lambda file, **options: strict.audio.transcriptions.create(
        model="whisper-1", file=file, **options
    )


@pytest.fixture(scope="module")
def speech(spoken):
    return samples_of(spoken)


def subtitle_words(text):
    return words(re.sub(r"^WEBVTT$|^(\d+\n)?.* --> .*$", "", text, flags=re.M))


def test_speech_is_transcribed_back_as_json_and_as_text(transcribe, spoken, speech):
    reply = transcribe(spoken)
    assert wer(SENTENCE, reply.text) < 0.25
    assert (reply.usage.seconds, reply.languages[0].code) == (np.ceil(len(speech) / 16_000), "en")
    assert transcribe(spoken, response_format="text") == reply.text + "\n"


@pytest.mark.parametrize("language", ["", "auto", "en-US", "EN", "English"])
def test_ordinary_spellings_of_a_language_work(transcribe, spoken, language):
    assert wer(SENTENCE, transcribe(spoken, language=language).text) < 0.25


def test_a_file_is_known_by_its_content_and_needs_no_content_length(server, speech):
    files = {"file": ("notes.txt", encode(speech, "webm", "libopus"), "text/plain")}
    built = httpx.Request("POST", server.url, files=files)
    headers = {"content-type": built.headers["content-type"]}
    reply = server.http.post(ROUTE, content=iter([built.read()]), headers=headers)
    assert "content-length" not in reply.request.headers
    assert wer(SENTENCE, reply.json()["text"]) < 0.25


@pytest.mark.parametrize("samples", [silence(45), silence(0)], ids=["silence", "no samples"])
def test_no_speech_is_empty_in_every_format_without_the_model(server, transcribe, samples):
    before = server.metric("batch_size_count", model="openai/whisper-base")
    file = wav(samples)
    assert transcribe(file).text == transcribe(file, response_format="srt") == ""
    assert transcribe(file, response_format="vtt") == "WEBVTT\n\n"
    verbose = transcribe(file, **TIMED)
    assert (verbose.segments, verbose.words, verbose.duration) == ([], [], len(samples) / 16_000)
    assert [event.text for event in transcribe(file, stream=True)] == [""]
    assert server.metric("batch_size_count", model="openai/whisper-base") == before


def test_noise_and_music_give_empty_text(transcribe, data):
    files = [row["path"].read_bytes() for row in manifest(data / "wild") if row["text"] == ""]
    hiss = np.random.default_rng(0).normal(size=20 * 16_000)
    files += [wav(hiss * level) for level in (0.001, 0.2)]
    assert [transcribe(file).text for file in files] == [""] * len(files)


def test_generated_noise_and_tones_give_empty_text(transcribe):
    time = np.arange(5 * 16_000) / 16_000
    hiss = np.random.default_rng(0).normal(size=len(time))

    def tones(*hertz):
        return 0.3 * np.sin(2 * np.pi * np.outer(time, hertz)).mean(axis=1)

    sounds = {
        "faint hiss": 0.001 * hiss,
        "loud hiss": 0.2 * hiss,
        "mains hum": tones(50, 100, 150),
        "busy signal": tones(480, 620) * (time % 1 < 0.5),
        "plucked chord": tones(262, 330, 392) * np.exp(-4 * (time % 1)),
    }
    heard = {name: transcribe(wav(sound)).text for name, sound in sounds.items()}
    assert heard == dict.fromkeys(sounds, "")


@pytest.mark.parametrize("word", ["yes", "seven", "stop"])
def test_a_synthesized_word_is_heard_by_itself(transcribe, word):
    heard = words(transcribe(stock_speech(f"{word}.")).text)
    assert [each.replace("7", "seven") for each in heard] == [word]


def test_quiet_speech_is_heard(transcribe, speech):
    assert wer(SENTENCE, transcribe(wav(speech * 0.003)).text) < 0.25


def test_one_word_clips_are_heard(transcribe, data):
    clips = [row["path"] for row in manifest(data / "wild") if row.get("kind") == "short"]
    assert [clip.name for clip in clips if not transcribe(clip.read_bytes()).text] == []


def test_parallel_clips_get_the_words_that_they_get_alone(transcribe, data):
    rows = [row for row in manifest(data / "librispeech") if row["duration"] < 5][:12]
    files = [row["path"].read_bytes() for row in rows]
    with ThreadPoolExecutor(12) as pool:
        heard = [reply.text for reply in pool.map(transcribe, files)]
    assert wer(" ".join(row["text"] for row in rows), " ".join(heard)) < 0.15
    assert wer(" ".join(transcribe(file).text for file in files), " ".join(heard)) < 0.02


def test_parallel_requests_each_get_their_own_words(transcribe):
    with ThreadPoolExecutor(len(PHRASES)) as pool:
        replies = pool.map(transcribe, [stock_speech(phrase) for phrase in PHRASES])
    assert max(wer(said, reply.text) for said, reply in zip(PHRASES, replies, strict=True)) < 0.25


def test_words_and_subtitles_are_timed_where_their_phrases_were_put(transcribe):
    track, spans = silence(24), []
    for phrase, start in zip(PHRASES, (1.5, 5, 13.7, 20), strict=True):
        samples = samples_of(stock_speech(phrase))
        track[int(start * 16_000) :][: len(samples)] = samples
        spans.append(start + np.flatnonzero(np.abs(samples) > 0.02)[[0, -1]] / 16_000)
    reply = transcribe(wav(track), **TIMED)
    for phrase, (start, end) in zip(PHRASES, spans, strict=True):
        inside = [word for word in reply.words if start - 0.4 < word.start < end]
        assert wer(phrase, " ".join(word.word for word in inside)) < 0.25
        assert (inside[0].start, inside[-1].end) == pytest.approx((start, end), abs=0.4)
    srt = transcribe(wav(track), response_format="srt")
    assert subtitle_words(srt) == words(reply.text)
    cues = [float(".".join(at)) for at in re.findall(r"(\d+),(\d+) -->", srt)]
    assert cues == pytest.approx([start for start, _ in spans], abs=0.4)


def test_times_do_not_drift_over_five_minutes(transcribe, speech):
    lap = np.append(speech, silence(30.3))[: int(30.3 * 16_000)]
    reply = transcribe(wav(np.tile(lap, 10)), **TIMED)
    starts = [word.start for word in reply.words if word.word == "over"]
    assert np.diff(starts) == pytest.approx([30.3] * 9, abs=0.1)
    assert starts[-1] - starts[0] == pytest.approx(9 * 30.3, abs=0.1)
    assert reply.words[0].start < 0.4


def test_every_format_of_a_chapter_has_the_same_words_at_their_true_times(transcribe, data):
    [row] = [row for row in manifest(data / "wild") if row.get("kind") == "long"]
    sentences = [each for each in row["segments"] if each["end"] < 65]  # three windows' worth
    said = " ".join(each["text"] for each in sentences)
    file = wav(samples_of(row["path"].read_bytes())[: int(sentences[-1]["end"] * 16_000)])
    plain, verbose = transcribe(file).text, transcribe(file, include=["subtitles"], **TIMED)
    assert wer(said, plain) < 0.1
    assert verbose.text == plain == "".join(each.text for each in verbose.segments).strip()
    assert words(" ".join(word.word for word in verbose.words)) == words(plain)
    assert subtitle_words(verbose.subtitles["srt"]) == words(plain)
    assert all(a.start <= a.end <= b.start for a, b in pairwise(verbose.words))
    placed = [
        " ".join(w.word for w in verbose.words if s["start"] <= (w.start + w.end) / 2 < s["end"])
        for s in sentences
    ]
    wrong = [
        wer(s["text"], t) * len(words(s["text"])) for s, t in zip(sentences, placed, strict=True)
    ]
    assert sum(wrong) / len(words(said)) < 0.1


def test_a_stream_sends_only_new_text_and_ends_with_the_whole(transcribe, speech):
    file = wav(np.tile(np.append(speech, silence(5)), 3))
    *deltas, done = transcribe(file, stream=True, include=["logprobs"])
    assert len(deltas) >= 3
    assert "".join(event.delta for event in deltas) == done.text == transcribe(file).text
    assert done.usage.output_tokens == len(done.logprobs)
    assert done.usage.input_tokens == pytest.approx(50 * len(samples_of(file)) / 16_000, abs=1)
    assert done.usage.total_tokens == done.usage.input_tokens + done.usage.output_tokens
    assert subtitle_words(transcribe(file, response_format="vtt")) == words(done.text)


def test_bad_audio_is_a_400_also_when_streaming(transcribe):
    with pytest.raises(openai.BadRequestError, match="not audio"):
        transcribe(b"words" * 100, stream=True)


def test_logprobs_spell_the_text(transcribe, spoken):
    reply = transcribe(spoken, include=["logprobs"])
    spelled = bytes(int(byte) for token in reply.logprobs for byte in token.bytes)
    assert spelled.decode().strip() == reply.text
    assert -1 < np.mean([token.logprob for token in reply.logprobs]) < 0


@pytest.mark.parametrize(
    "fields",
    [
        {"timestamp_granularities": "word"},
        {"timestamp_granularities[]": ["segment", "word"]},
        {"timestamp_granularities[0]": "word", "chunking_strategy": "auto"},
        {"timestamp_granularities": '["word"]', "chunking_strategy": '{"type": "server_vad"}'},
    ],
)
def test_lists_and_objects_are_read_however_a_client_spells_them(server, spoken, fields):
    fields = fields | {"response_format": "verbose_json", "temperature": "", "stream": "False"}
    reply = server.http.post(ROUTE, files={"file": spoken}, data=fields).json()
    assert "over" in [word["word"] for word in reply["words"]]
    assert (reply["language"], type(reply["duration"])) == ("english", float)


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"language": "en", "languages[]": "de"}, "languages"),
        ({"languages[]": ["en", "xx"]}, "languages"),
        ({"timestamp_granularities[]": "word"}, "timestamp_granularities"),
        ({"include[]": "logprobs", "response_format": "srt"}, "include"),
        ({"stream": "true", "response_format": "vtt"}, "stream"),
        ({"chunking_strategy[threshold]": "2"}, "chunking_strategy"),
        ({"chunking_strategy": "{"}, "chunking_strategy"),
        ({"temperature": "nan"}, "temperature"),
    ],
)
def test_options_that_cannot_be_honoured_are_refused(server, spoken, fields, param):
    reply = server.http.post(ROUTE, files={"file": spoken}, data=fields)
    assert error_of(reply, 400)["param"] == param


def test_a_chunking_strategy_moves_the_cuts(transcribe, speech):
    other = samples_of(stock_speech("We will stay at home."))
    file = wav(np.concatenate([speech, silence(1.5), other]))
    eager = {"type": "server_vad", "silence_duration_ms": 800}
    for strategy, windows in (("auto", 1), (eager, 2)):
        segments = transcribe(file, chunking_strategy=strategy, **TIMED).segments
        assert len({segment.seek for segment in segments}) == windows


def test_keywords_and_a_prompt_steer_the_spelling(transcribe, data):
    file = (data / "wild/short/common_voice_en_22058266.mp3").read_bytes()
    assert "FireFox" not in transcribe(file).text
    assert "FireFox" in transcribe(file, keywords=["FireFox"]).text
    assert "FireFox" in transcribe(file, prompt="We like the FireFox browser.").text


def test_keywords_and_a_prompt_steer_the_spelling_of_a_synthesized_name(transcribe):
    file = stock_speech("I had lunch with Catherine today.")
    assert "Kathryn" not in transcribe(file).text
    assert "Kathryn" in transcribe(file, keywords=["Kathryn"]).text
    assert "Kathryn" in transcribe(file, prompt="My friend Kathryn is in town.").text


def test_a_huge_prompt_with_keywords_leaves_room_for_the_text(transcribe, spoken):
    prompt = "<|endoftext|> Some earlier words were said here. " * 500
    reply = transcribe(spoken, prompt=prompt, keywords=[f"name{n}" for n in range(300)])
    assert wer(SENTENCE, reply.text) < 0.5


def test_language_is_detected_on_speech_after_music_and_can_be_restricted(transcribe, data):
    music = samples_of((data / "wild/music_vibe_ace.ogg").read_bytes())
    german = (data / "multilingual/fleurs-de-000.ogg").read_bytes()
    late = transcribe(wav(np.append(music, samples_of(german))), **TIMED)
    assert (late.language, late.words[0].start > 61) == ("german", True)
    assert transcribe(german, languages=["nl", "ja"]).languages[0].code == "nl"


def test_language_is_detected_on_speech_after_a_long_tone(transcribe, speech):
    tone = 0.1 * np.sin(2 * np.pi * 440 * np.arange(35 * 16_000) / 16_000)
    late = transcribe(wav(np.append(tone, speech)), **TIMED)
    assert (late.language, wer(SENTENCE, late.text) < 0.25) == ("english", True)
    assert late.words[0].start == pytest.approx(35, abs=0.6)


@pytest.mark.filterwarnings("ignore:deprecated")  # at OpenAI
def test_translation_is_english(strict, data):
    file = (data / "multilingual/fleurs-fr-000.ogg").read_bytes()
    create = strict.audio.translations.create
    reply = create(model="whisper-1", file=file, response_format="verbose_json")
    assert (reply.language, "the accident" in reply.text.lower()) == ("english", True)
    assert create(model="whisper-1", file=file).text == reply.text


def test_a_script_without_spaces_has_whole_characters_for_words(transcribe, data):
    reply = transcribe((data / "multilingual/fleurs_ja_1837_clip4.wav").read_bytes(), **TIMED)
    assert len(reply.words) > 20
    assert "".join(word.word for word in reply.words) == reply.text.replace(" ", "")


def test_each_channel_is_a_speaker_in_order_of_time(transcribe, speech):
    turn = np.append(speech, silence(4))
    call = wav(np.concatenate([np.outer(turn, side) for side in ([1, 0], [0, 1], [1, 0])]))
    reply = transcribe(call, response_format="diarized_json")
    assert [segment.speaker for segment in reply.segments] == ["A", "B", "A"]
    events = transcribe(
        call, response_format="diarized_json", stream=True, known_speaker_names=["agent", "caller"]
    )
    speakers = [event.speaker for event in events if event.type == "transcript.text.segment"]
    assert speakers == ["agent", "caller", "agent"]
    assert len(words(transcribe(call).text)) == pytest.approx(3 * len(words(SENTENCE)), abs=3)


def test_two_people_talking_at_once_are_told_apart(transcribe, data):
    [row] = [row for row in manifest(data / "wild") if row.get("kind") == "stereo"]
    segments = transcribe(row["path"].read_bytes(), response_format="diarized_json").segments
    for speaker, expected in zip("AB", row["channel_text"], strict=True):
        assert wer(expected, " ".join(s.text for s in segments if s.speaker == speaker)) < 0.3


def test_two_synthesized_phrases_said_at_once_are_told_apart(transcribe):
    call = np.zeros((4 * 16_000, 2))
    for channel, phrase in enumerate(PHRASES[:2]):
        samples = samples_of(stock_speech(phrase))
        call[: len(samples), channel] = samples
    segments = transcribe(wav(call), response_format="diarized_json").segments
    for speaker, phrase in zip("AB", PHRASES[:2], strict=True):
        assert wer(phrase, " ".join(s.text for s in segments if s.speaker == speaker)) < 0.25


@pytest.mark.parametrize("gains", [[1], [1, 1]], ids=["mono", "dual mono"])
def test_mono_cannot_be_diarized(transcribe, speech, gains):
    with pytest.raises(openai.BadRequestError, match="is mono"):
        transcribe(wav(np.outer(speech, gains)), response_format="diarized_json")


def test_bazarr_gets_subtitles_and_a_language_from_raw_pcm(server, speech):
    files = {"audio_file": wav(np.append(silence(40), speech))[44:]}
    query = {"task": "transcribe", "language": "en", "output": "srt", "encode": "false"}
    srt = server.http.post("/asr", params=query, files=files).text
    assert re.match(r"1\n00:00:(39|40),\d{3} --> ", srt)
    assert wer(SENTENCE, " ".join(subtitle_words(srt))) < 0.25
    found = server.http.post("/detect-language", params={"encode": "false"}, files=files).json()
    assert (found["detected_language"], found["language_code"]) == ("english", "en")
    quiet = server.http.post("/detect-language", files={"audio_file": wav(silence(5))})
    assert quiet.json()["language_code"] == "und"
    bad = server.http.post("/asr", params={"output": "doc"}, files=files)
    assert error_of(bad, 400)["param"] == "output"


@pytest.mark.parametrize("stream", ["false", "true"])
def test_hanging_up_on_a_long_file_stops_the_work(server, speech, stream):
    def windows():
        return server.metric("batch_size_sum", model="openai/whisper-base")

    before, cancelled = windows(), server.metric("requests_total", outcome="cancelled")
    file = wav(np.tile(np.append(speech, silence(4)), 200))
    with httpx.Client(base_url=server.url, timeout=httpx.Timeout(30, read=1)) as http:
        try:
            with http.stream("POST", ROUTE, files={"file": file}, data={"stream": stream}):
                pass
        except httpx.ReadTimeout:
            pass
    wait_for(lambda: server.metric("requests_total", outcome="cancelled") > cancelled)
    server.http.post("/v1/embeddings", json={"input": "waits for any running batch"})
    stopped_at = windows()
    server.http.post("/v1/embeddings", json={"input": ["and takes turns with any more"] * 200})
    assert windows() == stopped_at < before + 200


@pytest.mark.parametrize("flags", [[], ["--stream", "--clients=2"]])
def test_bench_reports_speed_errors_and_wer(server, spoken, speech, tmp_path, flags):
    (tmp_path / "a.wav").write_bytes(spoken)
    (tmp_path / "bad.wav").write_bytes(b"words" * 100)
    row = json.dumps({"audio_filepath": "a.wav", "text": f"{SENTENCE} {SENTENCE}"})
    (tmp_path / "set.jsonl").write_text(f"{row}\r\n\r\n{row}\r\n", "utf-16")
    command = ["bench", "transcribe", tmp_path / "set.jsonl", tmp_path / "bad.wav", *flags]
    result = run(*command, "--url", server.url, "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["requests"], report["errors"]) == (1, 3, 1)
    assert report["audio_seconds"] == pytest.approx(2 * len(speech) / 16_000, abs=0.01)
    assert report["rtf"] == report["wall_seconds"] / report["audio_seconds"]
    assert 0.5 <= report["wer"] < 0.65
    assert report["latency_seconds"].keys() == {"mean", "variance", "p50", "p90", "p95", "p99"}
    assert ("first_output_seconds" in report) == bool(flags)
    table = run(*command, "--url", f"{server.url}/v1/").stdout
    assert re.search(r"HTTP 400: 'file' is not audio.*\nRTF +0\.", table, re.S)


def test_a_failure_in_mid_stream_is_an_error_event(transcribe, speech):
    file = wav(np.tile(np.append(speech, silence(4)), 200))
    with pytest.raises(openai.APIError, match="x-request-timeout"):
        list(transcribe(file, stream=True, extra_headers={"x-request-timeout": "1"}))
