//! Single values as ONNX's test data stores them, in `.pb` files.

use prost::Message;
use tegula_core::{Code, Error, Result, bail, ensure, error};
use tegula_runtime::SharedBytes;

use super::outline::Kind;
use super::proto::{ContainerProto, ContentKind, TensorProto};
use super::{Source, TensorReader, impostor, tensors};
use crate::{Sequence, Value, ValueInfo, ValueType};

impl Value {
    /// Reads a serialised `TensorProto`, `SequenceProto` or `OptionalProto`. The bytes do not say which they are, so
    /// `value_type` does.
    pub fn from_protobuf(bytes: Vec<u8>, value_type: &ValueType) -> Result<Self> {
        let source = Source::Memory(SharedBytes::owned_by(bytes));
        if let Some(explanation) = impostor::failed_download(&source.head()?) {
            bail!(InvalidData, "{explanation}");
        }
        let corrupt = |error: Error| match error.code() {
            Code::InvalidData => {
                error!(InvalidData, "this is not a serialised {value_type}, or it is corrupt ({error})")
            }
            _ => error,
        };
        let container = || source.parse::<ContainerProto>(Kind::Container)?.map_err(corrupt);
        let reader = &mut TensorReader::new(source.clone(), None);
        match value_type {
            ValueType::Sequence(_) => read_sequence(&container()?, reader),
            ValueType::Optional(_) => read_optional(&container()?, reader),
            _ if source.size() == 0 => bail!(InvalidData, "it is empty"),
            _ => reader.read(&source.parse::<TensorProto>(Kind::Tensor)?.map_err(corrupt)?),
        }
    }

    /// Serialises the value as the input or output that `info` describes.
    pub fn to_protobuf(&self, info: &ValueInfo) -> Result<Vec<u8>> {
        let container = match (self, &info.value_type) {
            (Self::None, _) => write_container(&Sequence::default()),
            (_, ValueType::Optional(_)) => write_container(&vec![self.clone()].into()),
            (Self::Sequence(values), _) => write_container(values),
            _ => return Ok(tensors::write(&info.name, self)?.encode_to_vec()),
        }?;
        Ok(ContainerProto { name: info.name.clone(), ..container }.encode_to_vec())
    }
}

fn read_sequence(proto: &ContainerProto, reader: &mut TensorReader) -> Result<Value> {
    Ok(Value::Sequence(read_contents(proto, reader)?.into()))
}

fn read_optional(proto: &ContainerProto, reader: &mut TensorReader) -> Result<Value> {
    let mut contents = read_contents(proto, reader)?;
    ensure!(contents.len() <= 1, InvalidData, "an optional holds {} values", contents.len());
    Ok(contents.pop().unwrap_or(Value::None))
}

fn read_contents(proto: &ContainerProto, reader: &mut TensorReader) -> Result<Vec<Value>> {
    match proto.content() {
        ContentKind::Sequence => proto.sequences.iter().map(|inner| read_sequence(inner, reader)).collect(),
        ContentKind::Optional => proto.optionals.iter().map(|inner| read_optional(inner, reader)).collect(),
        ContentKind::Tensor | ContentKind::Undefined => proto.tensors.iter().map(|inner| reader.read(inner)).collect(),
    }
}

fn write_container(contents: &Sequence) -> Result<ContainerProto> {
    let mut proto = ContainerProto::default();
    proto.set_content(ContentKind::Tensor);
    for value in contents.iter() {
        if let Value::Sequence(inner) = value {
            proto.set_content(ContentKind::Sequence);
            proto.sequences.push(write_container(inner)?);
        } else {
            proto.tensors.push(tensors::write("", value)?);
        }
    }
    Ok(proto)
}
