"""Piper's phonemizers, chiefly eSpeak NG. This runs in a worker process, because eSpeak overruns
its buffers on some text, leaks memory in every call, and has global state.
"""

from collections.abc import Iterator
from functools import cache

from piper import PhonemeType, PiperConfig, PiperVoice

Clusters = frozenset[tuple[str, ...]]


def sentences(text: str, kind: str, voice: str, clusters: Clusters) -> Iterator[list[list[str]]]:
    """Yields once, with the phonemes of each sentence."""
    yield _phonemizer(kind, voice, clusters).phonemize(text)


@cache
def _phonemizer(kind: str, voice: str, clusters: Clusters) -> PiperVoice:
    config = PiperConfig(0, 1, 0, voice, {}, PhonemeType(kind), vowel_clusters=set(clusters))
    return PiperVoice(None, config)
