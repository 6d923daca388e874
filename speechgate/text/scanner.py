"""The first pass over markup. It takes out tags, reasoning, citations and the targets of links,
finds pauses, and escapes code, which leaves plain Markdown. It alone decides which letters and
digits are markup: the later passes remove only marks and emoji, and word times rely on that.

The text may come in pieces that are cut anywhere. Markup that a piece leaves unfinished is held
until the next piece shows what it is.
"""

from collections.abc import Callable, Iterator

import regex
from markdown_it.common.utils import unescapeAll

from speechgate.text import characters, tags

_TARGET = (
    r"\( ?(?:<[^<>\n]{0,2000}+>|(?:[^\s()]|\([^\s()]{0,200}+\)){0,2000}+)"
    r"""(?: "[^"\n]{0,200}+"| '[^'\n]{0,200}+')? ?\)"""
)
_NUMBERS = r"[1-9]\d{0,2}(?: ?[,;–-] ?[1-9]\d{0,2}){0,20}"
_FENCE = (
    r"(?<=\n|</think>)[ >]{0,40}(?P<fence>`{3,40}|~{3,40})"
    r"(?P<info> ?[\w+#.:/-]{1,40}(?: [\w-]{1,40}=\S{1,80}| \{\S{1,80}\}){0,5})? {0,40}(?:\n|\Z)"
)
_IN_CODE = regex.compile(_FENCE)
_IN_PROSE = regex.compile(
    "|".join(
        (
            _FENCE,
            r"(?<![`A-Za-z])`(?P<code>[^`\n]{1,200})`",
            r"(?<![`A-Za-z])```?(?P<code>[^`\n](?:`?[^`\n]){0,200})```?",
            r"<(?P<code>(?:https?|ftp|mailto):[^\s<>]{1,2000}+|[\w.+-]{1,64}+@[\w.-]{1,200}+)>",
            r"(?P<entity>&#?[A-Za-z0-9]{1,32}+;)",
            r"(?<!\\)\\(?=[*_~#`])",  # a person would not read these marks out, even if escaped
            r"(?<=\n[ >]{0,16}[-*+•] )\[[ xX]\](?= )",
            r"(?<=[\d)]|\b\p{L}{1,2})<sup>(?P<power>-?[0-9]{1,3})</sup>",
            tags.TAG,
            r"(?P<hiding><!--|\[THINK\])",
            r"(?P<dropped><(?:\?xml|!(?i:doctype))[^<>]{0,200}>|<!\[CDATA\[|\]\]>|<\|\w{1,40}\|>)",
            r"(?i:\[(?P<pause>pause|break)(?:[:= ] ?(?P<amount>\d{0,9}\.?\d{1,9}) ?"
            r"(?P<unit>ms|s|secs?|seconds?)?)?\])(?!\()",
            rf"(?P<citation>\[(?P<numbers>{_NUMBERS})\]|\[\[{_NUMBERS}\]\]|\[\^[\w-]{{1,40}}\^?\]"
            r"|\[(?i:citation needed|(?:note|doc|source|ref|cite):? ?\d{1,3})\]"
            rf"|【\d[\d:]{{0,9}}†[^【】\n]{{0,200}}】)(?:{_TARGET})?",
            rf"(?P<target>\]{_TARGET})",
        )
    )
)
_START = regex.compile(r"[<\[\]`【&\\]|(?<=\n|</think>)[ >~]")
_CONTEXT = 24
"""How many characters of the previous piece are kept, for the patterns that look behind."""
_MAX_RUN = 2000
"""The most plain text that is passed on at once."""
_BEFORE_AN_INDEX = regex.compile(r"(?<=\b[A-Za-z]|[_$\\]\w{0,16}|= ?)")
_BEFORE_A_LIST = regex.compile(
    r"(?<=\b(?i:is|are|be|list|array|vector|interval|range|returns?|gives?|get|prints?):? )"
)
_PUNCTUATION = regex.compile(r"[!-/:-@\[-`{-~]")
_SUPERSCRIPTS = str.maketrans("0123456789-", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻")


OnMarkup = Callable[[int, int, str], None]
"""Takes the start and the end of some markup in a whole text, and what stands in for it."""


class Scanner:
    def __init__(self, on_markup: OnMarkup | None = None) -> None:
        self._on_markup = on_markup
        self._before, self._held, self._fence = "\n", "", ""
        self._hiding = False
        """The held text opens with a tag such as <think>, and lacks the closing one."""
        self._never_closed: set[str] = set()

    @property
    def waiting(self) -> bool:
        """Whether the text so far ends inside markup."""
        return bool(self._held)

    def scan(self, piece: str, last: bool) -> Iterator[str | float]:
        """Markdown, and the seconds of each pause in it."""
        text, at = self._before + self._held + piece, len(self._before)
        searched, self._hiding = len(text) - len(piece) - _CONTEXT if self._hiding else 0, False
        while at < len(text):
            end = min(len(text), at + _MAX_RUN)
            found = _START.search(text, at, end)
            if (start := found.start() if found else end) > at:
                yield self._literal(text[at:start])
                at = start
                continue
            pattern = _IN_CODE if self._fence else _IN_PROSE
            if not last and _may_go_on(pattern, text, at):
                break
            token = pattern.match(text, at)
            if not token or (meaning := self._meaning(token)) is None:
                yield self._literal(text[at])
                at += 1
                continue
            end = token.end()
            # A tag that is never closed hides nothing. It was only mentioned, or was cut off.
            if (closing := _closing(token)) and closing not in self._never_closed:
                if closed := regex.compile(closing, regex.I).search(text, max(end, searched)):
                    end = closed.end()
                elif last:
                    self._never_closed.add(closing)
                else:
                    self._hiding = True
                    break
                searched = 0
            if self._on_markup and not (pattern is _IN_PROSE and token["code"]):
                words = meaning if isinstance(meaning, str) else ""
                self._on_markup(at - len(self._before), end - len(self._before), words)
            yield meaning
            at = end
        self._before, self._held = text[max(0, at - _CONTEXT) : at], text[at:]

    def _literal(self, text: str) -> str:
        """Each line of code becomes a paragraph."""
        return _escaped(text).replace("\n", "\n\n") if self._fence else text

    def _meaning(self, token: regex.Match[str]) -> str | float | None:
        """What stands in for a token, or None if it is not markup after all."""
        if fence := token["fence"]:
            if not self._fence:
                self._fence = fence
            elif fence.startswith(self._fence) and not token["info"]:
                self._fence = ""
            return "\n\n"
        if token["code"]:
            return _escaped(token["code"])
        if token["name"]:
            return tags.meaning(token) if tags.is_tag(token) else None
        if token["hiding"]:
            return " "
        if token["entity"]:
            character = unescapeAll(token[0])
            return None if character == token[0] else _escaped(characters.clean(character))
        if token["power"]:
            return token["power"].translate(_SUPERSCRIPTS)
        if token["pause"]:
            amount = token["amount"]
            return tags.seconds(amount, token["unit"]) if amount else tags.DEFAULT_PAUSE
        if token["citation"]:
            return " " if _is_citation(token) else None
        return "]()" if token["target"] else ""


def _closing(token: regex.Match[str]) -> str | None:
    """The pattern that ends the text which a token hides, if it hides any."""
    if token["fence"]:
        return None
    if token["hiding"]:
        return "-->" if token[0] == "<!--" else r"\[/THINK\]"
    name = (token["name"] or "").lower()
    return (
        f"</{name} ?>" if name in tags.HIDDEN and not (token["closing"] or token["empty"]) else None
    )


def _may_go_on(pattern: regex.Pattern[str], text: str, at: int) -> bool:
    """Whether the rest of the text is the start of a token, which more text could change."""
    return bool(pattern.fullmatch(text, at, partial=True))


def _is_citation(token: regex.Match[str]) -> bool:
    """Numbers in brackets are data in "x[2]", "n = [2]", "[3, 1]" and "the list [1, 2]"."""
    numbers = [int(each) for each in regex.findall(r"\d+", token["numbers"] or "")]
    if not numbers:
        return True
    text, at = token.string, token.start()
    is_list = len(numbers) > 1 and _BEFORE_A_LIST.match(text, at)
    return numbers == sorted(set(numbers)) and not (is_list or _BEFORE_AN_INDEX.match(text, at))


def _escaped(code: str) -> str:
    return _PUNCTUATION.sub(r"\\\g<0>", code)
