//! ONNX's file formats: models, their external data, and single values.

mod external;
mod impostor;
mod links;
mod outline;
pub mod proto;
mod source;
mod tensors;
mod values;

use std::path::Path;

use tegula_core::{Code, Result, bail};
use tegula_runtime::{SharedBytes, WatchedFile};

use external::ExternalData;
use outline::Kind;
use proto::{GraphProto, ModelProto};
use source::Source;
pub use tensors::{TensorReader, pack, unpack};

/// A parsed model, whose weights still lie in the file.
pub struct ModelFile {
    /// Everything but the graph.
    pub header: ModelProto,
    pub graph: GraphProto,
    pub tensors: TensorReader,
}

impl ModelFile {
    /// Opens a file. Its external data lies in `data_folder`, or else beside it.
    pub fn open(path: &Path, data_folder: Option<&Path>) -> Result<Self> {
        let source = Source::File(WatchedFile::open(path)?);
        let external = data_folder.map_or_else(|| ExternalData::beside(path), ExternalData::in_folder)?;
        Self::parse(source, Some(external)).map_err(|error| error.context(path.display()))
    }

    pub fn from_bytes(bytes: Vec<u8>, data_folder: Option<&Path>) -> Result<Self> {
        Self::parse(Source::Memory(SharedBytes::owned_by(bytes)), data_folder.map(ExternalData::in_folder).transpose()?)
    }

    fn parse(source: Source, external: Option<ExternalData>) -> Result<Self> {
        let problem = match source.parse::<ModelProto>(Kind::Model)? {
            Ok(mut header) => match header.graph.take() {
                Some(graph) if !header.opset_import.is_empty() => {
                    return Ok(Self { header, graph, tensors: TensorReader::new(source, external) });
                }
                Some(_) => "it names no opset".to_owned(),
                None => "it holds no graph".to_owned(),
            },
            Err(error) if error.code() == Code::InvalidData => error.to_string(),
            Err(error) => return Err(error),
        };
        match impostor::explain(&source.head()?) {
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
