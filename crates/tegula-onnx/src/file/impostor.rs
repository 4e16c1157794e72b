//! Recognises files that are often mistaken for ONNX models, so that the error can say what the file really is.

/// What is wrong, if this is what a download leaves in place of the real file.
pub fn failed_download(head: &[u8]) -> Option<&'static str> {
    let text = head.strip_prefix(b"\xef\xbb\xbf").unwrap_or(head).trim_ascii_start().to_ascii_lowercase();
    if text.starts_with(b"version https://git-lfs") {
        return Some("this is a Git LFS pointer, not the file itself: run `git lfs pull`, or download the file");
    }
    let is_page = ["<!doctype", "<html", "<head", "<?xml"].iter().any(|tag| text.starts_with(tag.as_bytes()));
    is_page.then_some("this is a web page, not the file itself: download it from the page's raw or download link")
}

/// Why bytes that did not parse as a model are not one, if their start tells.
pub fn explain(bytes: &[u8]) -> Option<&'static str> {
    failed_download(bytes).or(match bytes {
        [] => Some("the file is empty"),
        [b'P', b'K', 3, 4, ..] => Some("this is a zip archive or a PyTorch checkpoint, not an ONNX model"),
        [0x1f, 0x8b, ..] => Some("this is a gzip archive, not an ONNX model: unpack it first"),
        [b'G', b'G', b'U', b'F', ..] => Some("this is a GGUF file, not an ONNX model"),
        [_, _, _, _, b'O', b'R', b'T', b'M', ..] => Some("this is in ONNX Runtime's own format: use the .onnx file"),
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => Some("this is a safetensors file, not an ONNX model"),
        [b'{', ..] => Some("this is JSON, not an ONNX model"),
        _ => None,
    })
}
