"""The text frontend with one voice, and no model behind it."""

from speechgate.core.tts.frontend import TextFrontend
from speechgate.core.tts.voices import SelectedVoice
from speechgate.text.speakable import Dictionary


class OneVoice(TextFrontend):
    def __init__(self, language, spellings):
        super().__init__(Dictionary(spellings))
        self._voice = SelectedVoice(None, "voice", language)

    def pieces(self, text, last=True):
        [passage] = self.passages(text, lambda paragraphs: [self._voice] * len(paragraphs), last)
        return passage.pieces
