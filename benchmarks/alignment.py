"""Alignment: words inside their own utterance, time against transcription, and memory.

python -m benchmarks.alignment --data FOLDER
"""

import json
import tempfile
from pathlib import Path

from benchmarks.common import timed
from benchmarks.data import MANIFEST, add_speech_set, data_file, parser, read_clips
from benchmarks.harness.server import Server, only, serve
from benchmarks.long_files import recording

CHAPTER = "long_librispeech_84-121123.flac"


def post(server: Server, route: str, path: Path, **fields: str | None) -> str:
    with path.open("rb") as file:
        reply = server.http.post(f"/v1/audio/{route}", files={"file": file}, data=fields)
    return reply.raise_for_status().text


def chapter_accuracy(server: Server, manifest: Path) -> str:
    """A word counts if both its start and its end lie within its utterance."""
    rows = map(json.loads, manifest.read_text().splitlines())
    [row] = [row for row in rows if row["audio_filepath"] == CHAPTER]
    reply = post(server, "alignments", manifest.with_name(CHAPTER), text=row["text"])
    utterances = [each for each in row["segments"] for _ in each["text"].split()]
    inside = sum(
        own["start"] <= word["start"] and word["end"] <= own["end"]
        for word, own in zip(json.loads(reply)["words"], utterances, strict=True)
    )
    return f"{inside} of {len(utterances)} words ({inside / len(utterances):.1%})"


def main() -> None:
    flags = parser(__doc__)
    add_speech_set(flags)
    flags.add_argument("--model", help="default: the server's own")
    flags.add_argument("--minutes", type=float, default=60, help="of audio to time; 0 skips it")
    args = flags.parse_args()
    manifest = data_file(args.data, f"wild/{MANIFEST}")
    models = only(stt=args.model) if args.model else only()[1:]
    with tempfile.TemporaryDirectory() as folder, serve(*models) as server:
        print(f"inside their own utterance: {chapter_accuracy(server, manifest)}")
        if not args.minutes:
            return
        peak = server.peak_bytes()
        long = recording(read_clips(args), 60 * args.minutes, Path(folder, "long.wav"))
        _, aligning = timed(lambda: post(server, "alignments", long.path, text=long.text))
        print(
            f"peak memory: {peak / 1e6:.0f} MB after the chapter, "
            f"{server.peak_bytes() / 1e6:.0f} MB after {long.seconds:.0f} s"
        )
        _, transcribing = timed(lambda: post(server, "transcriptions", long.path))
        print(
            f"aligned in {aligning:.1f} s, transcribed in {transcribing:.1f} s: "
            f"{aligning / transcribing:.2f} of the time"
        )


if __name__ == "__main__":
    main()
