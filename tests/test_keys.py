import datetime
import decimal
import re

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import longtail as lt
from longtail.kernels.text import MISSING_KEY


def mix(bits):
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits ^ bits >> 31


def documented_key(text):
    """The definition in docs/data.md, as unsigned bits."""
    text = text.strip(b" \t")
    if text.lower() in (b"", b"nan", b"null"):
        return 0xA4E1856C3B2F0D97
    if re.fullmatch(rb"0|-?[1-9]\d*", text) and -(2**63) <= int(text) < 2**64:
        return int(text) % 2**64
    if (match := re.fullmatch(rb"(-?(0|[1-9]\d*))\.0+", text)) and abs(int(match[1])) < 2**53:
        return int(match[1]) % 2**64
    text = text.lower() if text.lower() in (b"true", b"false") else text
    key = len(text) * 0x9E3779B97F4A7C15 % 2**64
    for start in range(0, len(text), 8):
        key = mix(key ^ int.from_bytes(text[start : start + 8], "little"))
    return key


TEXTS = st.one_of(
    st.binary(max_size=20),
    st.text("0123456789", max_size=22).map(str.encode),
    st.text("019-. \t/:aef", max_size=10).map(str.encode),
    st.sampled_from([0, 2**53, 2**63, 2**64]).flatmap(
        lambda edge: st.from_regex(rf"-?({edge - 1}|{edge}|{edge + 1})(\.0*)?", fullmatch=True).map(
            str.encode
        )
    ),
    st.sampled_from([b"NaN", b"NULL", b" nan ", b"True", b"FALSE", b"NA", b"nulls", b"nan\0", b"  null  "]),
)


@settings(max_examples=300)
@given(st.lists(TEXTS, max_size=70))
def test_keys_follow_their_definition(texts):
    column = pa.array([b"cut off", *texts], pa.binary())[1:]
    assert lt.hash_ids(column).view(np.uint64).tolist() == [documented_key(text) for text in texts]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("123", [pa.array([123], kind) for kind in (pa.int8(), pa.uint64(), pa.float32(), pa.float64())]),
        ("123", [["123.0"], [b" 123"], np.array(["123"]), [decimal.Decimal("123.00")]]),
        ("-1", [[-1], [2**64 - 1], [-1.0], np.array([2**64 - 1], np.uint64)]),
        ("1.5", [[1.5], pa.array([1.5], pa.float32())]),
        ("1e-05", [[1e-5], pa.array([1e-5], pa.float32())]),
        ("True", [[True], ["true"]]),
        ("shoe", [pa.array(["shoe"], kind) for kind in (pa.large_string(), pa.string_view(), pa.binary(4))]),
        ("shoe", [pa.array(["shoe"]).dictionary_encode(), pa.chunked_array([[], ["shoe"]], pa.string())]),
        ("2024-05-06 07:08:09", [[datetime.datetime(2024, 5, 6, 7, 8, 9)]]),
        ("2024-05-06", [[datetime.date(2024, 5, 6)]]),
        ("", [[None], [float("nan")], pa.array([None], pa.int32()), pa.array([None], pa.string()), ["null"]]),
    ],
)
def test_one_value_has_one_key(text, values):
    assert [lt.hash_ids(each).tolist() for each in values] == [lt.hash_ids([text]).tolist()] * len(values)


def test_mixed_values_keep_their_shape():
    keys = lt.hash_ids([["a", 7], [None, 7.0]])
    assert keys.tolist() == [[lt.hash_ids("a"), 7], [MISSING_KEY, 7]]
    assert lt.hash_ids([]).shape == (0,)


def test_a_float_too_large_to_be_exact_is_refused():
    with pytest.raises(ValueError, match="too large"):
        lt.hash_ids(np.array([2.0**53]))


def test_similar_strings_do_not_collide():
    texts = [f"{prefix}{i:x}" for prefix in ("", "user-", "a-rather-long-prefix/") for i in range(200_000)]
    assert len(np.unique(lt.hash_ids(texts))) == len(texts)
