"""Turns one request's text, whole or in pieces, into what the voice says and the pauses between."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from speechgate.core.tts.synthesizer import Sentence
from speechgate.core.tts.voices import SelectedVoice
from speechgate.text import speakable
from speechgate.text.markup import Block, MarkupStripper
from speechgate.text.speakable import Dictionary
from speechgate.text.word_mapping import WordLocator

_CUT_PAUSE, _SENTENCE_PAUSE, _BLOCK_PAUSE = 0.05, 0.2, 0.5
MAX_PAUSE_SECONDS = 10.0
"""The limit on a pause that the text asks for. Pauses in a row count as one."""
MAX_TOTAL_PAUSE_SECONDS = 3600.0
"""The limit on all of them together, because a few characters buy ten seconds of audio."""


class Passage(NamedTuple):
    """What one voice says before another takes over. A sentence with no text is only a pause."""

    voice: SelectedVoice
    sentences: Iterator[Sentence]


ChooseVoices = Callable[[Sequence[str]], Iterable[SelectedVoice]]
"""Gives the voice of each paragraph."""


class TextFrontend:
    def __init__(
        self, dictionary: Dictionary | None, speed: float = 1.0, locator: WordLocator | None = None
    ) -> None:
        """With no dictionary, normalizing is off. With a `locator`, the text has to be whole."""
        self._dictionary, self._speed, self._locator = dictionary, speed, locator
        self._markup = MarkupStripper(locator.add_markup if locator else None)
        self._asked: float | None = None
        """The pause that the text has asked for since its last words."""
        self._given = 0.0
        """The pause that followed the last words of the previous piece of text."""
        self._pause_left = MAX_TOTAL_PAUSE_SECONDS

    @property
    def waiting(self) -> bool:
        """Whether the end of the text would bring more words or a pause."""
        return self._markup.waiting or bool(self._asked)

    def read(
        self, text: str, choose: ChooseVoices, last: bool = True
    ) -> Generator[None, None, list[Passage]]:
        """Returns what to say for the next part of the text: at least one passage. It yields often,
        so that a long text can share a core.

        Sentences are normalized as they are taken, which has to be in order.
        """
        dictionary = self._dictionary
        blocks: list[Block] = []
        paragraphs: list[str] = []
        for block in speakable.blocks(text, self._markup if dictionary else None, last):
            written = block if isinstance(block, str) else ""
            paragraph = dictionary.apply(written) if dictionary else written
            if not isinstance(block, str) or speakable.has_words(written + paragraph):
                blocks.append(block)
                paragraphs.append(paragraph)
            yield
        runs: list[tuple[SelectedVoice, list[Block]]] = []
        for voice, block in zip(choose(paragraphs or [""]), blocks or [""], strict=True):
            if not runs or runs[-1][0] is not voice:
                runs.append((voice, []))
            runs[-1][1].append(block)
            yield
        if self._locator:
            yield from self._locator.split_words()
        return [
            Passage(voice, self._with_pauses(run, voice, run is runs[-1][1], last))
            for voice, run in runs
        ]

    def _with_pauses(
        self, blocks: list[Block], voice: SelectedVoice, ends_part: bool, last: bool
    ) -> Iterator[Sentence]:
        previous = None
        for block in blocks:
            if not isinstance(block, str):
                self._asked = (self._asked or 0) + block
                continue
            for sentence in self._sentences(block, voice):
                if previous:
                    yield replace(previous, pause=self._pause(previous.pause), last=False)
                    previous = sentence
                else:
                    previous = replace(sentence, pause_before=max(0, self._pause(0) - self._given))
        if self._locator and ends_part:
            self._locator.finish()
        if previous:
            longest = _SENTENCE_PAUSE if ends_part else math.inf
            self._given = self._pause(min(previous.pause, longest))
            yield replace(previous, pause=self._given)
        elif last and ends_part and (rest := self._pause(0) - self._given) > 0:
            yield Sentence("", voice.voice, voice.language, pause=rest)

    def _sentences(self, paragraph: str, voice: SelectedVoice) -> Iterator[Sentence]:
        """The paragraph's normalized sentences, each with its usual pause."""
        sentences = [*speakable.sentences(paragraph, self._dictionary)]
        for number, written in enumerate(sentences, 1):
            last = number == len(sentences)
            parts = speakable.spoken(written, voice.language, self._dictionary, last)
            if self._locator:
                self._locator.add_sentence(written, " ".join(parts).split(), voice.language)
            pauses = [_CUT_PAUSE] * (len(parts) - 1) + [_BLOCK_PAUSE if last else _SENTENCE_PAUSE]
            for part, pause in zip(parts, pauses, strict=False):
                yield Sentence(part, voice.voice, voice.language, pause=pause)

    def _pause(self, usual: float) -> float:
        """The pause that the text asked for, if any, in place of the usual one."""
        asked, self._asked = self._asked, None
        if asked is None or not self._pause_left:
            return usual
        seconds = min(asked, MAX_PAUSE_SECONDS, self._pause_left)
        self._pause_left -= seconds
        return seconds * self._speed  # the encoder changes the speed of silence too
