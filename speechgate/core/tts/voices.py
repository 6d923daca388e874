"""Chooses the model, voice and language that a speech request means."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from speechgate.core.errors import InvalidRequestError, quoted
from speechgate.core.models import LoadedModel
from speechgate.core.tts.synthesizer import Synthesizer
from speechgate.text.languages import language_code

# These names map onto the loaded voices round-robin. Higher and lower voices alternate here, as
# they do among the default voices.
OPENAI_VOICES = (
    *("alloy", "ash", "coral", "echo", "nova", "onyx", "sage"),
    *("fable", "shimmer", "ballad", "marin", "cedar", "verse"),
)


class SelectedVoice(NamedTuple):
    model: LoadedModel[Synthesizer]
    voice: str
    language: str


def select_voice(
    models: Sequence[LoadedModel[Synthesizer]], aliases: Mapping[str, str], name: str, language: str
) -> SelectedVoice:
    """`models` are the candidates, best first. An empty name or language means the default."""
    name = name or OPENAI_VOICES[0]
    code = language_code(language)
    for voice in (aliases.get(name), name):
        for model in models:
            if voice and (own := model.engine.language_of(voice)):
                return _in_language(SelectedVoice(model, voice, own), language)
    if name.lower() not in OPENAI_VOICES:
        engines = [model.engine for model in models]
        loaded = [a for a, voice in aliases.items() if any(e.language_of(voice) for e in engines)]
        loaded += [voice for engine in engines for voice in engine.voices]
        whose = f"a voice of {models[0].name}" if len(models) == 1 else "loaded"
        raise InvalidRequestError(
            f"The voice {quoted(name)} is not {whose}. Use one of {', '.join(loaded[:20])}"
            f"{' and the others in /v1/audio/voices' * (len(loaded) > 20)}, "
            f"or an OpenAI voice: {', '.join(sorted(OPENAI_VOICES))}.",
            param="voice",
        )
    first = next(iter(models[0].engine.voices.values()))
    for wanted in (code, language_code(first)):
        for model in models:
            voices = model.engine.voices
            offered = (each for each in voices if each not in model.engine.by_name_only)
            if matching := [each for each in offered if language_code(voices[each]) == wanted]:
                voice = _substitute(name.lower(), matching)
                return _in_language(SelectedVoice(model, voice, voices[voice]), language)
    raise AssertionError("the first voice speaks its own language")


def _substitute(name: str, voices: Sequence[str]) -> str:
    """The voice that stands in for an OpenAI voice. A namesake, such as Kokoro's af_nova, is
    preferred, except for the default voice.
    """
    index = OPENAI_VOICES.index(name)
    namesakes = (voice for voice in voices if index and voice.endswith(f"_{name}"))
    return next(namesakes, voices[index % len(voices)])


def _in_language(selected: SelectedVoice, language: str) -> SelectedVoice:
    code, own = language_code(language), language_code(selected.language)
    others = selected.model.engine.languages
    if not code or language.strip().lower() == own:
        return selected
    if code != own and code not in others:
        raise InvalidRequestError(
            f"The language {quoted(language)} cannot be used: the voice {quoted(selected.voice)} "
            f"speaks {', '.join(dict.fromkeys([str(own), *others]))}. /v1/audio/voices lists "
            "each voice's language, and the server's --speech-languages loads more.",
            param="language",
        )
    region = language.strip().replace("_", "-").partition("-")[2]
    return selected._replace(language=f"{code}-{region}" if region else code)
