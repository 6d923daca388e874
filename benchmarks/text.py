"""Text for speech: how it is spelled out, and whether its numbers are heard. Name the parts to run.

python -m benchmarks.text --data FOLDER normalization numbers
"""

import json
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import jiwer

from benchmarks.data import data_file, parser, positive
from benchmarks.harness.server import only, serve
from speechgate.app.bench.samples import Sample, word_errors
from speechgate.engines.tts.piper.files import REPOSITORY, default_voices
from speechgate.text import english

NUMBER_SENTENCES = (
    "The total is 4,215 dollars.",
    "We sold 3,480 tickets.",
    "The town has 17,362 people.",
    "It costs $59.99 today.",
    "She ran 13 miles and he ran 30.",
    "The bill came to $1,274.",
    "There are 8,916 books on the shelves.",
    "Turn to page 647.",
    "About 72 percent said yes.",
    "The tower is 324 meters tall.",
    "He was born in 1987.",
    "We counted 250,000 visitors.",
    "Your balance is $6,043.",
    "The answer is 3.14 exactly.",
    "They need 15 chairs and 50 plates.",
    "The plane flew 5,738 miles.",
    "The company earned 12 million dollars.",
    "It weighs 896 pounds.",
    "The score rose from 14 to 40.",
    "The stadium holds 61,500 fans.",
    "I paid 2,119 dollars for it.",
    "The report came out in 2024.",
    "Only 7,651 votes were counted.",
    "The lake is 183 feet deep.",
    "We shipped 94,827 boxes.",
    "The rent is $1,860 a month.",
    "It is 16 degrees here and 60 there.",
    "The file has 9,302 lines.",
    "He walked 11,473 steps.",
    "The price fell to 568 dollars.",
)


def words(text: str) -> str:
    """The words, without what differs between equally good readings: case, punctuation, the "and"
    of "one hundred and five", and the spaces between spelled letters.
    """
    text = " ".join(re.findall(r"[^\W_]+", text.lower()))
    text = re.sub(r"\b(hundred|thousand|[mb]illion) and\b", r"\1", text)
    return re.sub(r"(?<=\b\w) (?=\w\b)", "", text)


def normalization(file: Path) -> None:
    """How many written forms are spelled out as the reference reads them."""
    rows = [json.loads(line) for line in file.read_text().splitlines()]
    ours = [words(english.spell_out(row["written"])) for row in rows]
    theirs = [words(row["spoken"]) for row in rows]
    kinds = [row["category"] for row in rows]
    right = Counter(kind for kind, a, b in zip(kinds, ours, theirs, strict=True) if a == b)
    for kind, count in Counter(kinds).items():
        print(f"{kind}: {right[kind]} of {count}")
    print(f"All: {right.total()} of {len(rows)}, WER {100 * jiwer.wer(theirs, ours):.2f}")


def score_numbers(heard: list[tuple[str, str]]) -> str:
    """`heard` has each sentence with its transcript."""
    counts = [word_errors(Sample(Path(), 0, text), transcript) for text, transcript in heard]
    errors, total = map(sum, zip(*counts, strict=True))
    wrong = sum(bool(count) for count, _ in counts)
    return f"{wrong} of {len(heard)} sentences misheard, WER {100 * errors / total:.1f}"


def numbers(model: str, rounds: int) -> None:
    """Piper samples its timing and sound, so each sentence is spoken in several rounds."""
    with serve(*only(stt=model, tts=REPOSITORY)) as server:

        def hear(text: str, voice: str) -> str:
            body = {"input": text, "voice": voice, "response_format": "wav"}
            audio = server.http.post("/v1/audio/speech", json=body).raise_for_status().content
            form = {"files": {"file": audio}, "data": {"language": "en"}}
            return server.http.post("/v1/audio/transcriptions", **form).json()["text"]

        for voice in default_voices():
            heard = [(text, hear(text, voice)) for text in NUMBER_SENTENCES * rounds]
            print(f"{voice}: {score_numbers(heard)}")


def main() -> None:
    parts: dict[str, Callable[[], None]] = {
        "normalization": lambda: normalization(
            data_file(args.data, "text/text_normalization_en.jsonl")
        ),
        "numbers": lambda: numbers(args.model, args.rounds),
    }
    flags = parser(__doc__)
    flags.add_argument("--model", default="openai/whisper-base")
    flags.add_argument("--rounds", type=positive, default=3, metavar="N")
    flags.add_argument("parts", nargs="+", choices=parts)
    args = flags.parse_args()
    for part in args.parts:
        parts[part]()


if __name__ == "__main__":
    main()
