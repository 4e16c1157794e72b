//! Moves between the lanes and neighbouring elements. Elements of several scalars go as whole vectors of memory, which
//! are shuffled into one vector for each field. That is many times as fast as gathers and scatters.

use super::memory::{Memory, masked_load, masked_store};
use super::printer::Printer;
use super::text::{Function, I32, Type, Value, int};

/// The shuffles grow with the square of an element's scalars, and gathers only in proportion.
const WIDEST_ELEMENT: usize = 16;

/// Where some fields of one type lie, counted in scalars from the first of them.
pub struct Spacing {
    places: Vec<usize>,
    /// From one element to the next.
    pitch: usize,
}

impl Spacing {
    /// `None` if they are better gathered.
    pub fn of(fields: &[Memory]) -> Option<Spacing> {
        let Memory { pitch, skipped, dtype, .. } = fields[0];
        let in_scalars = |bytes: usize| bytes.is_multiple_of(dtype.size()).then_some(bytes / dtype.size());
        let places = fields.iter().map(|field| in_scalars(field.skipped - skipped)).collect::<Option<_>>()?;
        Some(Spacing { places, pitch: in_scalars(pitch).filter(|&pitch| pitch <= WIDEST_ELEMENT)? })
    }

    pub fn is_dense(&self) -> bool {
        self.pitch == 1
    }

    /// The field and the element of a scalar in memory, unless it belongs to some other field.
    fn owner(&self, scalar: usize) -> Option<(usize, usize)> {
        Some((self.places.iter().position(|&place| place == scalar % self.pitch)?, scalar / self.pitch))
    }
}

/// Each lane of the result is the one that `source` names, counting through all the vectors, or else zero.
fn pick(code: &mut Function, vectors: &[Value], source: impl Fn(usize) -> Option<usize>) -> Value {
    let (ty, mut picked) = (vectors[0].ty, None);
    for (number, vector) in vectors.iter().enumerate() {
        let own = |lane| source(lane).filter(|at| at / ty.lanes == number).map(|at| ty.lanes + at % ty.lanes);
        if (0..ty.lanes).any(|lane| own(lane).is_some()) {
            let order = (0..ty.lanes).map(|lane| own(lane).unwrap_or(lane));
            picked = Some(code.shuffle(&picked.unwrap_or(ty.zero()), vector, order));
        }
    }
    picked.unwrap_or(ty.zero())
}

fn split(code: &mut Function, value: &Value, lanes: usize) -> Vec<Value> {
    (0..value.ty.lanes).step_by(lanes).map(|first| code.part(value, first..first + lanes)).collect()
}

/// The parts must be a power of two in number.
pub fn concatenate(code: &mut Function, parts: &[Value]) -> Value {
    if let [only] = parts {
        return only.clone();
    }
    let (low, high) = parts.split_at(parts.len() / 2);
    let (low, high) = (concatenate(code, low), concatenate(code, high));
    code.shuffle(&low, &high, 0..2 * low.ty.lanes)
}

impl Printer<'_> {
    /// The address and the mask of each vector of memory that holds the lanes' elements.
    fn chunks(&mut self, spacing: &Spacing, ty: Type, address: &Value, mask: &Value) -> Vec<(Value, Value)> {
        let (lanes, code) = (ty.lanes.min(self.isa.lanes()), &mut self.code);
        // A mask is spread from its bits. LLVM 22 turns some shuffles of masks into shifts that let other lanes through.
        let (bits, words) = (code.bits(mask), I32.times(lanes));
        let chunk = |number: usize| {
            let (first, address) = (number * lanes, code.offset(address, &int(number * lanes * ty.kind.bytes())));
            let earliest = first / spacing.pitch;
            let later = code.binary("lshr", &bits, &bits.ty.int(earliest as i64));
            let later = code.convert(if ty.lanes < 32 { "zext" } else { "trunc" }, &later, I32);
            let bit = |lane| spacing.owner(first + lane).map_or(0, |(_, element)| 1 << (element - earliest));
            let own = code.binary("and", &later, &words.list((0..lanes).map(bit)));
            (address, code.compare("icmp ne", &own, &words.zero()))
        };
        (0..ty.lanes / lanes * spacing.pitch).map(chunk).collect()
    }

    /// A vector for each field, with zero outside the mask.
    pub fn load_neighbours(&mut self, spacing: &Spacing, ty: Type, address: &Value, mask: &Value) -> Vec<Value> {
        if spacing.is_dense() {
            return vec![masked_load(&mut self.code, ty, address, mask)];
        }
        let (chunks, code) = (self.chunks(spacing, ty, address, mask), &mut self.code);
        let lanes = chunks[0].1.ty.lanes;
        let chunks = Vec::from_iter(chunks.iter().map(|(at, mask)| masked_load(code, ty.kind.times(lanes), at, mask)));
        let field = |place: &usize| {
            let part = |first: usize| pick(code, &chunks, |lane| Some((first + lane) * spacing.pitch + place));
            let parts = Vec::from_iter((0..ty.lanes).step_by(lanes).map(part));
            concatenate(code, &parts)
        };
        spacing.places.iter().map(field).collect()
    }

    pub fn store_neighbours(&mut self, spacing: &Spacing, address: &Value, values: &[Value], mask: &Value) {
        let ty = values[0].ty;
        if spacing.is_dense() {
            return masked_store(&mut self.code, address, &values[0], mask);
        }
        let (chunks, code) = (self.chunks(spacing, ty, address, mask), &mut self.code);
        let parts = Vec::from_iter(values.iter().flat_map(|value| split(code, value, chunks[0].1.ty.lanes)));
        for (number, (address, mask)) in chunks.iter().enumerate() {
            let owner = |lane| spacing.owner(number * mask.ty.lanes + lane);
            let chunk = pick(code, &parts, |lane| owner(lane).map(|(field, element)| field * ty.lanes + element));
            masked_store(code, address, &chunk, mask);
        }
    }
}
