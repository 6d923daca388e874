"""`speechgate`, with a device that takes no time: each network's output is computed once and then
replayed from memory. Voice detection is the host's work, so it always runs.

It replaces only ONNX Runtime's sessions, so it suits any revision of the server.
"""

import hashlib
import os
import pickle
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from speechgate.app import cli
from speechgate.app.config import libraries

BATCH_SIZE = 32


def replay_networks(recording: Path) -> None:
    """Outputs are also added to the file `recording`, which therefore grows at each real run."""
    import onnxruntime

    outputs, lock = {}, threading.Lock()
    with suppress(FileNotFoundError, EOFError), recording.open("rb") as file:
        while True:
            outputs.update([pickle.load(file)])

    class Session(onnxruntime.InferenceSession):
        def __init__(self, model: Any, *arguments: Any, **keywords: Any) -> None:
            options = keywords.get("sess_options") or arguments[0]
            # Without VNNI, an older revision's sums would saturate and change what it writes.
            options.add_session_config_entry("session.x64quantprecision", "1")
            super().__init__(model, *arguments, **keywords)
            self.key = hashlib.sha256(model).digest() if isinstance(model, bytes) else str(model)
            if "h" not in [each.name for each in self.get_inputs()]:  # only Silero has this input
                self.run = self.replay

        def replay(self, names: Any, inputs: dict[str, Any]) -> list[Any]:
            key = self.key, *((each.shape, each.flat[-32:].tobytes()) for each in inputs.values())
            if key not in outputs:
                outputs[key] = super().run(names, inputs)
                with lock, recording.open("ab") as file:
                    pickle.dump((key, outputs[key]), file)
            return outputs[key]

    onnxruntime.InferenceSession = Session


def schedule_as_on_a_card() -> None:
    """The networks get a scheduler of their own, and a file keeps many windows in flight."""
    from speechgate.app.loading import models

    name = "proven" if hasattr(models, "proven") else "_warmed_up"  # the second in older revisions
    load = getattr(models, name)

    def load_on_card(*arguments: Any) -> Any:
        engine = load(*arguments)
        engine.device, engine.threads, engine.lanes = "replay", 1, 1
        engine.runs_per_core = engine.elastic = False
        engine.batch_size = BATCH_SIZE
        return engine

    setattr(models, name, load_on_card)


if __name__ == "__main__":
    libraries.configure()
    replay_networks(Path(os.environ["RECORDING"]))
    schedule_as_on_a_card()
    cli.main()
