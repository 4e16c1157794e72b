// Records sound as a WAV file. Browsers record in Opus, which the server does not read.

/** The rate that speech models hear. */
const RATE = 16_000;

/** One channel of 16 bits. */
function wav(samples) {
  const bytes = 2 * samples.length;
  const pcm = Int16Array.from(samples, (sample) => Math.round(32_767 * Math.min(Math.max(sample, -1), 1)));
  const [u16, u32] = [Uint16Array, Uint32Array].map((type) => (...values) => type.from(values));
  const format = ["fmt ", u32(16), u16(1, 1), u32(RATE, 2 * RATE), u16(2, 16)];
  const parts = ["RIFF", u32(36 + bytes), "WAVE", ...format, "data", u32(bytes), pcm];
  return new File(parts, "recording.wav", { type: "audio/wav" });
}

/** Starts to record. Gives a function that lets go of the microphone, and gives the file. */
export async function record() {
  if (!navigator.mediaDevices) throw new Error("a browser records only on localhost or over HTTPS");
  const stream = await navigator.mediaDevices.getUserMedia({ audio: { channelCount: 1 } });
  const recorder = new MediaRecorder(stream);
  const recorded = new Promise((resolve) => (recorder.ondataavailable = ({ data }) => resolve(data)));
  recorder.start();
  return async () => {
    recorder.stop();
    for (const track of stream.getTracks()) track.stop();
    const encoded = await (await recorded).arrayBuffer();
    if (!encoded.byteLength) throw new Error("nothing was recorded");
    // Decoding converts to the context's rate.
    const sound = await new OfflineAudioContext(1, 1, RATE).decodeAudioData(encoded);
    return wav(sound.getChannelData(0));
  };
}
