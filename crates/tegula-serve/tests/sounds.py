"""Sound files of any length. Those in FLAC are tiny, since each of their frames is one value."""

import functools
import io
import struct
import wave

import numpy as np

FLAC_RATE = 1000


def wav(seconds, rate=16_000):
    """A tone that rises and swells, twice a second."""
    time = np.arange(seconds * rate) / rate % 0.5
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, rate, 0, "NONE", ""))
        writer.writeframes((40_000 * time * np.sin(2 * np.pi * (200 + 900 * time) * time)).astype("<i2").tobytes())
    return file.getvalue()


def crc(bits, polynomial):
    mask, table = (1 << bits) - 1, [byte << bits - 8 for byte in range(256)]
    for _ in range(8):
        table = [(value << 1 ^ (polynomial if value >> bits - 1 else 0)) & mask for value in table]

    def step(value, byte):
        return (value << 8 & mask) ^ table[value >> bits - 8 ^ byte]

    return lambda data: data + functools.reduce(step, data, 0).to_bytes(bits // 8)


WITH_CRC_8, WITH_CRC_16 = crc(8, 0x07), crc(16, 0x8005)


def flac(seconds, *, is_silent=False, states_length=True, frame_seconds=1):
    """A click at the start of each frame, or silence."""
    frames, samples = round(seconds / frame_seconds), round(frame_seconds * FLAC_RATE)
    # The rate, one channel, 16 bits, and the samples.
    layout = FLAC_RATE << 44 | 15 << 36 | frames * samples * states_length
    parts = [b"fLaC\x80\0\0\x22", struct.pack(">HH6xQ16x", samples, samples, layout)]
    for number in range(frames):
        header = WITH_CRC_8(b"\xff\xf8\x70\x08" + chr(number).encode() + (samples - 1).to_bytes(2))
        parts.append(WITH_CRC_16(header + struct.pack(">xh", 0 if is_silent else 9000 * (number % 2))))
    return b"".join(parts)
