"""Takes Markdown and emoji out of text, and keeps its words.

Only inline marks go through the Markdown parser. Its block rules drop words: link definitions,
surplus table cells, and whatever is nested too deeply.
"""

from collections.abc import Iterator

import regex
from markdown_it import MarkdownIt

_INLINE = MarkdownIt("commonmark", {"html": False}).enable("strikethrough")
_FENCE = regex.compile(r"\s*(```+|~~~+)[\w+#-]*\s*")
_RULE = regex.compile(r"[\s|:=*_-]*")
_QUOTE = regex.compile(r"^\s*(>(?![=\d])\s*)+")
_HEADING = regex.compile(r"#{1,6}\s+(.*)")
_BULLET = regex.compile(r"[-*+•]\s+(\[[ xX]\]\s+)?")
_NUMBERED = regex.compile(r"\d{1,3}[.)]\s")
_PRODUCT = regex.compile(r"(?<=\d)\*(?=\d)")
_TAG = regex.compile(r"</?(b|i|u|em|strong|code|span|sub|sup)>", regex.I)
_BREAK_TAG = regex.compile(r"</?(br|p|div|li|ul|ol|h[1-6]) ?/?>", regex.I)
_VERDICTS = dict.fromkeys("✅✔☑✓", "✓") | dict.fromkeys("❌✖❎✗", "✗")
"""Emoji that are the whole of a table's cell, as the plain marks that are read out."""
_EMOJI = regex.compile(
    r"(?![©®™‼⁉↔])(\p{Extended_Pictographic}|\p{Emoji_Modifier}|\p{Regional_Indicator})"
    r"[\u200d\ufe0f\U000e0020-\U000e007f]*|[\ufe0f\u20e3]"
)


def plain_blocks(text: str) -> Iterator[str]:
    """The words of each paragraph, heading, list item, table row and line of code."""
    paragraph: list[str] = []
    in_code = False
    for raw in _BREAK_TAG.sub("\n\n", text).splitlines():
        line = _QUOTE.sub("", raw).strip()
        alone = None
        if _FENCE.fullmatch(line):
            in_code, alone = not in_code, ""
        elif in_code:
            alone = raw
        elif _RULE.fullmatch(line):
            alone = ""
        elif heading := _HEADING.match(line):
            alone = _inline(heading[1].removesuffix(" " + heading[0].split()[0]))
        elif line.startswith("|"):
            cells = (cell.strip().rstrip("\ufe0f") for cell in line.split("|"))
            alone = ", ".join(_VERDICTS.get(cell) or _inline(cell) for cell in cells if cell)
        bullet = _BULLET.match(line)
        if alone is not None or bullet or _NUMBERED.match(line):
            yield _inline(" ".join(paragraph))
            paragraph = []
        if alone is None:
            paragraph.append(line[bullet.end() :] if bullet else line)
        else:
            yield alone
    yield _inline(" ".join(paragraph))


def _inline(text: str) -> str:
    """A link gives its text, and a picture its description."""
    [parsed] = _INLINE.parseInline(_PRODUCT.sub(" × ", _TAG.sub("", text)))
    words = "".join(token.content for token in parsed.children or ())
    return _EMOJI.sub(" ", regex.sub(r"\*{2,}|`+", "", words))  # left by text cut in mid-mark
