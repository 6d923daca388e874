"""Runs embedders and cross-encoders that no other engine can, with sentence-transformers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from speechgate.audio import Floats
from speechgate.core.engine import Step
from speechgate.core.errors import StartupError
from speechgate.core.retrieval.encoder import Group, Window
from speechgate.engines.retrieval.encoder import TokenizingEncoder
from speechgate.engines.retrieval.windows import WindowTokenizer
from speechgate.engines.runtime.devices import Device
from speechgate.engines.runtime.torch_device import import_extra, torch_device

_MAX_WINDOW = 2**17


class TorchEncoder(TokenizingEncoder):
    framework = "sentence-transformers"

    def __init__(
        self,
        folder: Path,
        prompts: Mapping[str, str],
        device: Device,
        reranks: bool,
        precision: str,
        trust_remote_code: bool,
    ) -> None:
        library, device = import_extra("sentence_transformers", "torch"), torch_device(device)
        self._model = model = (library.CrossEncoder if reranks else library.SentenceTransformer)(
            str(folder),
            device=device.name,
            trust_remote_code=trust_remote_code,
            model_kwargs={"dtype": precision},
        )
        backend = getattr(model.tokenizer, "backend_tokenizer", model.tokenizer)
        if not isinstance(backend, Tokenizer):
            raise StartupError("its tokenizer has no fast form, so its tokens cannot be counted")
        window = int(min(model.max_seq_length or _MAX_WINDOW, _MAX_WINDOW))
        # The tokenizer is copied, because the library changes its settings on every call.
        copy = Tokenizer.from_str(backend.to_str())
        super().__init__(WindowTokenizer(copy, window, lower_case=False), device)
        self.prompts, self.precision, self.reranks = prompts, precision, reranks

    def plan(self, job: Group) -> Step:
        step = super().plan(job)
        return replace(step, group=(step.group, job.windows[0].prompt))

    def _rows(self, batch: Sequence[Window]) -> Floats:
        # The prompt is passed separately, since some models exclude it from pooling.
        prompt, inputs = batch[0].prompt, [tuple(each.texts) for each in batch]
        options = {"prompt": prompt, "batch_size": len(batch), "show_progress_bar": False}
        if self.reranks:
            rows = self._model.predict(inputs, activation_fn=lambda logits: logits, **options)
        else:
            rows = self._model.encode([text for [text] in inputs], **options)
        return np.asarray(rows, np.float32).reshape(len(batch), -1)

    def close(self) -> None:
        self._model.to("meta")  # cycles among the library's objects would keep the weights
        super().close()
