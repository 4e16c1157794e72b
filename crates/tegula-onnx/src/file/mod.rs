//! ONNX's file formats: models, their external data, and single values.

mod external;
mod impostor;
mod links;
pub mod proto;
mod tensors;
mod values;

use std::path::Path;

use bytes::Bytes;
use prost::Message;
use tegula_core::{DType, Result, bail};
use tegula_runtime::{SharedBytes, Tensor};

use external::ExternalData;
use proto::{GraphProto, ModelProto};
pub use tensors::TensorReader;

/// A parsed model, whose weights still lie in the file.
pub struct ModelFile {
    /// Everything but the graph.
    pub header: ModelProto,
    pub graph: GraphProto,
    pub tensors: TensorReader,
}

impl ModelFile {
    /// Maps a file. Its external data lies in `data_folder`, or else beside it.
    pub fn open(path: &Path, data_folder: Option<&Path>) -> Result<Self> {
        let buffer = Buffer::new(SharedBytes::map(path)?);
        let external = data_folder.map_or_else(|| ExternalData::beside(path), ExternalData::in_folder)?;
        Self::parse(buffer, Some(external)).map_err(|error| error.context(path.display()))
    }

    pub fn from_bytes(bytes: Vec<u8>, data_folder: Option<&Path>) -> Result<Self> {
        Self::parse(Buffer::new(bytes), data_folder.map(ExternalData::in_folder).transpose()?)
    }

    fn parse(buffer: Buffer, external: Option<ExternalData>) -> Result<Self> {
        let problem = match ModelProto::decode(buffer.bytes.clone()) {
            Ok(mut header) => match header.graph.take() {
                Some(graph) if !header.opset_import.is_empty() => {
                    return Ok(Self { header, graph, tensors: TensorReader::new(buffer, external) });
                }
                Some(_) => "it names no opset".to_owned(),
                None => "it holds no graph".to_owned(),
            },
            Err(error) => describe(&error),
        };
        match impostor::explain(&buffer.bytes) {
            Some(explanation) => bail!(InvalidData, "{explanation}"),
            None => bail!(InvalidData, "this is not an ONNX model, or it is truncated or corrupt ({problem})"),
        }
    }
}

/// The cause of a decoding error, without the path of fields that led to it, which can be a hundred long.
fn describe(error: &prost::DecodeError) -> String {
    let text = error.to_string();
    let parts = text.split(": ").skip(1).skip_while(|part| part.contains("Proto."));
    match parts.collect::<Vec<_>>().join(": ").as_str() {
        "buffer underflow" => "it ends too soon".to_owned(),
        "recursion limit reached" => "its parts are nested too deeply".to_owned(),
        cause => cause.to_owned(),
    }
}

/// A whole file in memory, from which tensors can borrow.
#[derive(Clone)]
pub struct Buffer {
    shared: SharedBytes,
    /// The same bytes, in the form that the protobuf decoder slices.
    bytes: Bytes,
}

impl Buffer {
    fn new(shared: impl Into<SharedBytes>) -> Self {
        let shared = shared.into();
        Self { bytes: Bytes::from_owner(shared.clone()), shared }
    }

    /// A tensor over `part`, which is a slice of this buffer.
    fn borrow(&self, part: &[u8], dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let start = if part.is_empty() { 0 } else { part.as_ptr().addr() - self.bytes.as_ptr().addr() };
        Tensor::from_shared_bytes(&self.shared, start..start + part.len(), dtype, shape)
    }
}
