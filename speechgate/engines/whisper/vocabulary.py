"""Whisper's tokens: the prompt that goes in, and the words that come out."""

import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from tokenizers import Tokenizer

from speechgate.core.engine import Listening
from speechgate.text.languages import UNSPACED

MAX_OUTPUT = 224
"""Half of the decoder's 448 positions. The prompt gets the other half."""
_MAX_CONTEXT = MAX_OUTPUT - 5
_ENGLISH_ONLY_END = 50256

# Byte-level BPE writes each byte as a printable character: itself, or the next from U+0100 on.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_OTHERS = [byte for byte in range(256) if byte not in _PRINTABLE]
_BYTES = {chr(b): b for b in _PRINTABLE} | {chr(256 + i): b for i, b in enumerate(_OTHERS)}


class Vocabulary:
    def __init__(self, folder: Path) -> None:
        from faster_whisper.tokenizer import Tokenizer as WhisperTokenizer

        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._special = special = WhisperTokenizer(self._tokenizer, multilingual=False)
        self.start: int = special.sot
        self.end: int = special.eot
        self.no_speech: int = special.no_speech
        self.no_timestamps: int = special.no_timestamps
        self.suppressed = [*special.non_speech_tokens, *range(self.start, self.no_timestamps + 1)]
        self.never_first = [*special.encode(" "), self.end]
        ids = range(self.start + 1, special.translate) if self.end != _ENGLISH_ONLY_END else ()
        self.language_tokens = {self._tokenizer.id_to_token(each)[2:-2]: each for each in ids}
        """Empty for an English-only model."""

    def task(self, language: str, translate: bool) -> tuple[int, ...]:
        if not self.language_tokens:
            return (self.start,)
        task = self._special.translate if translate else self._special.transcribe
        return self.start, self.language_tokens[language], task

    def prompt(self, listening: Listening, language: str) -> list[int]:
        """Keywords and the end of the prompt share one budget, which leaves room for output."""
        keywords = self._encode(", ".join(listening.keywords)[:4000])
        previous = self._encode(listening.prompt[-4000:])
        keywords = keywords[: max(_MAX_CONTEXT // 2, _MAX_CONTEXT - len(previous))]
        context = keywords + previous[max(0, len(previous) + len(keywords) - _MAX_CONTEXT) :]
        start = [self._special.sot_prev, *context] if context else []
        return [*start, *self.task(language, listening.translate), self.no_timestamps]

    def spoken(self, tokens: Sequence[int]) -> list[int]:
        return [token for token in tokens if token < self.end]

    def spelling(self, token: int) -> bytes:
        return bytes(_BYTES[each] for each in self._tokenizer.id_to_token(token))

    def text(self, tokens: Sequence[int]) -> str:
        return b"".join(map(self.spelling, tokens)).decode(errors="ignore")

    def has_sound(self, token: int) -> bool:
        text = self.text([token])
        return not text or not _is_mark(text)  # empty: part of a character

    def words(self, tokens: Sequence[int], language: str) -> list[list[int]]:
        """Runs of tokens. Marks stay with their word; without spaces, each token is a word."""
        words: list[list[int]] = []
        for piece in self._whole_characters(tokens):
            text = self.text(piece)
            opens = text[:1].isspace() or (language in UNSPACED and not _is_mark(text[:1]))
            before = self.text(words[-1]) if words else ""
            continues = before[-1:].isascii() and before[-1:].isalnum() and text[:1].isascii()
            if continues and not text[:1].isspace():  # Latin letters and digits in any language
                opens = False
            if not words or (opens and not _is_mark(before) and not _is_closing(text)):
                words.append(piece)
            else:
                words[-1] += piece
        return words

    def _whole_characters(self, tokens: Sequence[int]) -> Iterator[list[int]]:
        """A token can hold part of a character, and then belongs with the next."""
        piece: list[int] = []
        for token in tokens:
            if piece and not 0x80 <= self.spelling(token)[0] < 0xC0:
                yield piece
                piece = []
            piece.append(token)
        if piece:
            yield piece

    def _encode(self, text: str) -> list[int]:
        """A caller's text is only ever text: `<|en|>` in it does not become a control token."""
        text = text.strip().replace("<|", "< |")
        return self.spoken(self._special.encode(" " + text)) if text else []


def _is_mark(text: str) -> bool:
    return all(unicodedata.category(each)[0] in "PZM" for each in text)


def _is_closing(text: str) -> bool:
    """French sets a space before these."""
    return text.strip() in ("?", "!", ":", ";", "»", "%")
