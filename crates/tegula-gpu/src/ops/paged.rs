//! A paged KV cache, in which a slot is a key and then a value.
//!
//! Attention gathers each run's pages, and gives them to the kernels for plain attention. No index is checked, since
//! that would mean waiting for the GPU: what lies outside the cache is not written, and is read as zero.

use tegula_core::{DType, Result};
use tegula_device::Array;
use tegula_graph::op::{Attention, NanPolicy, PAGE, PagedAttention};
use tegula_tile::builder::{Value, constant};

use super::call::{Call, Given, Memory};
use super::{Queue, attention, movement};

/// An array that is read by its coordinates.
#[derive(Hash)]
struct Strided<const RANK: usize>(Memory, [Given; RANK]);

impl<const RANK: usize> Strided<RANK> {
    fn new(call: &mut Call, memory: Memory, x: &Array) -> Result<Self> {
        let strides = x.layout().strides.iter().map(|&stride| call.int(stride)).collect::<Result<Vec<_>>>()?;
        Ok(Strided(memory, std::array::from_fn(|axis| strides[strides.len() - RANK + axis])))
    }

    fn read(call: &mut Call, x: &Array) -> Result<Self> {
        call.read(x).and_then(|memory| Self::new(call, memory, x))
    }

    fn offset(&self, at: [Value; RANK]) -> Value {
        at.into_iter().zip(self.1).fold(at[0].like(0), |offset, (index, stride)| offset + index * stride.get())
    }

    fn get(&self, at: [Value; RANK]) -> Value {
        self.0.get(self.offset(at))
    }

    fn index(&self, at: [Value; RANK]) -> Value {
        self.get(at).cast(DType::I32)
    }
}

pub fn write(queue: &Queue, cache: &Array, inputs: &[&Array]) -> Result<()> {
    let (mut call, sizes) = (Call::new(queue), inputs[1].sizes());
    let written = call.write(cache)?;
    let cache = Strided::<3>::new(&mut call, written, cache)?;
    let new = [Strided::<3>::read(&mut call, inputs[1])?, Strided::read(&mut call, inputs[2])?];
    let kernel = (cache, new, Strided::<1>::read(&mut call, inputs[0])?, [call.int(sizes[2])?, call.int(sizes[3])?]);
    call.each("write_pages", inputs[1].numel(), kernel, |(cache, [key, value], slots, [tokens, width]), number| {
        let (row, col) = number.div_rem(width.get());
        let (head, token) = row.div_rem(tokens.get());
        let slot = slots.index([token]);
        cache.0.set(cache.offset([head, slot, col]), key.get([head, token, col]));
        cache.0.set(cache.offset([head, slot, width.get() + col]), value.get([head, token, col]));
    })
}

pub fn attend(queue: &Queue, op: &PagedAttention, inputs: &[&Array]) -> Result<Array> {
    let (query, [_, heads, tokens, width]) = (inputs[0], std::array::from_fn(|axis| inputs[0].sizes()[axis]));
    let run = op.run.as_i64().expect("its extents are numbers") as usize;
    let (runs, keys) = (tokens / run, inputs[2].sizes()[1] * PAGE);
    let [key, value] = gather(queue, inputs, [runs, inputs[1].sizes()[0], keys, width], run)?;
    let bias = inputs.get(6).copied();
    let mask = mask(queue, [inputs[4], inputs[5]], bias, [runs, if bias.is_some() { heads } else { 1 }, run, keys])?;
    let query = movement::reshape(queue, query, &[heads, runs, run, width])?;
    let query = query.view(query.layout().permute(&[1, 0, 2, 3]));

    // A run ends no later than the keys do, so this hides nothing that the mask shows. It lets tiles be skipped.
    let plain = Attention {
        causal: op.is_causal.then(|| (keys as i64 - run as i64).into()),
        ..Attention::new(op.scale.0, NanPolicy::SkipMasked)
    };
    let (operands, soft_cap) = ([&query, &key, &value, &mask], op.soft_cap.map(|cap| cap.0));
    let out = attention::attention(queue, &plain, soft_cap, &operands, query.sizes())?;
    let by_token =
        movement::reshape(queue, &out.view(out.layout().permute(&[0, 2, 1, 3])), &[1, tokens, heads, width])?;
    Ok(by_token.view(by_token.layout().permute(&[0, 2, 1, 3])))
}

/// The keys and the values of each run's sequence, in the query's type. Those after the run are zeros.
fn gather(queue: &Queue, inputs: &[&Array], sizes: [usize; 4], run: usize) -> Result<[Array; 2]> {
    let (mut call, dtype) = (Call::new(queue), inputs[0].dtype());
    let out = [queue.empty(dtype, &sizes)?, queue.empty(dtype, &sizes)?];
    let kernel = (
        Strided::<3>::read(&mut call, inputs[1])?,
        Strided::<2>::read(&mut call, inputs[2])?,
        [Strided::<1>::read(&mut call, inputs[3])?, Strided::read(&mut call, inputs[5])?],
        [call.int(sizes[1])?, call.int(sizes[2])?, call.int(sizes[3])?, call.int(run)?],
        [call.write(&out[0])?, call.write(&out[1])?],
    );
    call.each("gather_pages", out[0].numel(), kernel, |(cache, table, [sequences, lasts], sizes, out), number| {
        let [heads, keys, width, run] = sizes.map(Given::get);
        let (row, col) = number.div_rem(width);
        let (matrix, key) = row.div_rem(keys);
        let ((own, head), (page, within)) = (matrix.div_rem(heads), key.div_rem(PAGE as i32));
        let token = own * run + run - 1;
        let slot = table.index([sequences.index([token]), page]) * PAGE as i32 + within;
        let is_filled = key.le(lasts.index([token]));
        out[0].set(number, is_filled.choose(cache.get([head, slot, col]), 0));
        out[1].set(number, is_filled.choose(cache.get([head, slot, width + col]), 0));
    })?;
    Ok(out)
}

/// The bias, or 0, from each token's first position to its last, and minus infinity elsewhere.
fn mask(queue: &Queue, [firsts, lasts]: [&Array; 2], bias: Option<&Array>, sizes: [usize; 4]) -> Result<Array> {
    let (mut call, out) = (Call::new(queue), queue.empty(DType::F32, &sizes)?);
    let ends = [Strided::<1>::read(&mut call, firsts)?, Strided::read(&mut call, lasts)?];
    let bias =
        bias.map(|bias| -> Result<_> { Ok((Strided::<2>::read(&mut call, bias)?, call.int(bias.sizes()[1] - 1)?)) });
    let kernel =
        (ends, bias.transpose()?, [call.int(sizes[1])?, call.int(sizes[2])?, call.int(sizes[3])?], call.write(&out)?);
    call.each("mask_pages", out.numel(), kernel, |([firsts, lasts], bias, sizes, out), number| {
        let [heads, run, keys] = sizes.map(Given::get);
        let (row, key) = number.div_rem(keys);
        let (matrix, within) = row.div_rem(run);
        let (own, head) = matrix.div_rem(heads);
        let (first, last) = (firsts.index([own * run + within]), lasts.index([own * run + within]));
        let added = bias.as_ref().map(|(bias, furthest)| bias.get([head, (last - key).max(0).min(furthest.get())]));
        let is_seen = key.ge(first) & key.le(last);
        out.set(number, is_seen.choose(added.unwrap_or_else(|| constant(0, DType::F32)), f64::NEG_INFINITY));
    })?;
    Ok(out)
}
