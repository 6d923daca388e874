"""Turns one request's text, whole or in pieces, into what the voice says and the pauses between."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from speechgate.core.errors import InvalidRequestError, quoted
from speechgate.core.tts.voices import SelectedVoice
from speechgate.text import scripts, speakable
from speechgate.text.languages import language_code
from speechgate.text.markup import Block, MarkupStripper
from speechgate.text.speakable import SENTENCE_PAUSE, Dictionary, Piece

MAX_PAUSE_SECONDS = 10.0
"""The limit on a pause that the text asks for. Pauses in a row count as one."""
MAX_TOTAL_PAUSE_SECONDS = 3600.0
"""The limit on all of them together, because a few characters buy ten seconds of audio."""
_WORDS_TO_JUDGE_BY = 20
"""Text that is still arriving is not refused for fewer unreadable words: it may only open with a
foreign greeting or title.
"""


class Passage(NamedTuple):
    """What one voice says before another takes over. A piece with no text is only a pause."""

    voice: SelectedVoice
    pieces: Iterator[Piece]


Route = Callable[[Sequence[str]], Sequence[SelectedVoice]]
"""Gives the voice of each paragraph."""


class TextFrontend:
    def __init__(
        self, dictionary: Dictionary | None, speed: float = 1.0, param: str | None = None
    ) -> None:
        """With no dictionary, normalizing is off. `param` names the text's field in errors."""
        self._dictionary, self._speed, self._param = dictionary, speed, param
        self._markup = MarkupStripper()
        self.skipper = scripts.WordSkipper()
        self._first_to_skip: SelectedVoice | None = None
        self._asked: float | None = None
        """The pause that the text has asked for since its last words."""
        self._given = 0.0
        """The pause that followed the last words of the previous piece of text."""
        self._pause_left = MAX_TOTAL_PAUSE_SECONDS

    @property
    def waiting(self) -> bool:
        """Whether the end of the text would bring more words, a pause or an error."""
        return self._markup.waiting or bool(self._asked) or self.skipper.mostly_skipped

    def passages(self, text: str, route: Route, last: bool = True) -> list[Passage]:
        """What to say for the next part of the text: at least one passage.

        Unreadable words are counted at once. Sentences are normalized as they are taken, which
        has to be in order.
        """
        blocks = speakable.blocks(text, self._dictionary, self._markup, last) or [""]
        voices = route([block if isinstance(block, str) else "" for block in blocks])
        runs: list[tuple[SelectedVoice, list[Block]]] = []
        for voice, block in zip(voices, blocks, strict=True):
            if not runs or runs[-1][0] is not voice:
                runs.append((voice, []))
            runs[-1][1].append(self._readable(block, voice) if isinstance(block, str) else block)
        self._check_readable(last)
        return [
            Passage(voice, self._with_pauses(run, voice.language, run is runs[-1][1], last))
            for voice, run in runs
        ]

    def _with_pauses(
        self, blocks: list[Block], language: str, ends_part: bool, last: bool
    ) -> Iterator[Piece]:
        previous, normalize = None, self._dictionary is not None
        for piece in (p for b in blocks for p in speakable.pieces(b, language, normalize)):
            if not piece.text:
                self._asked = (self._asked or 0) + piece.pause
            elif previous:
                yield previous._replace(pause=self._pause(previous.pause))
                previous = piece
            else:
                previous = piece._replace(pause_before=max(0, self._pause(0) - self._given))
        if previous:
            longest = SENTENCE_PAUSE if ends_part else math.inf
            self._given = self._pause(min(previous.pause, longest))
            yield previous._replace(pause=self._given)
        elif last and ends_part and (rest := self._pause(0) - self._given) > 0:
            yield Piece("", rest)

    def _pause(self, usual: float) -> float:
        """The pause that the text asked for, if any, in place of the usual one."""
        asked, self._asked = self._asked, None
        if asked is None or not self._pause_left:
            return usual
        seconds = min(asked, MAX_PAUSE_SECONDS, self._pause_left)
        self._pause_left -= seconds
        return seconds * self._speed  # the encoder changes the speed of silence too

    def _readable(self, paragraph: str, voice: SelectedVoice) -> str:
        paragraph = self.skipper.readable(paragraph, language_code(voice.language) or "")
        if self.skipper.skipped_words:
            self._first_to_skip = self._first_to_skip or voice
        return paragraph

    def _check_readable(self, last: bool) -> None:
        skipper, reader = self.skipper, self._first_to_skip
        can_judge = last or skipper.skipped_size >= _WORDS_TO_JUDGE_BY
        if reader and can_judge and skipper.mostly_skipped:
            subject = f"'{self._param}'" if self._param else "the text"
            raise InvalidRequestError(
                f"Most of {subject}, such as {quoted(skipper.first_skipped)}, is in a script that "
                f"the voice {quoted(reader.voice)} cannot read as {reader.language}. Respell it "
                "in Latin letters, or use a voice and language that can. The server's "
                "--speech-languages loads more voices.",
                param=self._param,
            )
