"""Whisper on torch against the default runtime, over HTTP: word error rate, alone and in a batch.

.venv/all/bin/python -m benchmarks.runtimes --data FOLDER
"""

import tempfile
from pathlib import Path

from benchmarks.common import compare_wer
from benchmarks.data import read_clips, transcription_parser
from benchmarks.harness.server import serve
from speechgate.app.bench.clients import TranscriptionClient
from speechgate.app.bench.load import connect, run_load

NO_OTHER_MODELS = ("--tts=none", "--embedding=none", "--rerank=none")


def main() -> None:
    args = transcription_parser(__doc__).parse_args()
    samples, texts = read_clips(args), {}
    audio = sum(sample.seconds for sample in samples)
    for runtime, clients in (("auto", 8), ("torch", 8), ("torch", 1)):
        with tempfile.TemporaryDirectory() as folder:
            config = Path(folder, "speechgate.toml")
            config.write_text(f"[[stt]]\nmodel = '{args.model}'\nruntime = '{runtime}'")
            with (
                serve(*NO_OTHER_MODELS, f"--config={config}") as server,
                connect(server.url, None, 3600) as http,
            ):
                outcomes, wall = run_load(TranscriptionClient(http).send, samples, clients)
        assert not any(each.error for each in outcomes)
        texts[runtime, clients] = [each.text for each in outcomes]
        print(f"{runtime}, {clients} at once: {audio / wall:.1f}x real time", flush=True)
    print(f"torch against auto: {compare_wer(samples, texts['torch', 8], texts['auto', 8])}")
    same = sum(map(str.__eq__, texts["torch", 8], texts["torch", 1]))
    print(f"{same} of {len(samples)} clips give the same text on torch alone as in a batch")


if __name__ == "__main__":
    main()
