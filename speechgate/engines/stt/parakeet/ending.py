"""Removes the word that Parakeet sometimes invents after the last sentence of a clip.

When a clip ends soon after its speech, as synthesized ones do, the model may write "today, and"
for "today.". The published model does this in float32 too. Adding silence only makes it rarer.
"""

from dataclasses import replace

from speechgate.audio import SPEECH_RATE
from speechgate.audio.vad import FRAME
from speechgate.audio.windows import Window
from speechgate.text.words import Word

_MAX_PROBABILITY = 0.7
_MAX_SPEECH_SECONDS = 0.45
"""A drawn-out last word and the voice detector's lag can reach this far past an invented start."""


def without_invented_ending(words: list[Word], window: Window) -> list[Word]:
    """Drop doubtful last words that have no punctuation, if the speech had ended by their start."""
    kept, is_cut_off = [*words], window.speech[-1] >= 0.5
    while len(kept) > 1 and not is_cut_off and _is_invented(kept[-1], window):
        kept.pop()
    if len(kept) < len(words) and not (last := kept[-1]).ends_sentence:
        *tokens, final = last.tokens
        tokens.append(final._replace(text=final.text.removesuffix(b",") + b"."))
        kept[-1] = replace(last, text=f"{last.text.removesuffix(',')}.", tokens=tokens)
    return kept


def _is_invented(word: Word, window: Window) -> bool:
    speech = float(window.speech[window.frame_at(word.start) :].sum()) * FRAME / SPEECH_RATE
    is_doubtful = word.text[-1].isalpha() and word.probability <= _MAX_PROBABILITY
    return is_doubtful and speech <= _MAX_SPEECH_SECONDS
