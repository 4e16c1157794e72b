"""Real architectures at a small width and depth, with seeded weights, as PyTorch exports them."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

Inputs = dict[str, Tensor]


@dataclass(frozen=True)
class Export:
    layers: nn.Module
    forward: Callable[..., Any]
    # The first is for the export, and the others for the comparison. An axis along which they differ is left free.
    inputs: list[Inputs]
    dynamo: bool

    def save(self, path: Path) -> None:
        example, *others = self.inputs
        free = {
            name: [
                axis for axis, size in enumerate(x.shape) if any(other[name].shape[axis] != size for other in others)
            ]
            for name, x in example.items()
        }
        options: dict[str, Any]
        if self.dynamo:
            shapes = tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in free.values())
            options = {"dynamic_shapes": (shapes,), "opset_version": 23, "verbose": False}
        else:
            names = {name: {axis: f"{name}_{axis}" for axis in axes} for name, axes in free.items()}
            options = {"dynamic_axes": names, "opset_version": 17}
        module = Wrapper(self.layers, self.forward).eval()
        torch.onnx.export(module, (*example.values(),), path, input_names=[*example], dynamo=self.dynamo, **options)


class Wrapper(nn.Module):
    def __init__(self, layers: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.layers, self.function = layers, function

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(self.layers, *inputs)


def tokens(*shape: int) -> Tensor:
    return torch.randint(100, shape)


def images(*shapes: tuple[int, int, int]) -> list[Inputs]:
    return [{"image": torch.randn(batch, 3, height, width)} for batch, height, width in shapes]


def calibrated(model: nn.Module) -> nn.Module:
    """Gives batch norms the statistics of one batch. With their initial ones, a deep net's output vanishes."""
    for layer in model.eval().modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.train().momentum = 1.0
    with torch.no_grad():
        model(torch.randn(4, 3, 128, 128))
    return model.eval()


def recurrent_tagger() -> Export:
    def forward(layers: Any, words: Tensor, lengths: Tensor) -> Any:
        embed, lstm, gru, tag = layers
        packed = nn.utils.rnn.pack_padded_sequence(embed(words), lengths, batch_first=True)
        states, (_, memory) = lstm(packed)
        return tag(gru(nn.utils.rnn.pad_packed_sequence(states, batch_first=True)[0])[0]), memory

    lstm = nn.LSTM(128, 256, 2, batch_first=True, bidirectional=True)
    layers = nn.ModuleList([nn.Embedding(100, 128), lstm, nn.GRU(512, 128, batch_first=True), nn.Linear(128, 9)])
    batches = [[7, 5], [120], [33, 20, 2]]
    inputs = [{"words": tokens(len(lengths), lengths[0]), "lengths": torch.tensor(lengths)} for lengths in batches]
    return Export(layers, forward, inputs, dynamo=False)


def mobilenet() -> Export:
    model = calibrated(transformers.MobileNetV2Model(transformers.MobileNetV2Config(tf_padding=False)))
    inputs = images((2, 96, 96), (1, 224, 224), (3, 75, 130))
    return Export(model, lambda model, image: model(image).pooler_output, inputs, dynamo=False)


def segformer() -> Export:
    def forward(model: nn.Module, image: Tensor) -> Tensor:
        return nn.functional.interpolate(model(image).logits, image.shape[2:], mode="bilinear")

    config = transformers.SegformerConfig(depths=[1, 1, 1, 1], num_labels=19)
    model = calibrated(transformers.SegformerForSemanticSegmentation(config))
    return Export(model, forward, images((2, 128, 128), (1, 256, 320), (3, 100, 70)), dynamo=True)


def deformable_detector() -> Export:
    def forward(model: nn.Module, image: Tensor) -> Any:
        result = model(image)
        return result.logits, result.pred_boxes

    stages = {"depths": [1] * 4, "hidden_sizes": [32, 64, 128, 256], "out_indices": [2, 3, 4]}
    sizes = {"d_model": 64, "encoder_ffn_dim": 128, "decoder_ffn_dim": 128, "num_queries": 30}
    config = transformers.DeformableDetrConfig(
        backbone_config=transformers.ResNetConfig(**stages), encoder_layers=1, decoder_layers=2, **sizes
    )
    model = transformers.DeformableDetrForObjectDetection(config)
    # Its heads and sampling offsets start at zero, which would hide most of the model.
    for weights in model.parameters():
        if not weights.any():
            nn.init.normal_(weights, std=0.1)
    return Export(model, forward, images((2, 128, 128), (1, 256, 320), (3, 100, 70)), dynamo=False)


def llama_with_cache() -> Export:
    def forward(model: Any, new: Tensor, mask: Tensor, positions: Tensor, *past: Tensor) -> Any:
        cache = transformers.DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
        result = model(new, attention_mask=mask, position_ids=positions, past_key_values=cache)
        return result.logits, *(part for layer in result.past_key_values.layers for part in (layer.keys, layer.values))

    def step(batch: int, past: int, new: int) -> Inputs:
        cache = {f"past_{index}": torch.randn(batch, 2, past, 32) for index in range(4)}
        mask = torch.ones(batch, past + new, dtype=torch.int64)
        mask[1:, :2] = 0
        return {"tokens": tokens(batch, new), "mask": mask, "positions": mask.cumsum(1)[:, past:].clone(), **cache}

    sizes = {"hidden_size": 256, "intermediate_size": 688, "num_attention_heads": 8, "num_key_value_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=1000, num_hidden_layers=2, **sizes))
    return Export(model, forward, [step(2, 5, 3), step(1, 0, 64), step(3, 40, 1)], dynamo=True)


def t5() -> Export:
    def forward(model: nn.Module, source: Tensor, target: Tensor) -> Any:
        return model(source, attention_mask=source > 5, decoder_input_ids=target, use_cache=False).logits

    config = transformers.T5Config(vocab_size=1000, d_model=128, d_kv=32, d_ff=256, num_layers=2, num_heads=4)
    sizes = [(2, 9, 4), (1, 150, 30), (3, 20, 1)]
    inputs = [{"source": tokens(batch, source), "target": tokens(batch, target)} for batch, source, target in sizes]
    return Export(transformers.T5ForConditionalGeneration(config), forward, inputs, dynamo=False)


def sounds() -> list[Inputs]:
    return [{"sound": torch.randn(batch, samples)} for batch, samples in [(2, 4000), (1, 48000), (3, 2345)]]


def wav2vec2() -> Export:
    sizes = {"hidden_size": 192, "intermediate_size": 384, "num_hidden_layers": 2, "conv_dim": [128] * 7}
    model = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(**sizes))
    return Export(model, lambda model, sound: model(sound).logits, sounds(), dynamo=False)


def spectral_denoiser() -> Export:
    def forward(mask: nn.Module, sound: Tensor) -> Tensor:
        spectrum = torch.stft(sound, 400, 160, window=torch.hann_window(400), return_complex=True).transpose(1, 2)
        parts = torch.view_as_real(spectrum)
        kept = parts * mask(parts.square().sum(-1).log1p()).unsqueeze(-1)
        return torch.fft.irfft(torch.view_as_complex(kept))

    return Export(nn.Sequential(nn.Linear(201, 201), nn.Sigmoid()), forward, sounds(), dynamo=True)


EXPORTS = [
    recurrent_tagger,
    mobilenet,
    segformer,
    deformable_detector,
    llama_with_cache,
    t5,
    wav2vec2,
    spectral_denoiser,
]
