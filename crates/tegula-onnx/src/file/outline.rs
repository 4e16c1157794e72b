//! A copy of a protobuf file that has, in place of each large tensor's data, where in the file that lies.
//!
//! So parsing a model reads none of its weights. Two bytes of a file can become a message of hundreds, so the walk also
//! adds up what the parsed model will take, and stops at the memory limit.

use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint, message};
use tegula_core::{Error, Result, ensure, error};
use tegula_runtime::make_room;

use super::describe;
use super::proto::{DATA_RANGE_TAG, DataRange};

/// Less data than this stays in the outline, which is quicker than reading it apart.
const MIN_DATA_BYTES: usize = 4096;
const WINDOW_BYTES: usize = 16 << 10;
/// The limit is looked at each time the cost has grown by this much.
const CHECKED_BYTES: usize = 64 << 10;
const MAX_VARINT_BYTES: usize = 10;
/// As deep as `prost` goes.
const MAX_DEPTH: usize = 100;
/// The most that a parsed message, and any other field, takes beside its contents, in a list that has just doubled.
const MESSAGE_BYTES: usize = 640;
const FIELD_BYTES: usize = 96;
/// The two bytes of an empty `dim` take 80 once parsed.
const TYPE_GROWTH: usize = 40;

/// The messages that may hold tensors.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    SparseTensor,
    Container,
    Map,
    Tensor,
}

enum Field {
    Message(Kind),
    Data,
    Integers,
    Type,
    Other,
}

impl Kind {
    /// What a field of bytes holds. The numbers are those of [`super::proto`].
    fn field(self, tag: u32) -> Field {
        match (self, tag) {
            (Kind::Model, 7) | (Kind::Attribute, 6) => Field::Message(Kind::Graph),
            (Kind::Model, 25) => Field::Message(Kind::Function),
            (Kind::Graph, 1) | (Kind::Function, 7) => Field::Message(Kind::Node),
            (Kind::Node, 5) | (Kind::Function, 11) => Field::Message(Kind::Attribute),
            (Kind::Graph, 15) | (Kind::Attribute, 22) => Field::Message(Kind::SparseTensor),
            (Kind::Container, 5 | 7) | (Kind::Map, 5) => Field::Message(Kind::Container),
            (Kind::Container, 6) => Field::Message(Kind::Map),
            (Kind::Graph | Kind::Attribute, 5) | (Kind::SparseTensor, 1 | 2) | (Kind::Container, 3) => {
                Field::Message(Kind::Tensor)
            }
            (Kind::Tensor, 4 | 9 | 10) => Field::Data,
            (Kind::Tensor, 1 | 5 | 7 | 11) | (Kind::Attribute, 8) | (Kind::SparseTensor | Kind::Map, 3) => {
                Field::Integers
            }
            (Kind::Graph, 11 | 12) => Field::Type,
            _ => Field::Other,
        }
    }
}

/// Parses a file of `size` bytes, which `fill` reads from any offset. Damage is `InvalidData`, with just the cause.
pub fn parse<M: Message + Default>(kind: Kind, size: usize, fill: &dyn Fn(usize, &mut [u8])) -> Result<M> {
    let mut walk = Walk { fill, size, position: 0, window: vec![], window_start: 0, outline: vec![], cost: 0 };
    walk.message(kind, size, 0)?;
    M::decode(bytes::Bytes::from(walk.outline)).map_err(damage)
}

fn damage(error: prost::DecodeError) -> Error {
    error!(InvalidData, "{}", describe(&error))
}

type Decoder<T> = fn(&mut &[u8]) -> Result<T, prost::DecodeError>;

struct Walk<'a> {
    fill: &'a dyn Fn(usize, &mut [u8]),
    size: usize,
    position: usize,
    window: Vec<u8>,
    window_start: usize,
    outline: Vec<u8>,
    cost: usize,
}

impl Walk<'_> {
    fn message(&mut self, kind: Kind, end: usize, depth: usize) -> Result<()> {
        ensure!(depth <= MAX_DEPTH, InvalidData, "its parts are nested too deeply");
        let mut has_data = false;
        while self.position < end {
            let (tag, wire_type) = self.decode(|bytes| decode_key(bytes))?;
            let len = match wire_type {
                WireType::Varint => self.peek(|bytes| decode_varint(bytes))?.1,
                WireType::ThirtyTwoBit => 4,
                WireType::SixtyFourBit => 8,
                WireType::LengthDelimited => {
                    self.decode(|bytes| decode_varint(bytes))?.try_into().unwrap_or(usize::MAX)
                }
                WireType::StartGroup | WireType::EndGroup => return Err(error!(InvalidData, "invalid wire type")),
            };
            ensure!(self.position.saturating_add(len) <= end, InvalidData, "it ends too soon");
            // Floats may come in several runs, and only the first is left out, so that they keep their order.
            let is_first_data = matches!(kind.field(tag), Field::Data) && !std::mem::replace(&mut has_data, true);
            if is_first_data && len >= MIN_DATA_BYTES {
                let range = DataRange { start: self.position as u64, end: (self.position + len) as u64 };
                message::encode(DATA_RANGE_TAG, &range, &mut self.outline);
                self.position += len;
                continue;
            }
            encode_key(tag, wire_type, &mut self.outline);
            match wire_type {
                WireType::LengthDelimited => self.field(kind.field(tag), len, depth)?,
                _ => self.copy(len, FIELD_BYTES / 4)?,
            }
        }
        Ok(())
    }

    fn field(&mut self, field: Field, len: usize, depth: usize) -> Result<()> {
        if let Field::Message(kind) = field {
            return self.nested(kind, len, depth);
        }
        encode_varint(len as u64, &mut self.outline);
        let growth = if let Field::Type = field { TYPE_GROWTH } else { 1 };
        self.copy(len, len.saturating_mul(growth).saturating_add(FIELD_BYTES))?;
        let copied = &self.outline[self.outline.len() - len..];
        let integers = if let Field::Integers = field { copied.iter().filter(|&&byte| byte < 0x80).count() } else { 0 };
        self.charge(integers * 2 * size_of::<i64>())
    }

    /// Its new length is known only afterwards, so room is left for that: a varint may have leading zeros.
    fn nested(&mut self, kind: Kind, len: usize, depth: usize) -> Result<()> {
        const LENGTH_BYTES: usize = 6;
        self.charge(MESSAGE_BYTES)?;
        let start = self.outline.len() + LENGTH_BYTES;
        self.outline.resize(start, 0);
        self.message(kind, self.position + len, depth + 1)?;
        let len = (self.outline.len() - start) as u64;
        for (index, byte) in self.outline[start - LENGTH_BYTES..start].iter_mut().enumerate() {
            *byte = (len >> (7 * index)) as u8 & 0x7f | u8::from(index + 1 < LENGTH_BYTES) << 7;
        }
        Ok(())
    }

    /// Copies bytes that will take `parsed` more.
    fn copy(&mut self, len: usize, parsed: usize) -> Result<()> {
        self.charge(len.saturating_add(parsed))?;
        let start = self.outline.len();
        if len <= WINDOW_BYTES {
            let at = self.look_at(len);
            self.outline.extend_from_slice(&self.window[at..][..len]);
        } else {
            self.outline.resize(start + len, 0);
            (self.fill)(self.position, &mut self.outline[start..]);
        }
        self.position += len;
        Ok(())
    }

    fn decode<T>(&mut self, decode: Decoder<T>) -> Result<T> {
        let (value, len) = self.peek(decode)?;
        self.position += len;
        Ok(value)
    }

    /// What comes next, and how many bytes it takes.
    fn peek<T>(&mut self, decode: Decoder<T>) -> Result<(T, usize)> {
        let at = self.look_at(MAX_VARINT_BYTES);
        let mut rest = &self.window[at..];
        Ok((decode(&mut rest).map_err(damage)?, self.window.len() - at - rest.len()))
    }

    /// Gives where the next `len` bytes, or all that are left, lie in the window.
    fn look_at(&mut self, len: usize) -> usize {
        let end = self.size.min(self.position + len);
        if self.position < self.window_start || end > self.window_start + self.window.len() {
            self.window.resize(WINDOW_BYTES.min(self.size - self.position), 0);
            self.window_start = self.position;
            (self.fill)(self.position, &mut self.window);
        }
        self.position - self.window_start
    }

    fn charge(&mut self, bytes: usize) -> Result<()> {
        let before = self.cost;
        self.cost = before.saturating_add(bytes);
        if self.cost / CHECKED_BYTES == before / CHECKED_BYTES { Ok(()) } else { make_room(self.cost) }
    }
}
