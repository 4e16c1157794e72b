//! The chunks of a WAV file. Symphonia's reader refuses many that recorders write: those with no lengths or careless
//! ones, RF64, and those of over 26 channels.

use std::io::{self, Read};

use symphonia::core::audio::Channels;
use symphonia::core::codecs::audio::AudioCodecParameters;
use symphonia::core::codecs::audio::well_known::*;
use symphonia::core::io::{MediaSource, MediaSourceStream, ReadBytes, SeekBuffered};
use symphonia::core::packet::Packet;
use tegula_core::Result;

use super::failure::{cut_short, damaged, explain, needs_converting};
use super::{check_channels, check_rate};

/// A program that writes to a pipe cannot go back for the length, and gives one near 2 or 4 GiB.
const LEAST_PLACEHOLDER: u64 = 0x7fff_0000;
const EXTENSIBLE: u16 = 0xfffe;
const PACKET_BYTES: u64 = 1 << 15;
/// How much is read past the stated end, to see whether the samples go on.
const LOOK_AHEAD: usize = 1 << 12;

pub struct Wav {
    file: MediaSourceStream<'static>,
    pub codec: AudioCodecParameters,
    /// A block is one sample of each channel, or with ADPCM many.
    block_bytes: u64,
    block_frames: u64,
    /// Where the samples end, unless they go on as long as the pipe does.
    end: Option<u64>,
}

impl Wav {
    pub fn is_start(bytes: &[u8]) -> bool {
        matches!(bytes.get(..4), Some(b"RIFF" | b"RF64" | b"BW64")) && bytes.get(8..12) == Some(b"WAVE")
    }

    pub fn open(mut file: MediaSourceStream<'static>) -> Result<Wav> {
        let Header { format, data_bytes } = Header::read(&mut file).map_err(explain)?;
        let (codec, block_bytes, block_frames) = codec_of(&format)?;
        let stated_end = data_bytes.map(|bytes| file.pos().saturating_add(bytes));
        let file_end = file.byte_len().filter(|_| file.is_seekable());
        let end = match (stated_end, file_end) {
            (Some(end), Some(file_end)) if end <= file_end => Some(end),
            _ if data_bytes.is_none_or(|bytes| (LEAST_PLACEHOLDER..1 << 32).contains(&bytes)) => file_end,
            (_, Some(_)) => return Err(cut_short()),
            (end, None) => end,
        };
        Ok(Wav { file, codec, block_bytes, block_frames, end })
    }

    pub fn frames_left(&self) -> Option<u64> {
        Some((self.end?.saturating_sub(self.file.pos()) / self.block_bytes).saturating_mul(self.block_frames))
    }

    pub fn next_packet(&mut self) -> io::Result<Option<Packet>> {
        if self.bytes_left() < self.block_bytes && self.goes_on()? {
            self.end = None;
        }
        let whole_blocks = self.bytes_left() / self.block_bytes * self.block_bytes;
        let (wanted, mut bytes) = (whole_blocks.min(PACKET_BYTES.next_multiple_of(self.block_bytes)), vec![]);
        let read = (&mut self.file).take(wanted).read_to_end(&mut bytes)? as u64;
        if read < wanted && self.end.is_some() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let frames = read / self.block_bytes * self.block_frames;
        Ok((frames > 0).then(|| Packet::new(0, 0.into(), frames.into(), bytes)))
    }

    fn bytes_left(&self) -> u64 {
        self.end.map_or(u64::MAX, |end| end.saturating_sub(self.file.pos()))
    }

    /// Whether more samples follow the stated end, and not a chunk or a tag. A recorder that is interrupted leaves the
    /// length that it last wrote, and one that passes 4 GiB cannot write its length at all.
    fn goes_on(&mut self) -> io::Result<bool> {
        let (left, mut ahead) = (self.bytes_left() as usize, vec![]);
        self.file.ensure_seekback_buffer(left + LOOK_AHEAD);
        (&mut self.file).take((left + LOOK_AHEAD) as u64).read_to_end(&mut ahead)?;
        self.file.seek_buffered_rev(ahead.len());
        let is_chunk = |bytes: &[u8]| is_name(&bytes[..4]) && bytes[7] == 0;
        let is_tag = |bytes: &[u8]| ["ID3", "TAG", "APETAGEX"].iter().any(|tag| bytes.starts_with(tag.as_bytes()));
        // A chunk of odd length should be padded.
        let is_trailer = |padding: usize| is_chunk(&ahead[left + padding..]) || is_tag(&ahead[left + padding..]);
        Ok(ahead.len() == left + LOOK_AHEAD && !is_trailer(0) && !is_trailer(1))
    }
}

fn is_name(bytes: &[u8]) -> bool {
    bytes.iter().all(|byte| byte.is_ascii_graphic() || *byte == b' ')
}

struct Header {
    /// The start of the chunk `fmt `.
    format: Vec<u8>,
    data_bytes: Option<u64>,
}

impl Header {
    /// Reads up to the first sample.
    fn read(file: &mut MediaSourceStream) -> io::Result<Header> {
        let (_, riff_bytes, _) = (file.read_quad_bytes()?, file.read_u32()?, file.read_quad_bytes()?);
        let (mut format, mut long_data_bytes) = (vec![], None);
        loop {
            let (name, bytes) = (file.read_quad_bytes()?, u64::from(file.read_u32()?));
            if &name == b"data" {
                // A recording that was never closed still has the lengths of an empty one.
                let is_open = bytes == 0 && !(file.pos()..LEAST_PLACEHOLDER).contains(&riff_bytes.into());
                let data_bytes = long_data_bytes.or((!is_open).then_some(bytes));
                return Ok(Header { format, data_bytes });
            } else if !is_name(&name) {
                return Err(io::Error::other("a chunk has no name"));
            }
            let start = file.read_boxed_slice_exact(bytes.min(40) as usize)?;
            file.ignore_bytes(bytes.next_multiple_of(2) - start.len() as u64)?;
            match (&name, start.as_chunks().0) {
                (b"fmt ", _) => format = start.to_vec(),
                (b"ds64", &[_, data, ..]) => long_data_bytes = Some(u64::from_le_bytes(data)).filter(|&it| it > 0),
                _ => {}
            }
        }
    }
}

/// The codec, and the bytes and the frames of a block.
fn codec_of(format: &[u8]) -> Result<(AudioCodecParameters, u64, u64)> {
    let fields = Vec::from_iter(format.as_chunks().0.iter().map(|&field| u16::from_le_bytes(field)));
    let &[tag, channels, rate_low, rate_high, _, _, stated_block, bits, ..] = &fields[..] else {
        return Err(damaged("it does not say how its samples are stored"));
    };
    let rate = u32::from(rate_high) << 16 | u32::from(rate_low);
    check_channels(channels.into())?;
    check_rate(rate)?;
    let tag = fields.get(12).copied().filter(|_| tag == EXTENSIBLE).unwrap_or(tag);
    let (count, stated_block) = (u64::from(channels), u64::from(stated_block));
    let plain = |id| (id, count * u64::from(bits.div_ceil(8)), 1);
    // Each channel has a header that holds whole samples, and then two samples in each byte.
    let adpcm = |id, header_bytes, whole| (id, stated_block, (stated_block / count - header_bytes) * 2 + whole);
    let (id, block_bytes, block_frames) = match (tag, bits) {
        (1, 1..=8) => plain(CODEC_ID_PCM_U8),
        (1, 9..=16) => plain(CODEC_ID_PCM_S16LE),
        (1, 17..=24) => plain(CODEC_ID_PCM_S24LE),
        (1, 25..=32) => plain(CODEC_ID_PCM_S32LE),
        (2, 4) if stated_block > 7 * count => adpcm(CODEC_ID_ADPCM_MS, 7, 2),
        (3, 32) => plain(CODEC_ID_PCM_F32LE),
        (3, 64) => plain(CODEC_ID_PCM_F64LE),
        (6, 8) => plain(CODEC_ID_PCM_ALAW),
        (7, 8) => plain(CODEC_ID_PCM_MULAW),
        (0x11, 4) if stated_block % (4 * count) == 0 && stated_block > 0 => adpcm(CODEC_ID_ADPCM_IMA_WAV, 4, 1),
        _ => return Err(needs_converting(format_args!("WAV of the format {tag:#x} in {bits} bits is not read"))),
    };
    let mut codec = AudioCodecParameters::new();
    codec.for_codec(id).with_sample_rate(rate).with_channels(Channels::Discrete(channels));
    codec.with_frames_per_block(block_frames);
    codec.with_max_frames_per_packet(PACKET_BYTES.div_ceil(block_bytes) * block_frames);
    Ok((codec, block_bytes, block_frames))
}
