"""Speaks through sherpa-onnx with the voice in a folder, and prints the samples."""

import json
import sys
from pathlib import Path

import sherpa_onnx

#: A name, a speed, and sentences as eSpeak spells their sounds. sherpa-onnx does not work those out itself.
LINES = [
    ("a word", 1.0, ["tˈaɪlz."]),
    ("two sentences", 1.0, ["ðə ɹˈuːf wʌz lˈeɪd lˈæst jˈɪɹ.", "hɐz ɪt ˈɛvɚ lˈɛt ðə ɹˈeɪn ˈɪn?"]),
    ("quickly", 1.4, ["klˈeɪ tˈaɪlz lˈæst lˈɔŋɡɚ ðɐn θˈætʃ, bˌʌt ðeɪ wˈeɪ fˈɑːɹ mˈɔːɹ."]),
]


def main(folder: Path) -> None:
    # Without noise, a text always gives the same samples.
    voice = sherpa_onnx.OfflineTtsVitsModelConfig(
        model=str(folder / "voice.onnx"),
        tokens=str(folder / "tokens.txt"),
        noise_scale=0,
        noise_scale_w=0,
    )
    model = sherpa_onnx.OfflineTtsModelConfig(vits=voice, num_threads=2)
    speaker = sherpa_onnx.OfflineTts(sherpa_onnx.OfflineTtsConfig(model=model))
    for name, speed, sentences in LINES:
        config = sherpa_onnx.GenerationConfig()
        config.phoneme_codepoints = [list(map(ord, sentence)) for sentence in sentences]
        config.speed = speed
        # Where silences are cut short would depend on the last bits of a sample.
        config.silence_scale = 1
        audio = speaker.generate(" ".join(sentences), config)
        samples = [float(sample) for sample in audio.samples]
        if max(samples, default=0) < 0.05:
            sys.exit(f"The voice did not say {sentences}.")
        print(json.dumps([name, {"rate": audio.sample_rate, "samples": samples}]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
