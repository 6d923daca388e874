"""Transcribes in this process, with the server's own code but no port and no upload."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import BinaryIO

from starlette.datastructures import FormData

from speechgate.app.config.settings import Settings
from speechgate.app.loading import models
from speechgate.app.serving.core import Core
from speechgate.app.serving.memory import collect_periodically, tune_allocator
from speechgate.app.transcribe.outputs import Event
from speechgate.core.errors import GatewayError, StartupError
from speechgate.core.models import ModelTask
from speechgate.core.requests.record import Record
from speechgate.engines.runtime.cores import usable_cores
from speechgate.routers.transcription import routes
from speechgate.routers.transcription.form import parse_form


class Local:
    def __init__(self, settings: Settings, fields: dict[str, str]) -> None:
        try:
            self._form = parse_form(FormData(fields))
        except GatewayError as error:
            raise StartupError(str(error)) from None
        settings = _only_transcription(settings, self._form.diarize)
        cores = usable_cores()
        tune_allocator(cores)
        # No request is served, so what the server logs about its keys would mislead.
        logging.getLogger(Core.__module__).setLevel(logging.WARNING)
        self._core = Core(settings, cores)
        models.load(self._core.catalog, settings, cores)
        self.jobs = max(4, 2 * self._core.catalog.find(ModelTask.STT, None).engine.batch_size)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        collector = asyncio.create_task(collect_periodically(lambda: True))
        try:
            yield
        finally:
            collector.cancel()

    def events(self, file: BinaryIO) -> AsyncGenerator[Event]:
        return routes.events(self._core.gateway, Record("transcription"), file, self._form)


def _only_transcription(settings: Settings, diarize: bool) -> Settings:
    """Turn off what a config file that is shared with the server would load in vain."""
    if settings.stt == []:
        raise StartupError('The transcription model is set to "none". Name one with --stt.')
    unused = ["tts", "embedding", "rerank", "speech_tokens", "chat", *["speakers"] * (not diarize)]
    changes: dict[str, object] = {task: [] for task in unused}
    changes["speech_languages"] = []
    changes |= {"stt": settings.stt and settings.stt[:1], "turn_model": None, "voice_aliases": {}}
    return settings.model_copy(update=changes)
