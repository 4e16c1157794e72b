//! The file that `SetOptimizedModelFilePath` asks for. Tegula's optimised form is not ONNX, so programs that load that
//! file next get a copy of the model, as they do from `python/tegula/_model_files.py`.

use std::borrow::Cow;
use std::fs;
use std::path::Path;

use crate::session::Source;
use crate::status::{Result, status};

/// The protobuf field by which a tensor names its file of external data.
const LOCATION_KEY: &[u8] = b"\x0a\x08location\x12";

/// Gives the warning to log.
pub fn save_copy(source: Source, target: &Path, supplies_weights: bool) -> Result<String> {
    let (name, io_error) = (target.display(), |cause| status!(ORT_FAIL, "{}: {cause}", target.display()));
    let copied = format!("{name} gets no optimised model: that is made at each load");
    let real = |path: &Path| path.canonicalize().ok();
    let folder = |path: &Path| real(std::path::absolute(path).ok()?.parent()?);
    let (contents, stays_beside) = match source {
        Source::File(path) if real(path) == real(target) => return Ok(copied),
        Source::File(path) => (Cow::Owned(fs::read(path).map_err(io_error)?), folder(path) == folder(target)),
        Source::Bytes(bytes) => (Cow::Borrowed(bytes), false),
    };
    let obstacle = if target.extension().is_some_and(|extension| extension == "ort") {
        "Tegula writes no .ort files"
    } else if supplies_weights {
        "a copy would lack the initializers that were added"
    } else if !stays_beside && memchr::memmem::find(&contents, LOCATION_KEY).is_some() {
        "a copy there would lack its external data"
    } else {
        return fs::write(target, contents).map(|()| copied).map_err(io_error);
    };
    match target.exists() {
        true => Err(status!(ORT_NOT_IMPLEMENTED, "{name} would keep an older model, since {obstacle}")),
        false => Ok(format!("{name} is not written, since {obstacle}")),
    }
}
