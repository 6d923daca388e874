"""Turns a caller's text into normalized pieces to synthesize, the same way for every engine."""

import re
import unicodedata
from collections.abc import Iterator, Mapping

from speechgate.text import characters, english, numbers, scripts
from speechgate.text.languages import UNSPACED, language_code
from speechgate.text.markup import Block, MarkupStripper
from speechgate.text.sentences import fit, sections, split_sentences

_MAX_SENTENCE_LENGTH = 1000
"""Limits the time that normalization takes on text with no punctuation."""
_SPACED = "[0-9A-Za-z\u00c0-\u0dff]"
"""A character of a script that sets spaces between its words."""


class Dictionary:
    """Replaces whole words or phrases with what to say. A lower-case entry matches any case."""

    def __init__(self, spellings: Mapping[str, str]) -> None:
        entries = sorted(spellings.items(), key=lambda entry: (-len(entry[0]), entry[0]))
        self._spoken = [spoken for _, spoken in entries]
        patterns = (_word_pattern(_as_read(written)) for written, _ in entries)
        self._pattern = re.compile(f"(?!(?<={_SPACED}){_SPACED})(?:{'|'.join(patterns) or '(?!)'})")

    def apply(self, text: str) -> str:
        if not self._spoken:
            return text
        return self._pattern.sub(lambda found: self._spoken[(found.lastindex or 1) - 1], text)

    def masked(self, text: str) -> str:
        """The text with each entry as one word, so that no sentence ends in "Yahoo! Mail"."""
        return self._pattern.sub(lambda found: "X" * len(found[0]), text) if self._spoken else text


def _as_read(written: str) -> str:
    return characters.fold(unicodedata.normalize("NFC", written))


def _word_pattern(written: str) -> str:
    body = r"\s+".join(map(re.escape, written.split()))
    after = f"(?!{_SPACED})" if re.match(_SPACED, written[-1:]) else ""
    return f"((?{'i' * written.islower()}:{body})){after}"


def blocks(text: str, markup: MarkupStripper | None, last: bool = True) -> Iterator[Block]:
    """The text's paragraphs and pauses, in bounded steps. With no `markup`, the markup stays.

    The pieces of one text share a `markup`, and all but the final piece have `last` false.
    """
    text = characters.clean(text)
    if markup is None:
        return (block for section in sections(text) for block in re.split(r"\n\s*\n", section))
    found = markup.blocks(text, last)
    return (characters.fold(block) if isinstance(block, str) else block for block in found)


def sentences(paragraph: str, dictionary: Dictionary | None) -> Iterator[str]:
    paragraph, end = " ".join(paragraph.split()), 0
    masked = dictionary.masked(paragraph) if dictionary else paragraph
    for sentence in split_sentences(masked, _MAX_SENTENCE_LENGTH):
        start = masked.index(sentence, end)
        end = start + len(sentence)
        if has_words(sentence):
            yield paragraph[start:end]


def spoken(written: str, language: str, dictionary: Dictionary | None, last: bool) -> list[str]:
    """What to say for a sentence, in parts that are short enough to synthesize.

    `language` is a tag such as en-GB, and `last` means that the sentence ends its paragraph. With
    no dictionary, normalizing is off.
    """
    code = language_code(language) or ""
    text = scripts.romanized(dictionary.apply(written) if dictionary else written, code)
    if dictionary:
        if code == "en":
            text = english.spell_out(text, day_first=language.lower() not in ("en", "en-us"))
        else:
            text = numbers.spell_around_digits(text, code)
        # eSpeak does not pause at an ellipsis or a dash, and joins the words around dots.
        text = re.sub(r"(?<=\w)(?: ?(?:\.{3}|…|--) ?| [-–] )(?=\w)", ", ", text)
        if last and text[-1:].isalnum():  # a heading, or an item of a list
            text += "。" if code in UNSPACED else "."
    return [part for part in fit(text) if has_words(part)]


def has_words(text: str) -> bool:
    """Whether the text is more than punctuation, which eSpeak would read out by name if alone."""
    return any(unicodedata.category(each)[0] in "LNS" or each in "#%&@" for each in text)
