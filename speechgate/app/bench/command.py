"""The flags of `speechgate bench`, and the function that runs it."""

import argparse
import json
import os
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def add_arguments(bench: argparse.ArgumentParser) -> None:
    tasks = bench.add_subparsers(dest="task", required=True)

    def task(name: str, model: str, description: str) -> Callable[..., argparse.Action]:
        add = tasks.add_parser(name, help=description, description=description).add_argument
        add("--url", default="http://127.0.0.1:8000", help="the server (%(default)s)")
        add("--api-key", metavar="KEY", help="a bearer key (SPEECHGATE_API_KEY)")
        add("--model", default=model, help="the model to ask for (%(default)s)")
        add("--clients", type=positive, default=1, metavar="N", help="parallel clients (1)")
        add("--timeout", type=positive, default=3600, metavar="SECONDS", help="for a reply (3600)")
        add("--json", action="store_true", help="print JSON in place of a table")
        return add

    add = task("transcribe", "whisper-1", "send recordings; report speed, latency and word errors")
    add("files", nargs="+", type=Path, metavar="FILE", help="recordings, or JSONL manifests")
    add("--language", help="the language to send (none)")
    add("--stream", action="store_true", help="ask for events, and time the first text")

    add = task("speak", "tts-1", "send texts; report the time to first audio, speed and stalls")
    add("files", nargs="*", type=Path, metavar="FILE", help="a text a line (built-in sentences)")
    add("--voice", default="alloy", help="the voice to ask for (%(default)s)")
    add("--requests", type=positive, metavar="N", help="in all (each text, and 4 a client)")


def run(arguments: argparse.Namespace) -> int:
    """Run the benchmark and return the exit status, which is 1 if any request failed."""
    # Imported late, because `libraries.configure` has to run before NumPy is imported.
    from speechgate.app.bench import load, samples, speak, transcribe

    key = arguments.api_key or os.environ.get("SPEECHGATE_API_KEY")
    model, clients = arguments.model, arguments.clients
    with load.connect(arguments.url, key, arguments.timeout) as http:
        if arguments.task == "speak":
            texts = speak.read_texts(arguments.files)
            count = arguments.requests or max(len(texts), 4 * clients)
            texts = list(islice(cycle(texts), count))
            summary = speak.SpeechClient(http, model, arguments.voice).measure(texts, clients)
        else:
            client = transcribe.TranscriptionClient(
                http, model, arguments.language, arguments.stream
            )
            summary = client.measure(samples.read_samples(arguments.files), clients)
    print(json.dumps(summary, indent=2) if arguments.json else load.table(summary))
    return 1 if summary["errors"] else 0
