"""The flags of `speechgate bench`. What does the work is imported only when it is run."""

import argparse
import json
import os
from pathlib import Path


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def add_arguments(bench: argparse.ArgumentParser) -> None:
    tasks = bench.add_subparsers(dest="task", required=True)
    about = "send recordings, and report speed, latency and word error rate"
    add = tasks.add_parser("transcribe", help=about, description=about).add_argument
    add("files", nargs="+", type=Path, metavar="FILE", help="recordings, or JSONL manifests")
    add("--url", default="http://127.0.0.1:8000", help="the server (%(default)s)")
    add("--api-key", metavar="KEY", help="a bearer key (SPEECHGATE_API_KEY)")
    add("--model", default="whisper-1", help="the model to ask for (%(default)s)")
    add("--language", help="the language to send (none)")
    add("--clients", type=_positive, default=1, metavar="N", help="parallel clients (1)")
    add("--timeout", type=_positive, default=3600, metavar="SECONDS", help="for a reply (3600)")
    add("--stream", action="store_true", help="ask for events, and time the first text")
    add("--json", action="store_true", help="print JSON in place of a table")


def run(arguments: argparse.Namespace) -> int:
    """The exit status: 1 if any request failed."""
    from speechgate.app.bench import load, samples, transcribe

    recordings = samples.read_samples(arguments.files)
    key = arguments.api_key or os.environ.get("SPEECHGATE_API_KEY")
    with load.connect(arguments.url, key, arguments.timeout) as http:
        client = transcribe.Transcriber(http, arguments.model, arguments.language, arguments.stream)
        summary = client.measure(recordings, arguments.clients)
    print(json.dumps(summary, indent=2) if arguments.json else load.table(summary))
    return 1 if summary["errors"] else 0
