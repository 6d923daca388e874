"""Whether the server works on this card, and how fast it is.

python -m benchmarks.gpu_check                  # the server, then the engines on generated weights
python -m benchmarks.gpu_check --model FOLDER a.wav b.wav  # a Whisper; a.txt has what is said

The server's part downloads the default models. The engines' part needs no network, and no packages
but torch, transformers and those that they bring.
"""

import argparse
import asyncio
import gc
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.gpu_check.workload import Utterance, read_wav
from speechgate.core.cores import usable_cores
from speechgate.core.errors import StartupError
from speechgate.engines.runtime.devices import Device, choose_device
from speechgate.engines.runtime.torch_device import PRECISIONS, torch_device


def arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    flags = argparse.ArgumentParser(
        "gpu-check", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    flags.add_argument("wavs", nargs="*", type=Path, help="16 kHz, 16 bits, mono, up to 30 s")
    flags.add_argument("--model", type=Path, help="a folder with a Hugging Face checkpoint")
    flags.add_argument("--language", default="en", help="of the WAV files")
    flags.add_argument("--device", default="cuda", help="cuda:N, or cpu to try the check itself")
    flags.add_argument("--precision", choices=PRECISIONS)
    flags.add_argument("--clients", type=int, default=128)
    flags.add_argument("--only", choices=("server", "engines"))
    args = flags.parse_args(argv)
    if bool(args.model) != bool(args.wavs):
        flags.error("--model and WAV files go together")
    if args.model and not (args.model / "preprocessor_config.json").is_file():
        flags.error(f"{args.model} is not a folder with a Hugging Face checkpoint")
    if args.clients < 1:
        flags.error("--clients has to be 1 or more")
    return args


def check_server(args: argparse.Namespace, device: Device, scratch: Path) -> bool:
    try:
        from benchmarks.gpu_check import server
    except ImportError as error:
        if args.only:
            raise StartupError(f"The server cannot run in this Python: {error}.") from error
        print(f"The server is NOT CHECKED, as it cannot run in this Python: {error}")
        return True
    return server.check(scratch, device, args.clients)


def check_engines(
    args: argparse.Namespace, device: Device, spoken: list[Utterance], scratch: Path
) -> bool:
    """Loads one model at a time, so that the check needs no more GPU memory than the server."""
    import torch

    from benchmarks.gpu_check import correctness, generated, parakeet, speed
    from benchmarks.gpu_check.serving import Serving, load_whisper

    def free_memory() -> None:
        gc.collect()
        torch.cuda.empty_cache()

    folder = args.model or generated.write_checkpoint(scratch / "generated", device.name)
    count = speed.CLIPS_PER_CLIENT * args.clients
    clips = spoken * -(-count // len(spoken)) if spoken else generated.utterances(count)
    free_memory()
    serving = Serving(
        load_whisper(folder, device, args.precision, forced=not spoken), device, args.language
    )
    precision, name = serving.engine.precision, args.model or "Generated weights"
    print(f"{name} in {precision}, with {serving.engine.slots} slots")

    async def exercise() -> tuple[dict[str, list[correctness.Decoded]], float]:
        readings = {"A changing batch": await correctness.changing_batch(serving, clips)}
        ours = await speed.speechgate(serving, clips, args.clients)
        if device.gpu:  # This comes last, as the scheduler keeps batches small afterwards.
            await correctness.run_out_of_memory(serving, clips)
            readings["After running out of memory"] = await correctness.changing_batch(
                serving, clips
            )
        return readings, ours

    readings, ours = asyncio.run(exercise())
    serving = None
    free_memory()
    passed = correctness.agree_with_float32(folder, device.name, precision, readings)
    setup = speed.Setup(
        folder, device, precision, args.language, scratch, clips, args.clients, ours
    )
    for baseline in (speed.transformers_generate, speed.ctranslate2_generate):
        free_memory()
        baseline(setup)
    if not spoken:
        free_memory()
        passed &= parakeet.check(scratch, device, args.precision, clips, args.clients)
    return passed


def introduce(device: Device) -> None:
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    card = f"{device.gpu.name}, {device.gpu.free_bytes / 1e9:.1f} GB free" if device.gpu else "CPU"
    print(f"{card}; {device.cores} cores; torch {torch.__version__} with CUDA {torch.version.cuda}")


def main(argv: Sequence[str] | None = None) -> None:
    args = arguments(argv)
    try:
        spoken = [read_wav(path) for path in args.wavs]
        device = torch_device(choose_device(args.device, usable_cores(), on_torch=True))
        introduce(device)
        failures = []
        with tempfile.TemporaryDirectory() as scratch:
            has_server = args.only != "engines" and not spoken
            if has_server and not check_server(args, device, Path(scratch)):
                failures.append("One of the server's models is not on the card, or is wrong.")
            if args.only != "server" and not check_engines(args, device, spoken, Path(scratch)):
                failures.append("An engine's output differs from that of float32.")
    except StartupError as error:
        failures = [str(error)]
    if failures:
        sys.exit(" ".join(["FAILED.", *failures]))
    print("PASSED." if device.gpu else "PASSED on the CPU, which says nothing about a GPU.")


if __name__ == "__main__":
    main()
