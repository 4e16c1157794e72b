//! Sound files. Those in `sounds/` hold a second of [`glide`], and `checks/tiny_speech.py` encodes them.

use std::f64::consts::PI;
use std::io::Cursor;
use std::path::Path;

use tegula_core::{Result, Status};
use tegula_models::Audio;

use crate::tiny_whisper::{wav, wav_of};

const EXACT: [&str; 6] = ["glide.mp3", "glide.flac", "glide.ogg", "glide.m4a", "lossless.m4a", "video.mp4"];

fn glide(rate: u32) -> Vec<f32> {
    let sample = |time: f64| (2.0 * PI * (300.0 + 200.0 * time) * time).sin() * (PI * time).sin().powi(2) / 2.0;
    (0..rate).map(|index| sample(f64::from(index) / f64::from(rate)) as f32).collect()
}

fn file(name: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/models/sounds").join(name)).unwrap()
}

fn decode(file: &[u8]) -> Result<Vec<f32>> {
    Audio::from_bytes(file.to_vec())?.into_samples()
}

fn piped(file: &[u8]) -> Result<Vec<f32>> {
    Audio::from_reader(Cursor::new(file.to_vec()))?.into_samples()
}

/// The relative error. A delay of one sample would make it 0.2.
fn error(samples: &[f32]) -> f32 {
    let squares = samples.iter().zip(glide(16_000)).map(|(a, b)| [(a - b).powi(2), b * b]);
    let [wrong, whole] = squares.fold([0.0; 2], |sums, own| [sums[0] + own[0], sums[1] + own[1]]);
    (wrong / whole).sqrt()
}

#[track_caller]
fn refused(file: &[u8], words: &str) {
    for outcome in [decode(file), piped(file)] {
        let message = outcome.map(|samples| samples.len()).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}

fn patched(file: &[u8], at: usize, bytes: &[u8]) -> Vec<u8> {
    [&file[..at], bytes, &file[at + bytes.len()..]].concat()
}

fn find(file: &[u8], bytes: &[u8]) -> usize {
    file.windows(bytes.len()).position(|window| window == bytes).unwrap()
}

#[test]
fn each_format_gives_the_sound_without_delay_or_padding() {
    for name in EXACT {
        let samples = decode(&file(name)).unwrap();
        // FFmpeg's Vorbis encoder fills up its last block.
        let padding = if name == "glide.ogg" { 32 } else { 0 };
        assert!((16_000..=16_000 + padding).contains(&samples.len()), "{name}: {}", samples.len());
        assert!(error(&samples) < 0.15, "{name}: {}", error(&samples));
        assert_eq!(piped(&file(name)).unwrap(), samples, "{name}");
        assert!((Audio::from_bytes(file(name)).unwrap().duration().unwrap() - 1.0).abs() < 0.01, "{name}");
    }
    assert!(error(&decode(&file("adpcm.wav")).unwrap()) < 0.15);
}

#[test]
fn any_rate_keeps_the_length_and_the_time() {
    for rate in [2000, 8000, 11_025, 16_000, 22_051, 44_100, 96_000] {
        let samples = Audio::from_samples(glide(rate), rate).unwrap().into_samples().unwrap();
        assert_eq!(samples.len(), 16_000);
        assert!(error(&samples) < 0.01, "{rate}: {}", error(&samples));
    }
}

#[test]
fn tones_too_high_for_the_rate_are_dropped_and_the_others_kept() {
    let peak = |hertz: f64| {
        let tone = (0..9600).map(|index| (2.0 * PI * hertz * f64::from(index) / 48_000.0).sin() as f32);
        let samples = Audio::from_samples(tone.collect(), 48_000).unwrap().into_samples().unwrap();
        samples[400..2800].iter().copied().fold(0.0, f32::max)
    };
    assert!(peak(7450.0) > 0.98 && peak(8300.0) < 1e-3, "{} {}", peak(7450.0), peak(8300.0));
}

#[test]
fn wav_may_have_any_type_of_sample_and_many_channels() {
    type Encode = fn(f32) -> Vec<u8>;
    let kinds: [(u16, u16, u16, Encode); 6] = [
        (1, 8, 1, |x| vec![(x * 128.0 + 128.5) as u8]),
        (1, 16, 32, |x| ((x * 32768.0) as i16).to_le_bytes().into()),
        (1, 24, 3, |x| ((x * 8388608.0) as i32).to_le_bytes()[..3].into()),
        (1, 32, 2, |x| ((x * 2147483648.0) as i32).to_le_bytes().into()),
        (3, 32, 1, |x| x.to_le_bytes().into()),
        (3, 64, 1, |x| f64::from(x).to_le_bytes().into()),
    ];
    for (tag, bits, channels, encode) in kinds {
        let data = Vec::from_iter(glide(16_000).into_iter().flat_map(|x| encode(x).repeat(channels.into())));
        let plain = wav_of(tag, bits, channels, 16_000, &data);
        let extension = [&[22, 0, bits as u8, 0, 0, 0, 0, 0, tag as u8, 0][..], &[0; 14]].concat();
        let extensible = [&plain[..16], &[40, 0, 0, 0, 0xfe, 0xff], &plain[22..36], &extension, &plain[36..]].concat();
        let samples = decode(&plain).unwrap();
        assert!(samples.len() == 16_000 && error(&samples) < if bits == 8 { 0.02 } else { 2e-4 }, "{tag}, {bits}");
        assert_eq!(decode(&extensible).unwrap(), samples);
    }
    assert_eq!(decode(&wav_of(7, 8, 1, 16_000, &[0xff, 0x80])).unwrap(), [0.0, 32124.0 / 32768.0]);
    assert_eq!(decode(&wav_of(6, 8, 1, 16_000, &[0xaa])).unwrap(), [32256.0 / 32768.0]);
}

#[test]
fn wav_is_read_as_recorders_and_pipes_write_it() {
    let (samples, sized) = (glide(4000), |size: u32| size.to_le_bytes());
    let plain = wav(&samples);
    let with_sizes = |whole, data| patched(&patched(&plain, 4, &sized(whole)), 40, &sized(data));
    let long_sizes = [&b"ds64\x1c\0\0\0"[..], &[0; 8], &16_000_u64.to_le_bytes(), &[0; 12]].concat();
    let tag = b"LIST\x05\0\0\0INFOx\0";
    let files = [
        with_sizes(u32::MAX, u32::MAX),
        with_sizes(0x7fff_f024, 0x7fff_f000),
        with_sizes(0, 0),
        with_sizes(36, 0),
        with_sizes(16_000, 16_000),
        [&plain[..36], tag, &plain[36..], tag].concat(),
        [b"RF64\xff\xff\xff\xffWAVE", &long_sizes[..], &with_sizes(0, u32::MAX)[12..], tag].concat(),
    ];
    for (index, file) in files.iter().enumerate() {
        assert!(decode(file).unwrap() == samples && piped(file).unwrap() == samples, "{index}");
    }
}

#[test]
fn a_wav_goes_on_past_a_stale_length_but_not_into_other_chunks() {
    let samples = glide(16_000);
    let whole = wav(&samples);
    let stale = patched(&whole, find(&whole, b"data") + 4, &2047_u32.to_le_bytes());
    let annotated = [&whole[..], b"LIST", &8000_u32.to_le_bytes(), &[7; 8000]].concat();
    for file in [stale, annotated] {
        assert!(decode(&file).unwrap() == samples && piped(&file).unwrap() == samples);
    }
}

#[test]
fn tags_and_cover_art_change_nothing() {
    let mut random = fastrand::Rng::with_seed(1);
    let art = Vec::from_iter((0..1 << 14).map(|_| random.u8(..)));
    let cover = [b"ID3\x03\0\0\0\x01\0\x0aAPIC\0\0\x40\0\0\0", &art[..]].concat();
    for name in ["glide.mp3", "bare.mp3", "glide.flac"] {
        let tagged = [&cover, &file(name), &b"TAG"[..], &[b' '; 125]].concat();
        assert!(decode(&tagged).unwrap() == decode(&file(name)).unwrap(), "{name}");
    }
}

#[test]
fn files_that_were_joined_are_heard_to_the_end() {
    for names in [["glide.mp3"; 2], ["glide.mp3", "bare.mp3"], ["glide.ogg"; 2]] {
        let seconds = decode(&names.map(file).concat()).unwrap().len() as f32 / 16_000.0;
        assert!((2.0..2.1).contains(&seconds), "{names:?}: {seconds}");
    }
}

#[test]
fn the_core_of_high_efficiency_aac_is_heard() {
    // The settings of plain AAC at 16 kHz, and a note that nothing extends it, become those of HE-AAC at 32 kHz.
    let plain = file("video.mp4");
    let extended = patched(&plain, find(&plain, &[0x14, 0x08, 0x56, 0xe5, 0]), &[0x2c, 0x0a, 0x88, 0, 0]);
    assert!(decode(&extended).unwrap() == decode(&plain).unwrap());
}

#[test]
fn what_is_no_sound_or_too_much_is_refused() {
    refused(b"", "the file is empty");
    refused(&wav(&[]), "it has no samples");
    refused(b"Dear Sir,\nI enclose the recording.\n", "not a WAV, MP3");
    refused(&file("opus.webm"), "Opus, which is not read; convert it first, with `ffmpeg");
    refused(&wav(&[0.0, f32::NAN]), "a sample is NaN");
    refused(&wav(&[1e30]), "a sample is 1e30");
    refused(&wav_of(0x55, 0, 1, 16_000, &[0; 8]), "format 0x55");
    for rate in [0, 1, u32::MAX] {
        refused(&wav_of(1, 16, 1, rate, &[0; 8]), "must be from 1000 to 768000");
        assert!(Audio::from_samples(vec![0.0], rate).is_err());
    }
    for channels in [0, u16::MAX] {
        refused(&wav_of(1, 16, channels, 16_000, &[0; 8]), "must have from 1 to 1024");
    }
    refused(&patched(&file("glide.flac"), 21, &[file("glide.flac")[21] | 15, 0xff]), "the most are 1000");
    let missing = Audio::open("no such.wav").unwrap_err();
    assert!(missing.status() == Status::NotFound && missing.to_string().starts_with("no such.wav: "));
}

#[test]
fn a_file_that_is_cut_short_is_refused() {
    for whole in EXACT.map(file).into_iter().chain([wav(&glide(4000))]) {
        refused(&whole[..whole.len() * 3 / 4], "cut short");
        refused(&whole[..20], "damaged");
    }
    let flac = file("glide.flac");
    refused(&patched(&flac, 3000, &[0; 2000]), "damaged");
}

#[test]
fn no_damage_gives_a_panic_or_a_sample_that_is_no_number() {
    let mut random = fastrand::Rng::with_seed(7);
    let rounds = std::env::var("TEGULA_FUZZ_ROUNDS").map_or(12, |rounds| rounds.parse().unwrap());
    for name in EXACT.into_iter().chain(["adpcm.wav", "bare.mp3", "opus.webm"]) {
        for _ in 0..rounds {
            let mut file = file(name);
            let (length, reach) = (file.len(), [64, 800, file.len()][random.usize(..3)]);
            for _ in 0..random.usize(1..4) {
                let at = if random.bool() { random.usize(..reach) } else { length - 1 - random.usize(..reach) };
                file[at] = [0, 0xff, random.u8(..)][random.usize(..3)];
            }
            match decode(&file) {
                Ok(samples) => assert!(samples.iter().all(|sample| sample.is_finite()), "{name}"),
                Err(error) => assert!(matches!(error.status(), Status::InvalidData | Status::Unsupported), "{error}"),
            }
        }
    }
}
