"""`speechgate transcribe`, in process and against real servers."""

import json
import os
import pty
import re
import signal
import subprocess
import termios
from functools import partial

import numpy as np
import psutil
import pytest

from benchmarks.harness.audio import samples_of, wav
from benchmarks.harness.outside import free_port
from benchmarks.harness.server import COMMAND, environment, only, run, serve
from tests.support.server import stops_with
from tests.support.speaker_models import spectrum_model

MODEL = "--stt=openai/whisper-base"
ODD_NAME = os.fsdecode(b"caf\xe9 \x1b[31m\n'one'")


def contents(folder):
    files = (each for each in folder.rglob("[!.]*") if each.is_file() and each.suffix != ".wav")
    return {str(each.relative_to(folder)): each.read_text() for each in files}


def test_a_folder_gets_the_apis_replies_and_a_rerun_does_only_what_is_missing(
    server, spoken, tmp_path
):
    (tmp_path / f"{ODD_NAME}.wav").write_bytes(spoken)
    (bad := tmp_path / "bad.wav").write_bytes(b"not audio")
    command = ("transcribe", tmp_path, "--url", server.url, "--language=en")
    result = run(*command, "--format=txt,srt", "--format=vtt,json")
    assert stops_with(result).startswith(f"speechgate: {bad}: is not audio")
    assert "1 transcribed, 1 failed" in result.stderr
    assert len(result.stdout.splitlines()) == 4
    assert "\x1b" not in result.stdout

    form = {"language": "en", "response_format": "verbose_json", "include": "subtitles"}
    form["timestamp_granularities"] = "word"
    reply = server.http.post("/v1/audio/transcriptions", files={"file": spoken}, data=form).json()
    del reply["usage"]
    written = {name.removeprefix(f"{ODD_NAME}."): text for name, text in contents(tmp_path).items()}
    assert "lazy dog" in reply["text"]
    expected = reply.pop("subtitles") | {"txt": reply["text"] + "\n"}
    assert json.loads(written.pop("json")) == reply
    assert written == expected

    bad.unlink()
    (srt := tmp_path / f"{ODD_NAME}.srt").write_text("edited")
    (txt := tmp_path / f"{ODD_NAME}.txt").unlink()
    assert run(*command, "--format=srt,txt").returncode == 0
    assert (srt.read_text(), txt.read_text()) == ("edited", expected["txt"])
    assert "0 transcribed, 1 skipped" in run(*command).stderr
    assert run(*command, "--overwrite").returncode == 0
    assert srt.read_text() == expected["srt"]


def test_a_mistake_that_every_file_shares_is_said_once(server, spoken, tmp_path):
    command = ("transcribe", tmp_path, "--url")
    assert "No audio or video" in stops_with(run(*command, server.url))
    for name in "abc":
        (tmp_path / f"{name}.wav").write_bytes(spoken)
    assert "'klingon'" in stops_with(run(*command, server.url, "--language=klingon"))
    assert "cannot be reached" in stops_with(run(*command, f"127.0.0.1:{free_port()}"))
    assert not contents(tmp_path)


@pytest.mark.slow
def test_in_process_it_shows_progress_opens_no_port_and_stops_cleanly(spoken, tmp_path):
    (tmp_path / "a.wav").write_bytes(spoken)
    (tmp_path / "long.wav").write_bytes(wav(np.tile(samples_of(spoken), 300)))
    command = [*COMMAND, "transcribe", tmp_path, MODEL, "--tts=not/there", "--jobs=1"]
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    env = environment(SPEECHGATE_MAX_UPLOAD_BYTES="1000")
    # A shell's background job ignores SIGINT, and so would its children.
    as_in_a_terminal = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    process = subprocess.Popen(
        command, env=env, stdout=terminal, stderr=terminal, preexec_fn=as_in_a_terminal
    )
    os.close(terminal)
    shown = b""
    try:
        while not re.search(rb"\| [1-9]\d+/\d+ s of audio", shown):
            shown += os.read(screen, 4096)
        connections = psutil.Process(process.pid).net_connections()
        assert not [each for each in connections if each.status == psutil.CONN_LISTEN]
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
        shown += os.read(screen, 65536)
    finally:
        process.kill()
        os.close(screen)
    assert b"Traceback" not in shown
    assert re.findall(rb"Loaded (\w+) model", shown) == [b"stt"]
    [(name, text)] = contents(tmp_path).items()
    assert name == "a.srt"
    assert "lazy" in text


@pytest.mark.slow
def test_a_full_server_with_a_key_and_this_process_label_speakers_alike(spoken, tmp_path):
    (folder := tmp_path / "in").mkdir()
    for name in "abc":
        (folder / f"{name}.wav").write_bytes(spoken)
    speakers = f"--speakers={spectrum_model(tmp_path)}"
    command = ("transcribe", folder, "--diarize", "--format=txt,vtt", "--out")
    flags = (*only(), MODEL, speakers, "--api-key=secret", "--max-requests=2")
    with serve(*flags, env={"SPEECHGATE_MAX_UPLOAD_BYTES": "1MB"}) as server:
        remote = (*command, tmp_path / "remote", "--url", server.url)
        assert "--api-key" in stops_with(run(*remote))
        result = run(*remote, env={"SPEECHGATE_API_KEY": "secret"})
        (large := tmp_path / "large.wav").write_bytes(bytes(30_000_000))
        refused = run("transcribe", large, "--url", server.url, "--api-key=secret")
    assert "max_upload_bytes" in stops_with(refused)
    assert result.returncode == 0, result.stderr
    assert "Waiting for the server" in result.stderr
    assert run(*command, tmp_path / "local", MODEL, speakers).returncode == 0
    written = contents(tmp_path / "remote")
    assert len(written) == 6
    assert written["c.txt"].startswith("A: The quick")
    assert "<v A>" in written["c.vtt"]
    assert contents(tmp_path / "local")["c.txt"] == written["c.txt"]
