"""Gives a keyword its signs where a model put them into words."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from speechgate.core.stt.recognizer import Hypothesis
from speechgate.text.replacements import Replacements

SIGNS = re.compile("[+&#@]+")
_READINGS = (
    str.maketrans({"+": " plus ", "&": " and ", "#": " sharp ", "@": " at "}),
    str.maketrans({"+": " plus ", "&": " and ", "#": " hashtag ", "@": " at ", ".": " dot "}),
)
_TERM = re.compile(r"\w+|[^\s-]")
_MAX_TERMS = 12


def spoken_forms(keyword: str) -> list[str]:
    """How a model may write a keyword's signs as words: "C sharp" for "C#"."""
    tables = _READINGS if SIGNS.search(keyword) else ()
    return [" ".join(keyword.translate(table).split()) for table in tables]


def with_keywords(hypothesis: Hypothesis, keywords: Iterable[str]) -> Hypothesis:
    """Give the keywords that have signs their spelling, where a spoken form was written."""
    forms = {
        _squeezed(form): keyword.strip()
        for keyword in keywords
        if SIGNS.search(keyword) and any(map(str.isalnum, keyword))
        for form in (keyword, *spoken_forms(keyword))
    }
    table = {
        run: keyword
        for run in (_runs(hypothesis.text) if forms else ())
        # Between letters, "and" is heard as one more: "at NT" for "AT&T".
        if (keyword := forms.get(_squeezed(run)) or forms.get(_squeezed(run.replace("N", "&"))))
    }
    if not table:
        return hypothesis
    names = Replacements(table)
    words = names.correct_words(hypothesis.words)
    return replace(hypothesis, text=names.correct(hypothesis.text), words=words)


def _runs(text: str) -> Iterator[str]:
    terms = [*_TERM.finditer(text)]
    for at, first in enumerate(terms):
        for last in terms[at : at + _MAX_TERMS]:
            yield text[first.start() : last.end()]


def _squeezed(text: str) -> str:
    return "".join(_TERM.findall(text)).casefold()
