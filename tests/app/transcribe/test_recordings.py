"""Which files count as recordings, and where their transcripts go."""

import os
from pathlib import Path

import pytest

from benchmarks.harness.audio import silence, wav
from speechgate.app.transcribe import outputs
from speechgate.app.transcribe.recordings import Search

AUDIO = wav(silence(0.1))


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create(*names, content=AUDIO):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def destinations(*paths, out=None):
    found = Search([*map(Path, paths)]).destinations(out and Path(out))
    return {str(path): str(stem) for path, stem in found.items()}


def test_a_folder_gives_its_recordings_by_suffix_or_by_content():
    create("in/a.WAV", "in/deep/b.v2.mp3", "in/no suffix", "in/.hidden.wav", "in/.git/c.wav")
    create("in/broken.mp3", "in/cover.jpg", "in/code.ts", "in/a.srt", content=b"no audio")
    os.mkfifo("in/pipe")
    Path("in/deep/loop").symlink_to("..")
    assert destinations("in") == {
        "in/a.WAV": "in/a",
        "in/broken.mp3": "in/broken",
        "in/deep/b.v2.mp3": "in/deep/b.v2",
        "in/no suffix": "in/no suffix",
    }
    assert Search([Path("in")]).other_files == 3


def test_recordings_of_one_stem_keep_their_suffixes_whichever_are_given():
    create("a.mp3", "A.wav", "a.mp3.flac", "b.wav")
    create("b.jpg", content=b"no audio")
    expected = {name: name for name in ("a.mp3", "A.wav", "a.mp3.flac")} | {"b.wav": "b"}
    assert destinations(".") == expected
    for name, stem in expected.items():
        assert destinations(name) == {name: stem}


def test_the_output_folder_keeps_as_much_of_the_paths_as_tells_them_apart():
    create("x/a.wav", "x/sub/a.wav", "y/a.wav", "z/b.wav")
    assert [*destinations("x", "z/b.wav", out="o").values()] == ["o/a", "o/sub/a", "o/b"]
    assert [*destinations("x", "z/../y", out="o").values()] == ["o/x/a", "o/x/sub/a", "o/y/a"]
    assert [*destinations("x/a.wav", "y/a.wav", out="o").values()] == ["o/x/a", "o/y/a"]


def test_a_pattern_may_match_a_recording_twice_and_its_transcripts_too():
    create("x/a.wav")
    create("x/a.srt", "x/a.txt", content=b"no audio")
    paths = ("x/a.srt", "x/a.txt", "x/a.wav", Path("x/a.wav").resolve(), "x")
    assert destinations(*paths) == {"x/a.wav": "x/a"}


def test_paths_that_cannot_be_read_are_reported():
    os.mkfifo("pipe.wav")
    Path("dangling.wav").symlink_to("nowhere")
    assert {*map(str, Search([Path(), Path("gone")]).unreadable)} == {
        "pipe.wav",
        "dangling.wav",
        "gone",
    }


def test_a_write_that_fails_or_is_forbidden_leaves_the_folder_as_it_was(monkeypatch):
    (path := Path("a.txt")).write_text("edited")
    with pytest.raises(FileExistsError):
        outputs.write(path, {"text": "new"}, overwrite=False)

    def disk_full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        outputs.write(path, {"text": "new"}, overwrite=True)
    assert {each: each.read_text() for each in Path().iterdir()} == {path: "edited"}
