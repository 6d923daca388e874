"""The settings of an embedder or a cross-encoder, and the choice of its engine."""

from functools import partial
from importlib.util import find_spec
from typing import Annotated, Literal

from pydantic import StringConstraints

from speechgate.core.errors import StartupError
from speechgate.engines.family import Load, ModelSettings
from speechgate.engines.retrieval import bert, cl100k, files, modernbert, on_torch
from speechgate.engines.runtime.devices import Device
from speechgate.engines.runtime.torch_device import import_extra, torch_precision
from speechgate.engines.tables import ANY_CASE, Precision

_Verbatim = Annotated[str, StringConstraints(strip_whitespace=False)]


class EncoderSettings(ModelSettings):
    precision: Precision | None = None
    runtime: Annotated[Literal["auto", "torch"], ANY_CASE] = "auto"
    trust_remote_code: bool = False
    prompts: dict[Literal["query", "document", "default"], _Verbatim] = {}

    published = ("sentence-transformers/all-", "cross-encoder/ms-marco-")


class EmbedderSettings(EncoderSettings):
    default_model = "sentence-transformers/all-MiniLM-L6-v2"

    def prepare(self, device: Device) -> Load:
        load = _prepare(self, device, rerank=False)
        cl100k.fetch_table(again=False)
        return load

    def retry_downloads(self) -> None:
        cl100k.fetch_table(again=True)


class CrossEncoderSettings(EncoderSettings):
    default_model = "cross-encoder/ms-marco-MiniLM-L6-v2"

    def prepare(self, device: Device) -> Load:
        return _prepare(self, device, rerank=True)


def _prepare(settings: EncoderSettings, device: Device, rerank: bool) -> Load:
    model, trusted = settings.model, settings.trust_remote_code
    description = files.fetch_description(model, rerank)
    if files.has_own_code(description) and not trusted:
        raise StartupError(
            "it comes with Python code, which is never run unasked. If you trust its author, "
            "set trust_remote_code = true in its table, and install the extra 'torch'"
        )
    if rerank:
        files.require_classifier(description)
    configured = {kind.replace("default", ""): text for kind, text in settings.prompts.items()}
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
        return partial(bert.Bert, converted, prompts, device, rerank)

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
