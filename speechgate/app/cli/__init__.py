"""The `speechgate` command."""

import gc
import os
import signal
import sys
from functools import partial

from speechgate.app.bench import command as bench
from speechgate.app.cli.parser import build_parser
from speechgate.app.config import libraries, logs
from speechgate.app.config.sources import load_settings
from speechgate.app.transcribe import command as transcribe
from speechgate.core.errors import StartupError


def main() -> None:
    arguments = build_parser().parse_args()
    if arguments.command == "serve":
        # SIGHUP would end the process, so it is held back until the server has its handler.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    logs.configure("text")
    # This must run before NumPy or ONNX Runtime is imported, so the imports below are deferred.
    libraries.configure()
    try:
        if arguments.command == "bench":
            sys.exit(bench.run(arguments))
        read_settings = partial(load_settings, vars(arguments), os.environ)
        settings = read_settings()
        logs.configure(settings.log_format)
        if arguments.command == "transcribe":
            sys.exit(transcribe.run(arguments, settings))
        if arguments.command == "serve":
            gc.disable()  # imports leave no garbage, and looking for it takes a third of their time
            from speechgate.app.serving.server import serve

            gc.enable()
            serve(settings, read_settings)
        else:
            from speechgate.app.loading.models import pull

            for model in pull(settings, cores=1, retry_optional=True):
                print(f"{model.task}: {model.settings.model} is in the cache")
    except StartupError as error:
        sys.exit(f"speechgate: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
