"""Builds the speaker engine from its settings, or the default one if it can be had."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from huggingface_hub import constants

from speechgate.app.config.settings import ModelSettings
from speechgate.core.errors import StartupError
from speechgate.core.speakers.encoder import SpeakerEncoder
from speechgate.engines.runtime.devices import Device
from speechgate.engines.speakers import files
from speechgate.engines.speakers.engine import OnnxSpeakerEncoder
from speechgate.engines.weights.hub import require_available

log = logging.getLogger(__name__)

DEFAULT = ModelSettings(model=files.DEFAULT_EMBEDDING)


def prepare(settings: ModelSettings, device: Device) -> Callable[[], SpeakerEncoder]:
    """Download the models, and return the function that loads them."""
    embedder, segmenter = map(files.fetch_graph, (settings.model, files.SEGMENTATION))
    # A GPU needs another build of ONNX Runtime, so only the model's own table can choose one.
    device = device if settings.device else Device(device.cores)
    return partial(OnnxSpeakerEncoder, segmenter, embedder, device)


def prepare_default(cores: int, retry: bool) -> Callable[[], SpeakerEncoder] | None:
    """The default is optional: if it cannot be downloaded or run, this warns and returns None."""
    try:
        _allow_one_download(retry)
        engine = prepare(DEFAULT, Device(cores))()
        engine.warm_up()
    except Exception as error:
        log.warning(
            "Speakers are told apart only by channel, because %s cannot be loaded: %s. "
            "Choose another model with --speakers MODEL, or go without by --speakers none",
            DEFAULT.model,
            " ".join(str(error).split()).rstrip("."),
        )
        return None
    return lambda: engine


def _allow_one_download(retry: bool) -> None:
    """Raise if the Hub does not answer or failed before, so that start-up does not wait on it."""
    models = DEFAULT.model, files.SEGMENTATION
    if constants.HF_HUB_OFFLINE or all(map(files.is_cached, models)):
        return
    tried = Path(constants.HF_HOME, "speechgate", "speakers.tried")
    if tried.exists() and not retry:
        raise StartupError("its download failed earlier; `speechgate pull` tries again")
    with suppress(OSError):  # the cache may be read-only
        tried.parent.mkdir(parents=True, exist_ok=True)
        tried.touch()
    for model in models:
        require_available(model, files.HUB_GRAPH)
