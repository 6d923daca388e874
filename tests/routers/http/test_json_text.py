"""Large JSON gives what one library call would, within limits that are checked before it."""

import base64
import json
from itertools import product

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from speechgate.core.errors import InvalidRequestError, TooLargeError
from speechgate.routers.http import json_text
from speechgate.routers.http.json_body import JsonBody, decode_base64, parse_json

QUICK = settings(max_examples=150, deadline=None, database=None)
TEXT = st.text('",:[]{\\au\n é中🙂', max_size=30)
VALUES = st.recursive(
    TEXT | st.none() | st.booleans() | st.integers(-999, 10**9) | st.floats(allow_nan=False),
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=12,
)
FRAGMENTS = [*'[]{},:" \n\\', '"a"', "1", "-", "0.5", "e", "true", "nul", "\\u00e9", "\\u", "é"]


class Said(JsonBody):
    text: str


def parsed(text):
    """The value, and its count without that of the object around it."""
    fields, values = json_text.parse(f'{{"a": {text}}}'.encode(), "body", counted=True)
    return fields["a"], values - 2


def count(value):
    if isinstance(value, dict):
        return 1 + len(value) + sum(map(count, value.values()))
    return 1 + (sum(map(count, value)) if isinstance(value, list) else 0)


@seed(1)
@QUICK
@given(VALUES, st.booleans(), st.sampled_from([None, 30]))
def test_values_are_read_and_counted(value, escaped, indent):
    text = json.dumps(value, ensure_ascii=escaped, indent=indent)
    assert parsed(text) == (value, count(value))


@seed(1)
@QUICK
@given(VALUES, st.integers(0, 200), st.integers(0, 2), st.sampled_from(["", *FRAGMENTS]))
def test_damaged_json_is_refused_exactly_when_the_library_refuses_it(value, at, cut, put):
    text = json.dumps([value, [1, 2], {"a": 3, "b": []}], ensure_ascii=False)
    at %= len(text)
    text = text[:at] + put + text[at + cut :]
    try:
        expected = json.loads(f'{{"a": {text}}}')["a"]
    except json.JSONDecodeError:
        with pytest.raises(InvalidRequestError, match="not valid JSON"):
            parsed(text)
    else:
        assert parsed(text)[0] == expected


def test_only_a_lone_half_of_an_emoji_is_replaced():
    text = json.dumps("\ude42🙂a\ud83d🙂\\ud83d\ud83db\ud83d")
    assert parsed(text)[0] == "\ufffd🙂a\ufffd🙂\\ud83d\ufffdb\ufffd"


def test_half_an_emoji_is_found_among_any_other_escapes():
    for parts in product(["\ud83d", "\ude42", "\\", "ud83d", "a"], repeat=4):
        text = "".join(parts)
        assert parsed(json.dumps(text))[0] == json_text.replace_surrogates(text)


@pytest.mark.parametrize(("item", "most"), [("0", 19), ('""', 9), ("[]", 9), ('{"":0}', 4)])
def test_values_have_a_limit_and_costly_ones_a_lower_limit(monkeypatch, item, most):
    monkeypatch.setattr(json_text, "MAX_VALUES", 22)
    monkeypatch.setattr(json_text, "MAX_OBJECTS", 12)
    assert len(parsed(f"[{','.join([item] * most)}]")[0]) == most
    with pytest.raises(TooLargeError, match="values"):
        parsed(f"[{','.join([item] * (most + 1))}]")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("repeats", [1, 200_000])
async def test_a_body_may_start_with_a_byte_order_mark(encoding, repeats):
    text = "é 🙂" * repeats
    data = json.dumps({"text": text}, ensure_ascii=False).encode(encoding)
    assert (await parse_json(data, Said)).text == text


@pytest.mark.parametrize("depth", [700, 5000, 40_000])
async def test_a_large_body_that_is_nested_too_deeply_is_refused(depth):
    data = json.dumps({"text": "a" * 2**16, "b": 0}).replace("0", "[" * depth + "]" * depth)
    with pytest.raises(InvalidRequestError, match="nested too deeply"):
        await parse_json(data.encode(), Said)


async def test_a_body_in_utf_16_is_told_to_use_utf_8():
    with pytest.raises(InvalidRequestError, match="not UTF-8"):
        await parse_json('{"text": "a"}'.encode("utf-16"), Said)


@pytest.mark.parametrize("repeats", [2, 2000])
async def test_base64_of_any_length_is_decoded_and_checked(repeats):
    data = bytes(range(41)) * repeats
    text = base64.encodebytes(data).decode()
    assert await decode_base64(f"data:audio/wav;base64,{text}", "audio") == data
    for bad in (text[1:], "YQ==" + text, text[:9] + "!" + text[10:]):
        with pytest.raises(InvalidRequestError, match="base64"):
            await decode_base64(bad, "audio")
