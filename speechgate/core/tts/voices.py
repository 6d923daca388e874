"""Chooses the model, voice and language that a speech request means."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from speechgate.core.errors import InvalidRequestError, quoted
from speechgate.core.models import LoadedModel
from speechgate.core.tts.synthesizer import Sex, Synthesizer
from speechgate.text.languages import language_code, subtags

# The names are dealt out to the loaded voices in this order.
OPENAI_VOICES = (
    *("alloy", "ash", "coral", "echo", "nova", "onyx", "sage"),
    *("fable", "shimmer", "ballad", "marin", "cedar", "verse"),
)
_FEMALE = ("coral", "nova", "sage", "shimmer", "marin")
_SEXES: dict[str, Sex] = {
    name: "female" if name in _FEMALE else "male" for name in OPENAI_VOICES[1:]
}
"""`alloy` is neither, and stands for the default voice."""


class SelectedVoice(NamedTuple):
    model: LoadedModel[Synthesizer]
    voice: str
    language: str


def select_voice(
    models: Sequence[LoadedModel[Synthesizer]], aliases: Mapping[str, str], name: str, language: str
) -> SelectedVoice:
    """`models` are the candidates, best first. An empty name or language means the default."""
    name = name or OPENAI_VOICES[0]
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
    return _in_language(_substitute(models, name.lower(), language), language)


def _substitute(
    models: Sequence[LoadedModel[Synthesizer]], name: str, language: str
) -> SelectedVoice:
    """The voice that stands in for an OpenAI voice."""
    voices = [
        SelectedVoice(model, voice, tag)
        for model in models
        for voice, tag in model.engine.voices.items()
    ]
    codes = {each.language: language_code(each.language) for each in voices}
    code = language_code(language)
    code = code if code in codes.values() else codes[voices[0].language]
    region, sex = {*subtags(language)[1:]}, _SEXES.get(name)
    # Each wish narrows the choice, unless no voice is left that meets it.
    wishes: list[Callable[[SelectedVoice], object]] = [
        lambda each: codes[each.language] == code,
        lambda each: region and region & {*subtags(each.language)[1:]},
        lambda each: not sex or each.model.engine.sexes.get(each.voice) in (sex, None),
        lambda each: each.voice not in each.model.engine.last_resorts,
        lambda each: each.model is voices[0].model,
        lambda each: sex and each.voice.endswith(f"_{name}"),  # such as Kokoro's af_nova
    ]
    for wish in wishes:
        voices = [*filter(wish, voices)] or voices
    by_sex = sex and all(each.model.engine.sexes.get(each.voice) == sex for each in voices)
    names = [each for each in OPENAI_VOICES if not by_sex or _SEXES.get(each, "female") == sex]
    return voices[names.index(name) % len(voices)]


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
