//! An allocator over a growing set of memory mappings. Adjacent free ranges merge, so changing sizes waste nothing.

use crate::mapping::{Mapping, PAGE, Span};

/// Large, since address space costs nothing and tensors in one mapping can reuse one another's pages.
const MAPPING_BYTES: usize = 256 << 20;

pub struct Arena {
    mappings: Vec<Mapping>,
}

impl Arena {
    pub const fn new() -> Arena {
        Arena { mappings: Vec::new() }
    }

    pub fn take(&mut self, bytes: usize) -> Option<Span> {
        self.mappings.iter_mut().find_map(|mapping| mapping.take(bytes)).or_else(|| {
            // No free range was large enough, so release idle pages first, or they would add to the peak memory.
            self.release(bytes, false);
            let mut mapping = Mapping::new(bytes.max(MAPPING_BYTES)).ok()?;
            let span = mapping.take(bytes);
            self.mappings.push(mapping);
            span
        })
    }

    pub fn give_back(&mut self, span: Span) {
        if let Some(mapping) = self.mappings.iter_mut().find(|mapping| mapping.owns(&span)) {
            mapping.give_back(span);
        }
    }

    pub fn idle_bytes(&self) -> usize {
        self.mappings.iter().map(Mapping::idle_pages).sum::<usize>() * PAGE
    }

    /// Returns idle memory to the system, up to `bytes` rounded up to pages. See [`Mapping::release`].
    pub fn release(&mut self, bytes: usize, spare_recent: bool) {
        let mut wanted = bytes.div_ceil(PAGE);
        for mapping in self.mappings.iter_mut().rev() {
            wanted -= mapping.release(wanted, spare_recent);
        }
        self.mappings.retain(Mapping::is_resident);
    }
}
