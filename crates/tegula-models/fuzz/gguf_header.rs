//! Parses any bytes as a GGUF file. What is accepted must keep the promises that the rest of the loader relies on.
#![no_main]

#[allow(dead_code)]
#[path = "../src/files/gguf/header.rs"]
mod header;

use header::{Header, List};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let Ok(header) = Header::read(file.len(), &|range| Ok(file[range].to_vec())) else { return };
    let mut ranges = Vec::from_iter(header.tensors.values().map(|tensor| tensor.range.clone()));
    ranges.sort_by_key(|range| range.start);
    assert!(ranges.iter().all(|range| !range.is_empty() && range.end <= file.len()));
    assert!(ranges.windows(2).all(|pair| pair[0].end <= pair[1].start));
    for tensor in header.tensors.values() {
        // Each type takes from 2 to 32 bits for a weight.
        let (weights, bits) = (tensor.shape.iter().product::<usize>(), 8 * tensor.range.len());
        assert!((2 * weights..=32 * weights).contains(&bits));
    }
    for list in header.lists.values() {
        if let List::Numbers(kind, bytes) = list {
            assert!(bytes.len().is_multiple_of(kind.bytes()));
            bytes.chunks(kind.bytes()).for_each(|bytes| drop(kind.value(bytes)));
        }
    }
});
