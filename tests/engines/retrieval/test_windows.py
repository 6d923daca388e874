"""Cutting generated text into windows, with the real tokenizers of each kind."""

import random
from collections import Counter

import pytest
from tokenizers import Tokenizer

from speechgate.core.errors import InvalidRequestError
from speechgate.core.retrieval.encoder import TokenizerOptions
from speechgate.engines.retrieval.windows import WindowTokenizer
from speechgate.engines.weights.hub import fetch

WINDOW = 48
PIECES = [
    "wing",
    "Aerodynamically",
    "stall.",
    "is",
    "why?",
    "\n\n",
    "-----",
    "café",
    "3.14",
    "中。",
]


@pytest.fixture(
    scope="module",
    params=[
        "sentence-transformers/all-MiniLM-L6-v2",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
    ],
)
def tokenizer(request):
    name = "tokenizer.json"
    folder = fetch(request.param, [name], lambda folder: (folder / name).is_file())
    return Tokenizer.from_file(str(folder / name))


def windows(tokenizer, text, **options):
    cutter = WindowTokenizer(tokenizer, WINDOW, lower_case=False)
    return [*filter(None, cutter.windows([text], TokenizerOptions(**options)))]


def texts():
    generator = random.Random(1)
    for count in [*range(40), 100, 300, 3000]:
        yield " ".join(generator.choices(PIECES, k=count))
    yield "-" * 500


@pytest.mark.parametrize("prompt", ["", "query: "])
def test_each_token_is_in_one_window_and_a_text_that_fits_is_unchanged(tokenizer, prompt):
    for text in texts():
        cut, whole = windows(tokenizer, text, prompt=prompt), tokenizer.encode(prompt + text).ids
        assert max(len(each.ids) for each in cut) <= WINDOW
        assert not any(each.truncated for each in cut)
        if len(whole) <= WINDOW:
            assert [(each.ids.tolist(), each.texts) for each in cut] == [(whole, [text])]
        own = [token for each in cut for token in each.ids[-1 - each.weight : -1]]
        head = cut[0].ids[: -1 - cut[0].weight].tolist()
        assert Counter(head + own + whole[-1:]) == Counter(whole)
        assert all(each.ids[: len(head)].tolist() == head for each in cut)


@pytest.mark.parametrize("query", ["Why?", "Why does a wing stall? " * 20])
def test_a_documents_windows_fit_and_hold_every_word(tokenizer, query):
    words = [f"w{number}" for number in range(2000)]
    cut = windows(tokenizer, " ".join(words), query=query)
    assert max(len(each.ids) for each in cut) <= WINDOW
    assert all(each.truncated == (len(query) > WINDOW) for each in cut)
    assert sum(each.weight for each in cut) >= len(tokenizer.encode(" ".join(words))) - 2
    if len(query) < WINDOW:
        assert {word for each in cut for word in each.texts[1].split()} >= set(words)


def test_a_prompt_does_not_hide_that_a_text_is_unknown(tokenizer):
    if tokenizer.encode("𓀀𓀁").tokens[-2] in ("[UNK]", "𓀀𓀁"):
        with pytest.raises(InvalidRequestError, match="vocabulary"):
            windows(tokenizer, "𓀀𓀁", prompt="Represent this sentence: ")
    else:  # a vocabulary of bytes has no unknown text
        assert windows(tokenizer, "𓀀𓀁")[0].weight == 8


def test_a_long_text_is_tokenized_a_section_at_a_time(tokenizer):
    class Noting:
        def __getattr__(self, name):
            return getattr(tokenizer, name)

        def encode_batch(self, batch, **options):
            sizes.extend(map(len, batch))
            return tokenizer.encode_batch(batch, **options)

    sizes, text = [], "wing " * 5000 + " " * 25_000 + "-" * 25_000
    for _ in WindowTokenizer(Noting(), WINDOW, False).windows([text], TokenizerOptions()):
        assert sum(sizes) < 200 * WINDOW
        sizes.clear()
