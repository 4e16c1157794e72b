//! How keys and values lie in a page.
//!
//! A page is panels of [`PAGE`] columns, which is how a product wants its right operand. The first holds the keys, one
//! in each column. The others hold the values, one in each row.

use half::f16;
use half::slice::HalfFloatSliceExt;

use crate::attention::Heads;
use crate::{Cpu, scratch};

/// The tokens in a page.
pub const PAGE: usize = 32;

/// The elements that one token takes in one head: its key, and its value in whole panels.
pub fn slot_len(width: usize) -> usize {
    width + width.next_multiple_of(PAGE)
}

/// A cache of `[heads, pages, PAGE * slot_len(width)]`.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub heads: usize,
    pub pages: usize,
    pub width: usize,
    /// Whether the elements are `f16`, or else `f32`.
    pub is_half: bool,
}

impl Layout {
    /// The bytes in a row of a panel.
    pub(super) fn row_bytes(&self) -> usize {
        PAGE * if self.is_half { size_of::<f16>() } else { size_of::<f32>() }
    }

    fn page_bytes(&self) -> usize {
        slot_len(self.width) * self.row_bytes()
    }

    /// The panel of keys, and the panels of values.
    pub(super) fn page<'a>(&self, cache: &'a [u8], head: usize, page: usize) -> (&'a [u8], &'a [u8]) {
        assert!(page < self.pages, "there is no page {page}");
        cache[(head * self.pages + page) * self.page_bytes()..][..self.page_bytes()]
            .split_at(self.width * self.row_bytes())
    }
}

/// Writes each token's key and value, both `[1, heads, tokens, width]`, to its slot. Slots count through all pages.
pub fn store(cpu: Cpu, layout: Layout, cache: &mut [u8], slots: &[usize], new: [Heads; 2]) {
    /// Fewer tokens are stored in less time than it takes to hand them to another thread.
    const PARALLEL_TOKENS: usize = 8;
    let (width, head_bytes) = (layout.width, layout.pages * layout.page_bytes());
    assert!(new.iter().all(|x| x.shape == [1, layout.heads, slots.len(), width]), "the shapes do not agree");
    assert_eq!(cache.len(), layout.heads * head_bytes, "the cache has the wrong length");
    let store_head = |head: usize, pages: &mut [u8]| {
        scratch::with([slot_len(width); 2], |[slot, halves]| {
            let halves = &mut bytemuck::cast_slice_mut::<_, f16>(halves)[..slot.len()];
            for (token, &at) in slots.iter().enumerate() {
                let (key, value) = slot.split_at_mut(width);
                new[0].matrix(0, head, layout.heads).copy_row(token, key);
                new[1].matrix(0, head, layout.heads).copy_row(token, value);
                let page = &mut pages[at / PAGE * layout.page_bytes()..][..layout.page_bytes()];
                if layout.is_half {
                    halves.convert_from_f32_slice(slot);
                    place::<2>(bytemuck::cast_slice(halves), width, at % PAGE, page);
                } else {
                    place::<4>(bytemuck::cast_slice(slot), width, at % PAGE, page);
                }
            }
        });
    };
    if slots.len() >= PARALLEL_TOKENS {
        cpu.pool.for_each_chunk(cache, head_bytes, store_head);
    } else {
        cache.chunks_mut(head_bytes.max(1)).enumerate().for_each(|(head, pages)| store_head(head, pages));
    }
}

fn place<const BYTES: usize>(slot: &[u8], width: usize, within: usize, page: &mut [u8]) {
    let (key, value) = slot.as_chunks::<BYTES>().0.split_at(width);
    let (keys, values) = page.as_chunks_mut::<BYTES>().0.as_chunks_mut::<PAGE>().0.split_at_mut(width);
    keys.iter_mut().zip(key).for_each(|(row, &element)| row[within] = element);
    values.chunks_exact_mut(PAGE).zip(value.as_chunks().0).for_each(|(panel, &row)| panel[within] = row);
}
