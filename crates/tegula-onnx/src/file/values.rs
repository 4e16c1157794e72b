//! Single values as ONNX's test data stores them, in `.pb` files.

use prost::Message;
use tegula_core::{Code, DType, Error, Result, bail, ensure, error};
use tegula_runtime::{SharedBytes, Tensor, ops};

use super::outline::Kind;
use super::proto::{ContainerProto, ContentKind, MapProto, TensorProto};
use super::{Source, TensorReader, impostor, tensors};
use crate::operators::join_values;
use crate::{ElementType, Map, Sequence, Strings, Value, ValueInfo, ValueType};

impl Value {
    /// Reads a serialised `TensorProto`, `SequenceProto`, `MapProto` or `OptionalProto`. The bytes do not say which
    /// they are, so `value_type` does.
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
            ValueType::Map { value, .. } => {
                let declared = if let ValueType::Tensor { element, .. } = **value { element } else { ElementType::F32 };
                read_map(&source.parse::<MapProto>(Kind::Map)?.map_err(corrupt)?, declared, reader)
            }
            _ => reader.read(&source.parse::<TensorProto>(Kind::Tensor)?.map_err(corrupt)?),
        }
    }

    /// Serialises the value as the input or output that `info` describes.
    pub fn to_protobuf(&self, info: &ValueInfo) -> Result<Vec<u8>> {
        let container = match (self, &info.value_type) {
            (Self::None, _) => write_container(&Sequence::default()),
            (_, ValueType::Optional(_)) => write_container(&vec![self.clone()].into()),
            (Self::Sequence(values), _) => write_container(values),
            (Self::Map(map), _) => return Ok(MapProto { name: info.name.clone(), ..write_map(map)? }.encode_to_vec()),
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
        ContentKind::Map => proto.maps.iter().map(|inner| read_map(inner, ElementType::F32, reader)).collect(),
        ContentKind::Tensor | ContentKind::Undefined => proto.tensors.iter().map(|inner| reader.read(inner)).collect(),
    }
}

fn write_container(contents: &Sequence) -> Result<ContainerProto> {
    let mut proto = ContainerProto::default();
    proto.set_content(ContentKind::Tensor);
    for value in contents.iter() {
        match value {
            Value::Sequence(inner) => {
                proto.set_content(ContentKind::Sequence);
                proto.sequences.push(write_container(inner)?);
            }
            Value::Map(map) => {
                proto.set_content(ContentKind::Map);
                proto.maps.push(write_map(map)?);
            }
            _ => proto.tensors.push(tensors::write("", value)?),
        }
    }
    Ok(proto)
}

/// A map that is empty does not say the type of its values, which is then `if_empty`.
fn read_map(proto: &MapProto, if_empty: ElementType, reader: &mut TensorReader) -> Result<Value> {
    let keys = match ElementType::from_code(proto.key_type.into())? {
        ElementType::String => tensors::read_strings(&[proto.string_keys.len()], &proto.string_keys)?,
        element => Tensor::from_slice(&proto.keys, [proto.keys.len()])?.cast(element.storage()?)?.into(),
    };
    let values = read_contents(&proto.values, reader)?.into_iter().map(|value| value.rearranged(|x| x.flatten(0, -1)));
    let values = match (&values.collect::<Result<Vec<_>>>()?[..], if_empty) {
        ([], ElementType::String) => Strings::new(&[0], [""; 0])?.into(),
        ([], element) => ops::zeros([0], element.storage()?)?.into(),
        (values, _) => join_values(&Vec::from_iter(values), |values| ops::cat(values, 0))?,
    };
    Ok(Map::new(keys, values)?.into())
}

fn write_map(map: &Map) -> Result<MapProto> {
    let values = (0..map.len()).map(|index| map.values().rearranged(|values| ops::select(values, 0, index)));
    let (key_type, values) = (map.keys().storage()?.0 as i32, write_container(&values.collect::<Result<_>>()?)?);
    let mut proto = MapProto { key_type, values, ..MapProto::default() };
    match map.keys() {
        Value::Strings(keys) => proto.string_keys = tensors::write_strings(keys)?,
        keys => proto.keys = keys.tensor()?.cast(DType::I64)?.to_vec()?,
    }
    Ok(proto)
}
