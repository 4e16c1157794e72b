"""Operators on strings, and operators on any type when they are given strings."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from case import MICROSOFT, RANDOM, Case, Free, Sizes, floats, ints
from compare import Array
from onnx import TensorProto

Cases = Iterator[Case]
WORDS = ["", "a", "b", "ab", "Zoë", "naïve café", "東京", "10", "9"]


def texts(*values: Any) -> Array:
    return np.array(values, object)


def words(*shape: int) -> Array:
    return np.array(RANDOM.choice(WORDS, shape), object)


def moves() -> Cases:
    x = Free(words(3, 4))
    yield Case("Reshape", [x, ints(2, -1)])
    yield Case("Flatten", [Free(words(2, 3, 2))], {"axis": 2})
    yield Case("Transpose", [x])
    yield Case("Unsqueeze", [x, ints(1)])
    yield Case("Squeeze", [Free(words(1, 3))])
    yield Case("Shape", [x])
    yield Case("Size", [x])
    yield Case("Concat", [x, words(3, 1), Free(words(3, 0)), Free(words(3, 2))], {"axis": 1})
    yield Case("Split", [x, ints(1, 3)], {"axis": 1}, outputs=2)
    yield Case("Slice", [x, ints(-1), ints(0), ints(1), ints(-2)])
    yield Case("Tile", [x, ints(2, 1)])
    yield Case("Expand", [Free(words(3, 1)), Sizes(ints(2, 1, 2))])
    yield Case("Gather", [x, ints(-1, 0)], {"axis": 1})
    yield Case("Gather", [words(5), Free(ints([4, 0], [-1, 2]))])
    yield Case("GatherElements", [x, Free(ints([2, 0, 1, 1]))])
    yield Case("GatherND", [x, Free(ints([2, 3], [0, 1]))])
    yield Case("ScatterElements", [x, ints([2, 0, 1, 1]), Free(words(1, 4))])
    yield Case("ScatterND", [words(3, 4), Free(ints([2], [0])), words(2, 4)])
    yield Case("Compress", [x, Free(np.array([True, False, True]))], {"axis": 0})
    yield Case("OneHot", [Free(ints(2, 0)), np.int64(3), texts("off", "on")])
    yield Case("Where", [Free(np.array([[True], [False], [True]])), x, words(4)])
    yield Case("Where", [Free(np.array([True, False])), words(2), words(1)])
    yield Case("Equal", [x, words(4)])
    for is_sorted in [0, 1]:
        yield Case("Unique", [Free(words(20))], {"sorted": is_sorted}, outputs=4)
    yield Case("StringConcat", [Free(words(3, 1)), words(2)])


def casts() -> Cases:
    numbers = [0, -0.0, 0.1, 1 / 3, 1e8, 99999999.5, 123456789, 1e-4, 1e-5, 1e20, np.nan, np.inf, -np.inf]
    for x in [floats(*numbers), np.array(numbers), ints(-(2**63), 7), ints(-3, dtype=np.int8), np.array([True, False])]:
        yield Case("Cast", [Free(x)], {"to": TensorProto.STRING})
    for to in [TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.INT64, TensorProto.UINT8, TensorProto.BOOL]:
        yield Case("Cast", [Free(texts("1.5", " 2 ", "+300", "-1", "0"))], {"to": to}, tolerance=0)


def patterns() -> Cases:
    x = Free(texts("a", "ab", "٣", "3", "é", "\v", " ", "&", "[", "]", "-", ",", "a.", "a{,2}", "<a>", "A", "a\n", ""))
    classes = [r"\d", r"\D", r"\w+", r"[^\W]", r"\s", r"[\S]", "[a&&b]", "[[a]", "[]a]", r"[\w-.]", "[+--]", "[a-]"]
    others = ["a|ab", r"\Qa.\E", "a{,2}", "a{1,}", r"\<a\>", r"\101", r"[\x41-\x{5b}]", r"\p{^Ll}", r"\pN", "(?i)a", ""]
    for pattern in [*classes, *others, "[[:^alpha:]]", r"\bé", r"a\Bb", "a$\n?", "a.", "(?s)a.", "^a*?$"]:
        yield Case("RegexFullMatch", [x], {"pattern": pattern})


def cuts() -> Cases:
    x = Free(texts(["The cat, the hat.", ""], ["  naïve  café, 東京 ", "abab,a"]))
    for delimiter, most in product(["", " ", "ab"], [{}, {"maxsplit": 0}, {"maxsplit": 1}]):
        yield Case("StringSplit", [x], {"delimiter": delimiter, **most}, outputs=2)
    rules: list[dict[str, Any]] = [{"tokenexp": it} for it in ["[a-zA-Z0-9_]+", r"\b\w\w+\b", "a|ab", "z", r"\S*"]]
    rules += [{"separators": it} for it in [[" ", ",", r"\."], ["a|ab"], [",*"]]]
    for rule, (mark, least) in product(rules, [(0, 1), (1, 3)]):
        yield Case("Tokenizer", [x], {"mark": mark, "mincharnum": least, "pad_value": "#", **rule}, domain=MICROSOFT)
    for given in [x, Free(words(2, 0)), Free(words(0))]:
        yield Case("Tokenizer", [given], {"mark": 1, "mincharnum": 1, "pad_value": "", "tokenexp": "."}, 21, MICROSOFT)


def normalizers() -> Cases:
    x = Free(texts("Straße ÉÀ ΟΔΟΣ İı ﬁ", "", "É", "é", "THE"))
    for action, is_sensitive, locale in product(["LOWER", "UPPER", "NONE"], [0, 1], ["C", "C.UTF-8"]):
        options = {"case_change_action": action, "is_case_sensitive": is_sensitive, "locale": locale}
        yield Case("StringNormalizer", [x], {"stopwords": ["é", "the"], **options})


def features() -> Cases:
    pool = [0, 1, 2, 0, 1, 1, 1, 4, 0, 0, 1, 2, 3, 3, 3]
    tokens = RANDOM.integers(0, 6, (3, 200))
    for mode, (least, most), skips in product(["TF", "IDF", "TFIDF"], [(1, 3), (2, 2), (3, 3)], [0, 2]):
        options = {"mode": mode, "min_gram_length": least, "max_gram_length": most, "max_skip_count": skips}
        options |= {"ngram_counts": [0, 3, 9], "ngram_indexes": [8, 0, 3, 1, 2, 7, 5, 4]}
        options |= {"weights": [0.5, 1.5, 2.0, 3.0, 0.1, 4.0, 5.0, 6.0]}
        if skips:
            yield Case("TfIdfVectorizer", [Free(tokens[0])], {"pool_int64s": pool, **options})
        else:
            yield Case(
                "TfIdfVectorizer", [Free(texts(*WORDS)[tokens])], {"pool_strings": [WORDS[i] for i in pool], **options}
            )
    for x, positive in product([texts(*WORDS), ints(-1, 7), ints([3], dtype=np.int32), floats(0.5)], [0, 1]):
        yield Case("MurmurHash3", [Free(x)], {"seed": -5 * positive, "positive": positive}, domain=MICROSOFT)


def cases() -> Cases:
    for family in [moves, casts, patterns, cuts, normalizers, features]:
        yield from family()
