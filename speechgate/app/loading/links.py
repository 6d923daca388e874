"""Follows the settings that name something in another model, once all models have loaded."""

from collections.abc import Iterable, Mapping

from speechgate.app.loading.failures import reported
from speechgate.app.loading.plan import PlannedModel
from speechgate.core.catalog import Catalog
from speechgate.core.errors import StartupError
from speechgate.core.tts.synthesizer import Synthesizer


def link_fallback(catalog: Catalog, model: PlannedModel) -> None:
    loaded = catalog.link(model.task, model.settings.model, model.fallback)
    with reported(model):
        model.settings.check_loaded(loaded.engine, loaded.fallback and loaded.fallback.engine)


def check_voice_aliases(aliases: Mapping[str, str], loaded_engines: Iterable[object]) -> None:
    engines = [each for each in loaded_engines if isinstance(each, Synthesizer)]
    for alias, voice in aliases.items():
        if engines and not any(engine.language_of(voice) for engine in engines):
            loaded = [name for engine in engines for name in engine.voices]
            raise StartupError(
                f"The voice alias {alias} names {voice}, which is not loaded. "
                f"Use one of {', '.join(loaded[:20])}."
            )
