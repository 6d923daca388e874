"""Follows a change of language within a window, where Whisper would translate or skip one part."""

from speechgate.audio.windows import Window
from speechgate.core.stt import languages
from speechgate.core.stt.recognizer import Context, Hypothesis, Recognition, Recognizer

_CERTAIN_PROBABILITY = 0.995


def recognize(
    engine: Recognizer, window: Window, context: Context
) -> Recognition[list[Hypothesis]]:
    """Decoding detects the window's language. Only if that is in doubt is each stretch's found."""
    hypotheses = yield context.job(engine, window)
    if len(context.options.languages) == 1 or context.options.fast:
        return hypotheses
    results = []
    for each in hypotheses:
        part = window.between(each.start, each.end)
        whole = yield from languages.choose_language(part, each.languages, context)
        spans = [whole]
        if each.languages[whole.language] < _CERTAIN_PROBABILITY and len(part.stretches()) > 1:
            spans = yield from languages.split_by_language(
                part, lambda one, _: languages.detect_language(engine, one, context), context, whole
            )
        for span in spans:
            found = [each]
            if len(spans) > 1 or span.language != each.language:
                found = yield context.job(engine, span.window, languages=(span.language,))
            results += languages.accept(span, found, context)
    return results
