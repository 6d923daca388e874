"""The speech pipeline: normalize the text, and synthesize it a sentence at a time."""

from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import NamedTuple

from speechgate.core.errors import InvalidRequestError
from speechgate.core.requests.record import Record
from speechgate.core.tts.audio_stream import AudioStream, OutputFormat
from speechgate.core.tts.frontend import TextFrontend
from speechgate.core.tts.synthesizer import SILENCE, Sentence, SpeechJob
from speechgate.core.tts.text_stream import TextStream
from speechgate.core.tts.voices import SelectedVoice
from speechgate.text import speakable


@dataclass(frozen=True)
class SpeechOptions:
    """The server's settings that apply to every speech request."""

    normalize: bool
    dictionary: speakable.Dictionary
    voice_aliases: Mapping[str, str]


@dataclass(frozen=True)
class SpeechRequest:
    text: str | TextStream
    voice: str = ""
    language: str = ""
    output: OutputFormat = OutputFormat()  # noqa: RUF009 - frozen
    normalize: bool | None = None


class Mark(NamedTuple):
    """A point in the audio, and how much of the text has been spoken by then."""

    seconds: float
    characters: int


class Speech(AudioStream):
    def __init__(
        self,
        selected: SelectedVoice,
        record: Record,
        request: SpeechRequest,
        options: SpeechOptions,
        max_characters: int,
    ) -> None:
        if isinstance(request.text, str):
            _check_text(request.text, max_characters)
        super().__init__(selected.model, record, request.output)
        self._selected, self._text = selected, request.text
        self.open_ended = isinstance(request.text, TextStream)
        normalize = options.normalize if request.normalize is None else request.normalize
        self._frontend = TextFrontend(
            selected.voice,
            selected.language,
            options.dictionary if normalize else None,
            request.output.speed,
            param=None if self.open_ended else "input",
        )
        self.on_skipped_words: Callable[[int], None] = lambda count: None
        """Is told how many unreadable words were skipped. For a whole text, before any audio."""
        self.marks: list[Mark] = []
        """For text that arrives in a stream: the end of each passage that has been synthesized."""

    async def _passages(self) -> AsyncGenerator[SpeechJob]:
        measures = self._record.measures
        if isinstance(self._text, str):
            measures["text_chars"] = len(self._text)
            yield SpeechJob(self._sentences(self._text, last=True))
            return
        async with aclosing(self._text.sentences(lambda: bool(self._engine_rate))) as texts:
            async for text in texts:
                measures["text_chars"] = measures.get("text_chars", 0) + len(text)
                yield SpeechJob(self._sentences(text, last=False))
                self.marks.append(Mark(self.seconds, int(measures["text_chars"])))
        if self._frontend.waiting:
            yield SpeechJob(self._sentences("", last=True), rate=self._engine_rate or SILENCE.rate)

    def _sentences(self, text: str, last: bool) -> Iterator[Sentence]:
        _, voice, language = self._selected
        pieces = self._frontend.pieces(text, last)
        if skipped := self._frontend.skipper.skipped_words:
            self._record.measures["skipped_words"] = skipped
            self.on_skipped_words(skipped)
        for piece, following in pairwise(chain(pieces, [None])):
            assert piece
            yield Sentence(
                piece.text,
                voice,
                language,
                self._lead,
                piece.pause,
                last=not following,
                pause_before=piece.pause_before,
            )


def _check_text(text: str, limit: int) -> None:
    if len(text) > limit:
        raise InvalidRequestError(
            f"'input' has {len(text):,} characters and the limit is {limit:,}. "
            "Split the text, or raise max_speech_characters.",
            param="input",
        )
    if not text.strip():
        raise InvalidRequestError("'input' is empty; send the text to speak.", param="input")
