//! Writes GGUF files, sound or not.

use serde_json::{Value, json};
use tegula_core::Result;
use tegula_models::Generator;

#[derive(Clone)]
pub struct Tensor {
    pub name: String,
    /// The outermost axis first.
    pub shape: Vec<usize>,
    pub type_code: u32,
    pub bytes: Vec<u8>,
    /// In place of where the bytes really are.
    pub offset: Option<u64>,
}

#[derive(Clone, Default)]
pub struct Gguf {
    /// Whole numbers are written in 32 bits, with a sign if they are negative or in a list, and others as `f32`.
    pub metadata: Vec<(String, Value)>,
    pub tensors: Vec<Tensor>,
}

impl Tensor {
    pub fn floats(name: &str, shape: &[usize], values: &[f32]) -> Tensor {
        let bytes = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        Tensor { name: name.to_owned(), shape: shape.to_vec(), type_code: 0, bytes, offset: None }
    }
}

impl Gguf {
    /// Sets these keys, and removes those that are null.
    pub fn with(mut self, changes: Value) -> Gguf {
        for (key, value) in changes.as_object().unwrap() {
            self.metadata.retain(|(other, _)| other != key);
            self.metadata.extend((!value.is_null()).then(|| (key.clone(), value.clone())));
        }
        self
    }

    pub fn with_tensor(mut self, name: &str, change: impl FnOnce(&mut Tensor)) -> Gguf {
        change(self.tensors.iter_mut().find(|tensor| tensor.name == name).unwrap());
        self
    }

    /// As `llama-gguf-split` does it.
    pub fn split(&self, count: usize) -> Vec<Gguf> {
        let part = |(index, tensors): (usize, &[Tensor])| {
            let metadata = if index == 0 { self.metadata.clone() } else { vec![] };
            let numbering = json!({"split.no": index, "split.count": count, "split.tensors.count": self.tensors.len()});
            Gguf { metadata, tensors: tensors.to_vec() }.with(numbering)
        };
        self.tensors.chunks(self.tensors.len().div_ceil(count)).enumerate().map(part).collect()
    }

    /// The header, and the data that follows it.
    pub fn halves(&self) -> (Vec<u8>, Vec<u8>) {
        let stated = self.metadata.iter().find(|(key, _)| key == "general.alignment");
        let alignment = stated.and_then(|(_, value)| value.as_u64()).unwrap_or(32).clamp(1, 4096) as usize;
        let (mut header, mut data) = (b"GGUF\x03\0\0\0".to_vec(), vec![]);
        header.extend([self.tensors.len(), self.metadata.len()].map(|count| (count as u64).to_le_bytes()).concat());
        for (key, value) in &self.metadata {
            let (code, bytes) = encode(value, false);
            header.extend([text(key), code.to_le_bytes().into(), bytes].concat());
        }
        for Tensor { name, shape, type_code, bytes, offset } in &self.tensors {
            data.resize(data.len().next_multiple_of(alignment), 0);
            header.extend([text(name), (shape.len() as u32).to_le_bytes().into()].concat());
            header.extend(shape.iter().rev().flat_map(|&size| (size as u64).to_le_bytes()));
            header.extend([&type_code.to_le_bytes()[..], &offset.unwrap_or(data.len() as u64).to_le_bytes()].concat());
            data.extend(bytes);
        }
        header.resize(header.len().next_multiple_of(alignment), 0);
        (header, data)
    }

    pub fn bytes(&self) -> Vec<u8> {
        let (header, data) = self.halves();
        [header, data].concat()
    }

    pub fn load(&self) -> Result<Generator> {
        load_bytes(&self.bytes())
    }
}

pub fn load_bytes(bytes: &[u8]) -> Result<Generator> {
    let file = tempfile::Builder::new().suffix(".gguf").tempfile().unwrap();
    std::fs::write(&file, bytes).unwrap();
    crate::load(file.path())
}

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

/// The number of a value's type, and its bytes.
fn encode(value: &Value, is_listed: bool) -> (u32, Vec<u8>) {
    match (value, value.as_i64()) {
        (_, Some(whole)) => (if whole < 0 || is_listed { 5 } else { 4 }, (whole as u32).to_le_bytes().into()),
        (Value::Number(number), _) => (6, (number.as_f64().unwrap() as f32).to_le_bytes().into()),
        (Value::Bool(flag), _) => (7, vec![u8::from(*flag)]),
        (Value::String(string), _) => (8, text(string)),
        (Value::Array(values), _) => {
            let code = values.first().map_or(8, |value| encode(value, true).0);
            let head = [&code.to_le_bytes()[..], &(values.len() as u64).to_le_bytes()].concat();
            (9, head.into_iter().chain(values.iter().flat_map(|value| encode(value, true).1)).collect())
        }
        _ => panic!("GGUF has no place for {value}"),
    }
}
