"""Builds an embedding or rerank engine from its settings."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

from speechgate.app.config.settings import EncoderSettings
from speechgate.core.errors import StartupError
from speechgate.core.retrieval.encoder import TextEncoder
from speechgate.engines.retrieval import bert, files, modernbert, on_torch
from speechgate.engines.runtime.devices import Device
from speechgate.engines.runtime.torch_device import import_extra, torch_precision


def prepare(settings: EncoderSettings, device: Device, rerank: bool) -> Callable[[], TextEncoder]:
    """Download and convert the model, and return the function that loads it."""
    model, trusted = settings.model, settings.trust_remote_code
    description = files.fetch_description(model, rerank)
    if files.has_own_code(description) and not trusted:
        raise StartupError(
            "it comes with Python code, which is never run unasked. If you trust its author, "
            "set trust_remote_code = true in its table, and install the extra 'torch'"
        )
    if rerank:
        files.require_classifier(description)
    configured = {key.replace("default", ""): text for key, text in settings.prompts.items()}
    prompts = files.read_prompts(model, description, configured)
    torch_reason = "its runtime is torch" if settings.runtime == "torch" else None
    is_modernbert = files.is_modernbert(description)
    if is_modernbert and settings.precision not in (None, "float32"):
        torch_reason = f"its precision is {settings.precision}"
    only_torch = "only torch runs ModernBERT on a GPU" if is_modernbert else device.only_torch
    if device.gpu and only_torch and not torch_reason:
        if find_spec("sentence_transformers"):
            torch_reason = only_torch
        else:
            device = device.without_gpu(only_torch)
    if not (torch_reason := torch_reason or files.why_torch(description, rerank)):
        folder = files.fetch_weights(model, description)
        if is_modernbert:
            return partial(modernbert.ModernBert, folder, prompts, device)
        converted = bert.prepare(folder, device, settings.precision)
        return partial(bert.CrossEncoder if rerank else bert.Embedder, converted, prompts, device)

    import_extra("sentence_transformers", "torch", because=f"{torch_reason}, so it")
    precision = torch_precision(settings.precision, on_torch.PRECISION)
    extra_files = ("*.model", "*.txt", "*.jinja", *["*.py"] * trusted)
    return partial(
        on_torch.TorchEncoder,
        files.fetch_weights(model, description, *extra_files),
        prompts,
        device,
        reranks=rerank,
        precision=precision,
        trust_remote_code=trusted,
    )
