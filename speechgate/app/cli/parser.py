"""The subcommands and flags of the `speechgate` command."""

import argparse

from speechgate import __version__
from speechgate.app.bench import command as bench
from speechgate.app.transcribe import command as transcribe

_MODEL_FLAGS = (
    ("config", "FILE", "a TOML file of settings"),
    ("device", "DEVICE", "auto (the default), cpu, cuda or cuda:N"),
    ("stt", "MODEL", "the transcription model"),
    ("speakers", "MODEL", "the speaker embedding model, for diarization"),
    ("tts", "MODEL", "the speech model"),
    ("speech-languages", "LIST", "also load a Piper voice for each of these, as in de,fr"),
    ("embedding", "MODEL", "the embedding model"),
    ("rerank", "MODEL", "the rerank model"),
    ("speech-tokens", "MODEL", "a CosyVoice2 model, for speech tokens (none)"),
)
_SERVER_FLAGS = (
    ("host", "HOST", "the address to listen on (127.0.0.1)"),
    ("port", "PORT", "the port to listen on (8000)"),
    ("grpc-port", "PORT", "also serve Triton's gRPC protocol here (off; needs the extra grpc)"),
    ("wyoming-port", "PORT", "also serve Wyoming here, with no key (off)"),
    ("chat", "URL", "an OpenAI-compatible LLM server, for chat completions (none)"),
    ("api-key", "KEY", "require this bearer key (none)"),
    ("api-key-file", "FILE", "require one of the keys in this file, one to a line"),
    ("tls-cert", "FILE", "serve HTTPS, WSS and gRPC with this PEM certificate chain (off)"),
    ("tls-key", "FILE", "that certificate's private key, in PEM and not encrypted"),
    ("log-format", "FORMAT", "text (the default) or json"),
    ("max-requests", "N", "requests in flight before the answer is 429 (256)"),
)
_CLIENT_FLAGS = (
    ("api-key", "KEY", "the key to send to --url (none)"),
    ("api-key-file", "FILE", "send the first key in this file"),
)
_EPILOG = (
    'MODEL is a Hugging Face id, a local folder, or "none" to turn the task off. Each flag for a '
    "model, a key or the server is also a SPEECHGATE_<NAME> variable and a key in the config file, "
    "which win in that order."
)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "speechgate", description="Transcription, speech, embeddings and rerank on OpenAI's API."
    )
    parser.add_argument("--version", action="version", version=f"speechgate {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, about, flags in (
        ("serve", "load the models and serve them", _SERVER_FLAGS + _MODEL_FLAGS),
        ("transcribe", "transcribe files and folders", _CLIENT_FLAGS + _MODEL_FLAGS),
        ("pull", "download and convert now, so that serve needs no network", _MODEL_FLAGS),
    ):
        command = commands.add_parser(name, help=about, description=about, epilog=_EPILOG)
        if name == "transcribe":
            transcribe.add_arguments(command)
        for flag, metavar, text in flags:
            command.add_argument(f"--{flag}", metavar=metavar, help=text, default=argparse.SUPPRESS)
    about = "put load on any OpenAI-compatible server"
    bench.add_arguments(commands.add_parser("bench", help=about, description=about))
    return parser
