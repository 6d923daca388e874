"""The text frontend with one voice, and no model behind it."""

from speechgate.core.tts.frontend import TextFrontend
from speechgate.core.tts.voices import SelectedVoice
from speechgate.text.speakable import Dictionary
from speechgate.text.word_mapping import WordLocator


def result(steps):
    """What a generator returns."""
    while True:
        try:
            next(steps)
        except StopIteration as end:
            return end.value


class OneVoice(TextFrontend):
    def __init__(self, language, spellings, locator=None):
        """With None for `spellings`, normalizing is off."""
        super().__init__(None if spellings is None else Dictionary(spellings), locator=locator)
        self._voice = SelectedVoice(None, "voice", language)

    def steps(self, text, last=True):
        return self.read(text, lambda paragraphs: [self._voice] * len(paragraphs), last)

    def pieces(self, text, last=True):
        [passage] = result(self.steps(text, last))
        return passage.sentences


def located(text, language="en-US", spellings=None, normalize=True):
    """The spoken words, and each written word with its span among them."""
    spellings = (spellings or {}) if normalize else None
    locator = WordLocator(text, Dictionary(spellings) if normalize else None)
    pieces = OneVoice(language, spellings, locator).pieces(text)
    return " ".join(piece.text for piece in pieces).split(), [*locator.located]
