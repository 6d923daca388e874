"""Builds SRT and WebVTT subtitles from word times."""

import html
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import regex

from speechgate.text.line_breaks import divide, inside_phrase, unbreakable
from speechgate.text.words import PAUSE, Word, join, sentences, spread

MAX_SECONDS = 7.0
_MIN_SECONDS = 1.0
"""A shorter cue stays up this long, if the next one leaves room."""
_CUE_COST = 1.5
"""Low enough that a long sentence takes one more cue if it then breaks at its commas."""
_LINE_COST = 1000.0
"""High enough that a cue always takes the fewest lines."""


@dataclass(frozen=True)
class Layout:
    max_line_length: int = 42
    """The width of a line in columns. A Chinese, Japanese or Korean character takes two."""
    max_lines: int = 2

    def first_line_length(self, speaker: str | None) -> int:
        """The room beside the speaker's label. However long that is, half a line is left."""
        return max(self.max_line_length - _width(_label(speaker)), self.max_line_length // 2)


@dataclass(frozen=True)
class Cue:
    start: float
    end: float
    lines: Sequence[str]
    speaker: str | None = None


class _Line(Word):
    """A line of the caller's text. It is never broken, and nothing else joins it."""


def make_cues(words: Sequence[Word], duration: float, layout: Layout) -> list[Cue]:
    """Every word, in cues of one speaker that fit the layout and MAX_SECONDS, and never overlap."""
    words = [*_with_whole_lines(words, layout)]
    pieces = [piece for word in words for piece in _split_wide_word(word, layout)]
    for rule in unbreakable, inside_phrase:  # where a line cannot hold both, the first one wins
        pieces = _bind(pieces, rule(pieces), layout)
    fitted = [
        cue
        for sentence in sentences(pieces)
        for cue in _sentence_cues(sentence, layout)
        if any(cue.lines)
    ]
    cues: list[Cue] = []
    for index, cue in enumerate(fitted):
        start = max(cue.start, cues[-1].end if cues else 0)
        following = fitted[index + 1].start if index + 1 < len(fitted) else duration
        end = min(max(cue.end, start + _MIN_SECONDS), start + MAX_SECONDS, following)
        cues.append(replace(cue, start=start, end=max(end, start + 0.002)))
    return cues


def subtitle_files(words: Sequence[Word], duration: float, layout: Layout) -> dict[str, str]:
    cues = make_cues(words, duration, layout)
    return {"srt": to_srt(cues), "vtt": to_vtt(cues)}


def to_srt(cues: Sequence[Cue]) -> str:
    # SRT has no escapes, so what a player would take for markup is swapped for its look-alike.
    plain = str.maketrans("<>{}", "‹›｛｝")
    texts = (_label(cue.speaker) + "\n".join(cue.lines) for cue in cues)
    return "".join(
        f"{number}\n{_span(cue, ',')}\n{text.translate(plain)}\n\n"
        for number, (cue, text) in enumerate(zip(cues, texts, strict=True), 1)
    )


def to_vtt(cues: Sequence[Cue]) -> str:
    def text(cue: Cue) -> str:
        voice = f"<v {html.escape(_one_line(cue.speaker), quote=False)}>" if cue.speaker else ""
        return voice + html.escape("\n".join(cue.lines), quote=False)

    return "WEBVTT\n\n" + "".join(f"{_span(cue, '.')}\n{text(cue)}\n\n" for cue in cues)


def _span(cue: Cue, point: str) -> str:
    def stamp(seconds: float) -> str:
        whole, milliseconds = divmod(round(seconds * 1000), 1000)
        return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{milliseconds:03}"

    return f"{stamp(cue.start)} --> {stamp(cue.end)}"


def _label(speaker: str | None) -> str:
    return f"{_one_line(speaker)}: " if speaker else ""


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _width(text: str) -> int:
    return len(text) + sum(unicodedata.east_asian_width(each) in "WF" for each in text)


def _with_whole_lines(words: Sequence[Word], layout: Layout) -> Iterator[Word]:
    """The words of a text that has line ends, with each line that fits a cue made into one."""
    starts = [at for at, word in enumerate(words) if at and "\n" in word.text]
    for start, end in pairwise([0, *starts, len(words)]):
        line = words[start:end]
        if starts and _fit_one_line(line, layout):
            yield _Line(join(line), line[0].start, line[-1].end, speaker=line[0].speaker)
        else:
            yield from line


def _fit_one_line(words: Sequence[Word], layout: Layout) -> bool:
    return (
        len({word.speaker for word in words}) == 1
        and words[-1].end - words[0].start <= MAX_SECONDS
        and _width(_one_line(join(words))) <= layout.first_line_length(words[0].speaker)
    )


def _split_wide_word(word: Word, layout: Layout) -> Iterator[Word]:
    """The word, in pieces if it is wider than a line."""
    if _width(_one_line(word.text)) <= layout.max_line_length:
        yield word
        return
    texts = regex.findall(rf"\s*\X{{1,{layout.max_line_length // 2}}}", word.text)
    times = spread([1] * len(texts), word.start, word.end)
    for text, (start, end) in zip(texts, times, strict=True):
        yield replace(word, text=text, start=start, end=end)


def _bind(words: Sequence[Word], ties: Sequence[bool], layout: Layout) -> list[Word]:
    """Make one word of those that are tied to the next, as far as they fit a line.

    This goes backwards, so that a number too long for a line keeps its end with its unit.
    """
    bound = [*words[-1:]]
    for word, is_tied in reversed([*zip(words, ties, strict=False)]):
        after = bound[-1]
        pause = after.start - word.end
        # A short hesitation before a sentence's last word would otherwise leave that word alone.
        is_stranded = pause >= PAUSE and after.ends_sentence and not word.ends_sentence
        if (
            (is_tied or is_stranded)
            and pause < 2 * PAUSE
            and after.text.count("\n") < 2
            and _Line not in (type(word), type(after))
            and _fit_one_line([word, after], layout)
        ):
            bound[-1] = replace(word, text=word.text + after.text, end=after.end)
        else:
            bound.append(word)
    return bound[::-1]


def _sentence_cues(words: Sequence[Word], layout: Layout) -> Iterator[Cue]:
    speaker = words[0].speaker
    first_ends = _line_ends(words, layout.first_line_length(speaker))
    line_ends = _line_ends(words, layout.max_line_length)
    times = [*accumulate((word.end for word in words), max)]

    def cue_end(start: int) -> int:
        end = first_ends[start]
        for _ in range(layout.max_lines - 1):
            end = line_ends[end] if end < len(words) else end
        return min(end, bisect_right(times, words[start].start + MAX_SECONDS, start + 1))

    for part in divide(words, [*map(cue_end, range(len(words)))], _CUE_COST):
        run, ends = words[part], [first_ends[part.start], *line_ends[part][1:]]
        reach = [min(end, part.stop) - part.start for end in ends]
        lines = [_one_line(join(run[line])) for line in divide(run, reach, _LINE_COST)]
        yield Cue(run[0].start, run[-1].end, [*filter(None, lines)], speaker)


def _line_ends(words: Sequence[Word], length: int) -> list[int]:
    """For each word, the index at which a full line that starts with it ends."""
    widths = (
        length + 1 if isinstance(word, _Line) else _width(regex.sub(r"\s+", " ", word.text))
        for word in words
    )
    rights = [*accumulate(widths)]
    return [
        index + 1
        if isinstance(word, _Line)
        else bisect_right(rights, right - _width(_one_line(word.text)) + length, index + 1)
        for index, (word, right) in enumerate(zip(words, rights, strict=True))
    ]
