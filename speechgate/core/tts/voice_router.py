"""Gives each paragraph of one request a voice that speaks its language."""

from collections.abc import Mapping, Sequence

from speechgate.core.models import LoadedModel
from speechgate.core.tts.synthesizer import Synthesizer
from speechgate.core.tts.voices import OPENAI_VOICES, SelectedVoice, select_voice
from speechgate.text.identify import identifiable
from speechgate.text.language_choice import LanguageChooser
from speechgate.text.languages import NAMES, language_code


class VoiceRouter:
    """Only OpenAI's voice names follow the text, and only if the request names no language."""

    def __init__(
        self,
        models: Sequence[LoadedModel[Synthesizer]],
        aliases: Mapping[str, str],
        name: str,
        language: str,
        streamed: bool,
    ) -> None:
        self.default = select_voice(models, aliases, name, language)
        self.models, self._name = [self.default.model], name
        """The models that the request may come to use."""
        own = language_code(self.default.language) or ""
        self._voices, self._chooser = {own: self.default}, None
        is_openais = (name.lower() or OPENAI_VOICES[0]) in OPENAI_VOICES
        is_fixed = not is_openais or name == self.default.voice or language_code(language)
        if not is_fixed and own in identifiable():
            self.models = [*models]
            spoken = sorted({code for model in models for code in _own(model)})
            possible = {code for model in models for code in model.engine.languages}
            self._chooser = LanguageChooser(own, spoken, possible, streamed)

    def needs_more(self, opening: str) -> bool:
        return bool(self._chooser and self._chooser.needs_more(opening))

    def route(self, paragraphs: Sequence[str], following: str = "") -> list[SelectedVoice]:
        if not self._chooser:
            return [self.default] * len(paragraphs)
        return [*map(self._voice_for, self._chooser.choose(paragraphs, following))]

    @property
    def warning(self) -> str:
        """Names the languages found so far that have no voice, and the fix. Empty if none."""
        if not (codes := self._chooser.unspoken if self._chooser else []):
            return ""
        return (
            f"No voice for this request speaks {' or '.join(NAMES[c].title() for c in codes)}. "
            f"Start the server with --speech-languages {','.join(codes)}, or if such a voice "
            "is loaded, ask for model tts-1 with a key that may use it."
        )

    def _voice_for(self, code: str) -> SelectedVoice:
        """A native voice, or else one of a multilingual model."""
        if code not in self._voices:
            native = [model for model in self.models if code in _own(model)]
            able = [model for model in self.models if code in model.engine.languages]
            self._voices[code] = select_voice(native or able, {}, self._name, code)
        return self._voices[code]


def _own(model: LoadedModel[Synthesizer]) -> set[str]:
    """The languages of the voices that stand in for OpenAI's."""
    engine = model.engine
    tags = {tag for voice, tag in engine.voices.items() if voice not in engine.by_name_only}
    return {language_code(tag) or "" for tag in tags}
