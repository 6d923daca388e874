"""Follows a change of language within a window, where Whisper would translate or skip one part."""

from speechgate.audio.windows import Window
from speechgate.core.stt import languages
from speechgate.core.stt.recognizer import Context, Hypothesis, Recognition, Recognizer

_CONFIDENT_LOGPROB = -0.4
_CLEAR_PROBABILITY, _CERTAIN_PROBABILITY = 0.95, 0.998


def recognize(
    engine: Recognizer, window: Window, context: Context
) -> Recognition[list[Hypothesis]]:
    """Decoding detects the window's language. Only in doubt does each stretch get its own pass."""
    hypotheses = yield context.job(engine, window)
    if len(context.options.languages) == 1 or context.options.fast:
        return hypotheses
    results = []
    for each in hypotheses:
        part = window.between(each.start, each.end)
        whole = yield from languages.choose_language(part, each.languages, context)
        spans = [whole]
        if _may_be_mixed(each, whole.language) and len(part.stretches()) > 1:
            spans = yield from languages.split_by_language(
                part, lambda one, _: languages.detect_language(engine, one, context), context, whole
            )
        for span in spans:
            found = [each]
            if len(spans) > 1 or span.language != each.language:
                found = yield context.job(engine, span.window, languages=(span.language,))
            results += languages.accept(span, found, context)
    return results


def _may_be_mixed(found: Hypothesis, language: str) -> bool:
    """A second language lowers the text's log-probability, even where the first seems clear. The
    language's probability alone would not do: a small model seldom finds even English certain.
    """
    is_confident = found.confidence.avg_logprob >= _CONFIDENT_LOGPROB
    needed = _CLEAR_PROBABILITY if is_confident else _CERTAIN_PROBABILITY
    return found.languages[language] < needed
