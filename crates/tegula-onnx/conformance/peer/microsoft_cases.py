"""Cases of the com.microsoft domain."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, product
from typing import Any

import numpy as np
from case import MICROSOFT, RANDOM, Case, Free, codes, floats, ints, normal, uniform
from compare import Array
from onnx import TensorProto, helper

Cases = Iterator[Case]
# ONNX Runtime's sigmoid and tanh are coarser than Tegula's.
ROUGH = 1e-4
# An 8-bit result may round the other way.
ONE_STEP = 1


def case(operator: str, inputs: list[Any], attributes: dict[str, Any] | None = None, **options: Any) -> Case:
    return Case(operator, inputs, attributes or {}, domain=MICROSOFT, **options)


def int32(*values: Any) -> Array:
    return ints(*values, dtype=np.int32)


def fused() -> Cases:
    x, bias = Free(normal(2, 3, 8)), normal(8)
    yield from (case(name, [x]) for name in ["Gelu", "FastGelu", "QuickGelu"])
    yield from (case(name, [x, bias]) for name in ["BiasGelu", "FastGelu"])
    yield case("QuickGelu", [x], {"alpha": 1.0})
    for flags in product([0, 1], repeat=4):
        attributes = dict(zip(["transA", "transB", "transBatchA", "transBatchB"], flags, strict=True))
        yield case("FusedMatMul", [Free(normal(3, 3, 3, 3)), Free(normal(3, 3, 3, 3))], {"alpha": 0.3, **attributes})
    inputs = [Free(normal(1, 2, 5, 5)), normal(3, 2, 3, 3), normal(3), Free(normal(1, 3, 3, 3))]
    yield case("FusedConv", inputs, {"activation": "Relu"})
    yield case("FusedConv", inputs[:3], {"activation": "HardSigmoid", "activation_params": [0.1, 0.4]})
    yield case(
        "FusedGemm", [Free(normal(3, 4)), normal(4, 8), bias], {"activation": "LeakyRelu", "activation_alpha": 0.2}
    )


def norms() -> Cases:
    x, scale, shift, bias = Free(normal(2, 3, 8)), normal(8), normal(8), normal(8)
    yield Case("SimplifiedLayerNormalization", [x, scale], {"epsilon": 0.1}, opset=14, outputs=2)
    for skip, rest in product([Free(normal(2, 3, 8)), Free(normal(3, 8))], [[], [bias]]):
        with_sum = {"outputs": 4, "unnamed_outputs": (1, 2)}
        yield case("SkipLayerNormalization", [x, skip, scale, shift, *rest], {"epsilon": 0.1}, **with_sum)
        yield case("SkipSimplifiedLayerNormalization", [x, skip, scale, *rest], {"epsilon": 0.1}, **with_sum)
    yield case("SkipLayerNormalization", [x, x, scale, shift], outputs=4)
    tokens, segments = Free(int32([1, 4, 2], [0, 3, 3])), Free(int32([0, 0, 1], [0, 1, 1]))
    words, places, mask = normal(5, 8), normal(6, 8), Free(int32([1, 1, 0], [1, 1, 1]))
    yield case(
        "EmbedLayerNormalization", [tokens, segments, words, places, normal(2, 8), scale, shift, mask], outputs=3
    )
    yield case("EmbedLayerNormalization", [tokens, None, words, places, None, scale, shift, None, segments], outputs=2)


def key_masks(keys: int) -> list[Free | None]:
    table = np.ones((2, 3, keys), np.int32)
    table[0, :, -1] = table[1, 2, 1] = 0
    return [None, Free(int32(keys - 1, keys)), Free(table[:, 0]), Free(table)]


def attention() -> Cases:
    x, weights, bias = Free(normal(2, 3, 6)), normal(6, 24), normal(24)
    for mask in [*key_masks(3), Free(int32(3, 2, 1, 0))]:
        yield case("Attention", [x, weights, bias, mask], {"num_heads": 2})
    for past in [0, 4]:
        inputs = [x, weights, bias, key_masks(3 + past)[2], Free(normal(2, 2, 2, past, 4))]
        yield case("Attention", inputs, {"num_heads": 2, "unidirectional": 1}, outputs=2)
    # Queries that are left no key. ONNX Runtime's sum with the penalty keeps few digits of their scores.
    for causal in [0, 1]:
        inputs = [x, weights, bias, Free(int32([0, 1, 1], [0, 0, 0]))]
        yield case("Attention", inputs, {"num_heads": 2, "unidirectional": causal})
    uneven = {"num_heads": 2, "qkv_hidden_sizes": [6, 6, 12], "scale": 0.2}
    yield case("Attention", [x, weights, bias, None, None, Free(normal(1, 2, 3, 3))], uneven)

    query, key, value = (Free(normal(2, 3, 8)) for _ in range(3))
    for mask, causal in product(key_masks(7), [0, 1]):
        inputs = [
            query,
            key,
            value,
            bias,
            mask,
            Free(normal(2, 1, 3, 7)),
            Free(normal(2, 2, 4, 4)),
            Free(normal(2, 2, 4, 4)),
        ]
        yield case("MultiHeadAttention", inputs, {"num_heads": 2, "unidirectional": causal}, outputs=3)
    yield case(
        "MultiHeadAttention", [query, Free(normal(2, 5, 8)), Free(normal(2, 5, 12)), normal(28)], {"num_heads": 2}
    )
    yield case("MultiHeadAttention", [query, key, value], {"num_heads": 2}, outputs=4)
    yield case("MultiHeadAttention", [query, Free(normal(2, 2, 5, 4)), Free(normal(2, 2, 5, 4))], {"num_heads": 2})


def rotary() -> Cases:
    for interleaved, positions in product([0, 1], [ints(4), ints([0, 1, 2], [7, 3, 5])]):
        tables = [Free(positions), normal(9, 4), normal(9, 4)]
        for x in [normal(2, 3, 24), normal(2, 2, 3, 8)]:
            yield case("RotaryEmbedding", [Free(x), *tables], {"interleaved": interleaved})
        partly = {"interleaved": interleaved, "num_heads": 2, "rotary_embedding_dim": 8}
        yield case("RotaryEmbedding", [Free(normal(2, 3, 24)), *tables], partly)


def grouped_attention() -> Cases:
    variants: list[dict[str, Any]] = [
        {},
        {"do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1, "scale": 0.1},
        {"local_window_size": 2},
        {"softcap": 1.5},
        {"smooth_softmax": 1},
    ]
    # New tokens, the cache's capacity, and each sequence's length: a prompt, steps, and a prompt that is continued.
    steps = [(4, 0, [4, 4]), (1, 5, [6, 6]), (1, 9, [3, 6]), (1, 9, [4]), (3, 2, [5])]
    for variant, (count, capacity, lengths) in product(variants, steps):
        batch, attributes = len(lengths), {"num_heads": 4, "kv_num_heads": 2, **variant}
        separate = [Free(normal(batch, count, width)) for width in [64, 32, 32]]
        cache = normal(2, batch, 2, capacity, 16)
        for row, length in enumerate(lengths):
            cache[:, row, :, length - count :] = np.nan
        rest: list[Any] = [Free(cache[0]), Free(cache[1]), Free(int32(*lengths) - 1), Free(np.int32(max(lengths)))]
        rest += [normal(9, 8), normal(9, 8)] if "do_rotary" in variant else [None, None]
        yield case("GroupQueryAttention", separate + rest, attributes, outputs=3, tolerance=ROUGH)
        if not variant:
            packed = [Free(normal(batch, count, 128)), None, None]
            extras = [None, Free(normal(batch, 1, count, max(lengths))), normal(4)]
            yield case("GroupQueryAttention", packed + rest + extras, attributes, outputs=3)
            yield case("GroupQueryAttention", separate + rest, {"causal": 0, **attributes}, outputs=3)
            yield case("GroupQueryAttention", separate + rest, {"qk_output": 2, **attributes}, outputs=4)


def block_quantized() -> Cases:
    for bits, (depth, block), rows in product([2, 4, 8], [(96, 32), (40, 16)], [1, 20]):
        attributes, blocks = {"K": depth, "N": 19, "bits": bits, "block_size": block}, -(-depth // block)
        inputs = [Free(normal(2, rows, depth)), codes(19, blocks, block * bits // 8), uniform(0.1, 1, 19 * blocks)]
        yield case("MatMulNBits", inputs, attributes)
        yield case("MatMulNBits", [*inputs, codes(19, -(-blocks * bits // 8)), None, normal(19)], attributes)
        if bits == 4:
            yield case("MatMulNBits", [*inputs, uniform(0, 15, 19, blocks)], attributes)
            yield case("MatMulNBits", [*inputs, None, RANDOM.integers(0, blocks, depth, np.int32)], attributes)
            # Each runtime rounds the input to 8 bits in its own way.
            yield case("MatMulNBits", inputs, {"accuracy_level": 4, **attributes}, tolerance=1e-2)
    indices, scales = Free(ints([4, -1], [0, 2])), uniform(0.1, 1, 5, 3)
    for bits in [4, 8]:
        for zeros in [None, codes(5, -(-3 * bits // 8))]:
            yield case(
                "GatherBlockQuantized", [codes(5, 6 * bits), indices, scales, zeros], {"bits": bits, "block_size": 16}
            )
    int4 = helper.tensor_dtype_to_np_dtype(TensorProto.INT4)
    table, zeros = (RANDOM.integers(-8, 8, (5, width)).astype(int4) for width in [48, 3])
    yield case("GatherBlockQuantized", [table, indices, scales, zeros], {"block_size": 16})


def eight_bit() -> Cases:
    scale, zero = np.float32(0.02), np.uint8(121)
    a, b = [Free(codes(2, 3, 4, 5)), scale, zero], [Free(codes(3, 1, 5)), scale * 2, np.uint8(99)]
    result = [scale * 3, np.uint8(110)]
    yield from (case(name, a + b + result, tolerance=ONE_STEP) for name in ["QLinearAdd", "QLinearMul"])
    for name in ["QLinearSigmoid", "QLinearLeakyRelu", "QLinearGlobalAveragePool"]:
        yield case(name, a + result, tolerance=ONE_STEP)
    window = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1]}
    yield case("QLinearAveragePool", a + result, window, tolerance=ONE_STEP)
    for opset in [12, 13]:
        inputs = [*a, np.float32(1 / 256), np.uint8(0)]
        yield case("QLinearSoftmax", inputs, {"axis": 2, "opset": opset}, tolerance=ONE_STEP)
    yield case("QLinearWhere", [Free(normal(4, 5) > 0), *a, *b, *result], tolerance=ONE_STEP)
    yield case("QLinearConcat", result + a + a, {"axis": 1}, tolerance=ONE_STEP)
    yield case("QuantizeLinear", [Free(normal(3, 9)), scale, zero])
    yield case("DequantizeLinear", a)

    x, weights, scales, zeros = Free(codes(5, 40)), codes(40, 7), uniform(0.001, 0.002, 7), codes(7)
    yield case("DynamicQuantizeMatMul", [Free(normal(2, 5, 40)), weights, scales, zeros, normal(7)])
    yield case("MatMulIntegerToFloat", [x, weights, floats(0.02), scales, zero, zeros, normal(7)])
    product_inputs = [x, scale, zero, weights.T, scales, zeros, RANDOM.integers(-999, 999, 7, np.int32)]
    yield case("QGemm", product_inputs, {"transB": 1, "alpha": 0.5})
    yield case("QGemm", product_inputs + result, {"transB": 1}, tolerance=ONE_STEP)
    parameters = [uniform(0.002, 0.004, 2, 24), np.full((2, 24), 128, np.uint8)] * 2
    # ONNX Runtime also rounds the input and each state to 8 bits. An input that has just those levels loses nothing.
    levels = codes(4, 2, 5)
    levels[0, 0, :2] = 0, 255
    steps = (levels.astype(np.float32) - 128) / 64
    inputs = [Free(steps), codes(2, 5, 24), codes(2, 6, 24), normal(2, 48), *[None] * 4, *parameters]
    yield case(
        "DynamicQuantizeLSTM", inputs, {"hidden_size": 6, "direction": "bidirectional"}, outputs=3, tolerance=1e-2
    )
    # From this size on, we round the state too.
    parameters = [uniform(0.001, 0.002, 2, 512), np.full((2, 512), 121, np.uint8)] * 2
    inputs = [Free(steps), codes(2, 5, 512), codes(2, 128, 512), normal(2, 1024), *[None] * 4, *parameters]
    yield case(
        "DynamicQuantizeLSTM", inputs, {"hidden_size": 128, "direction": "bidirectional"}, outputs=3, tolerance=1e-2
    )


def quantized_encoder() -> Cases:
    inputs: list[Any] = [Free(codes(2, 3, 6)), codes(6, 24), normal(24), np.float32(0.02), uniform(0.002, 0.004, 24)]
    zeros = [np.uint8(121), codes(24)]
    for mask in key_masks(3)[:3]:
        yield case("QAttention", [*inputs, mask, *zeros], {"num_heads": 2})
    cached = [*inputs, key_masks(7)[2], *zeros, Free(normal(2, 2, 2, 4, 4))]
    yield case("QAttention", cached, {"num_heads": 2, "unidirectional": 1}, outputs=2)

    tokens, flags = Free(int32([1, 4, 2], [0, 3, 3])), Free(int32([1, 1, 0], [1, 0, 0]))
    inputs = [tokens, flags, codes(5, 8), codes(6, 8), codes(2, 8), codes(8), codes(8), flags]
    yield case("QEmbedLayerNormalization", [*inputs, *uniform(0.01, 0.02, 5), *codes(5)], outputs=2)


def table_quantized() -> Cases:
    for kind, (depth, columns) in product([0, 1], [(32, 6), (21, 3)]):
        inputs = [
            Free(normal(2, 3, depth)),
            codes(-(-depth * columns // 2)),
            uniform(0.1, 1, -(-depth * columns // 16)),
        ]
        yield case("MatMulBnb4", inputs, {"K": depth, "N": columns, "block_size": 16, "quant_type": kind})


def later_made_standard() -> Cases:
    yield case("Trilu", [Free(normal(2, 3, 4)), np.int64(-1)], {"upper": 0})
    yield case("GridSample", [Free(normal(1, 2, 3, 4)), Free(normal(1, 3, 3, 2))], {"mode": "bilinear"})


def in_half_precision(original: Case) -> Case:
    def narrowed(x: Any) -> Any:
        if isinstance(x, Free):
            return Free(narrowed(x.value))
        return x.astype(np.float16) if x is not None and x.dtype == np.float32 else x

    return replace(original, inputs=[narrowed(x) for x in original.inputs], tolerance=max(original.tolerance, 3e-3))


def cases() -> Cases:
    for family in [fused, norms, attention, rotary, grouped_attention, block_quantized, eight_bit]:
        yield from family()
    for family in [quantized_encoder, table_quantized, later_made_standard]:
        yield from family()
    for family in [norms, rotary, grouped_attention, block_quantized]:
        yield from map(in_half_precision, islice(family(), 0, None, 4))
