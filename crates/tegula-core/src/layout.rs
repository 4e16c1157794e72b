//! Strided layouts, and the views that only change a layout.

use smallvec::SmallVec;

/// One integer per axis, inline for the usual ranks.
pub type Sizes = SmallVec<[usize; 4]>;

/// Builds one value per axis. This is several times faster than `collect`, which matters for ops on tiny tensors.
#[inline(always)]
pub(crate) fn per_axis<T: Default>(rank: usize, mut value: impl FnMut(usize) -> T) -> SmallVec<[T; 4]> {
    if rank > 4 {
        return (0..rank).map(value).collect();
    }
    let mut at = |axis| if axis < rank { value(axis) } else { T::default() };
    SmallVec::from_buf_and_len([at(0), at(1), at(2), at(3)], rank)
}

/// Where a tensor's elements lie in its storage. Strides and the offset count elements. A stride of 0 broadcasts.
///
/// Views are changes of layout alone. Their arguments are checked by the ops' shape rules, not here.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    pub sizes: Sizes,
    pub strides: Sizes,
    pub offset: usize,
}

impl Clone for Layout {
    #[inline]
    fn clone(&self) -> Self {
        self.rearranged(self.rank(), |axis| axis)
    }
}

impl Layout {
    #[inline(always)]
    fn rearranged(&self, rank: usize, source: impl Fn(usize) -> usize) -> Layout {
        let pick = |values: &[usize]| per_axis(rank, |axis| values[source(axis)]);
        Layout { sizes: pick(&self.sizes), strides: pick(&self.strides), offset: self.offset }
    }

    /// Row-major order with no gaps.
    #[inline]
    pub fn contiguous(sizes: &[usize]) -> Self {
        // The product can wrap only for an empty tensor, whose strides are never used.
        let stride = |axis: usize| sizes[axis + 1..].iter().fold(1_usize, |step, &size| step.wrapping_mul(size));
        Self { sizes: per_axis(sizes.len(), |axis| sizes[axis]), strides: per_axis(sizes.len(), stride), offset: 0 }
    }

    #[inline]
    pub fn rank(&self) -> usize {
        self.sizes.len()
    }

    #[inline]
    pub fn numel(&self) -> usize {
        self.sizes.iter().fold(1, |count, &size| count.wrapping_mul(size))
    }

    /// Each axis's size and stride.
    #[inline]
    pub fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> + ExactSizeIterator {
        self.sizes.iter().copied().zip(self.strides.iter().copied())
    }

    #[inline]
    pub fn is_contiguous(&self) -> bool {
        let mut step = 1_usize;
        let mut in_order = true;
        for (size, stride) in self.axes().rev() {
            in_order &= size == 1 || stride == step;
            step = step.wrapping_mul(size);
        }
        in_order || step == 0
    }

    /// Whether some axis is broadcast, so that several indices share one element and writing is not allowed.
    pub fn repeats(&self) -> bool {
        self.axes().any(|(size, stride)| size > 1 && stride == 0)
    }

    /// The layout with each broadcast axis shrunk to size 1. Broadcasting it gives `self` back.
    #[must_use]
    pub fn without_repeats(&self) -> Layout {
        let sizes = self.axes().map(|(size, stride)| if stride == 0 { size.min(1) } else { size }).collect();
        Layout { sizes, ..self.clone() }
    }

    /// The axes from the largest stride to the smallest. Those that are broadcast or have size 1 keep their place.
    pub fn memory_order(&self) -> Sizes {
        let mut order = per_axis(self.rank(), |axis| axis);
        if self.strides.is_sorted_by(|outer, inner| outer >= inner) {
            return order;
        }
        let places: Sizes = (0..self.rank()).filter(|&axis| self.sizes[axis] > 1 && self.strides[axis] > 0).collect();
        let mut sorted = places.clone();
        sorted.sort_by_key(|&axis| std::cmp::Reverse(self.strides[axis]));
        for (place, axis) in places.into_iter().zip(sorted) {
            order[place] = axis;
        }
        order
    }

    /// No gaps, with the axes lying in memory in the given order, slowest first.
    pub fn dense(sizes: &[usize], order: &[usize]) -> Layout {
        let mut layout = Layout::contiguous(sizes);
        let mut step = 1_usize;
        for &axis in order.iter().rev() {
            (layout.strides[axis], step) = (step, step.wrapping_mul(sizes[axis]));
        }
        layout
    }

    /// Merges axes that are contiguous with each other. The result has at least one axis.
    #[must_use]
    pub fn coalesce(&self) -> Layout {
        let mut merged = Layout { sizes: Sizes::new(), strides: Sizes::new(), offset: self.offset };
        for (size, stride) in self.axes().filter(|&(size, _)| size != 1) {
            match merged.sizes.last_mut().zip(merged.strides.last_mut()) {
                Some((outer_size, outer_stride)) if *outer_stride == size.wrapping_mul(stride) => {
                    (*outer_size, *outer_stride) = (outer_size.wrapping_mul(size), stride);
                }
                _ => {
                    merged.sizes.push(size);
                    merged.strides.push(stride);
                }
            }
        }
        if merged.rank() == 0 { Layout { offset: self.offset, ..Layout::contiguous(&[1]) } } else { merged }
    }

    /// Axis `i` of the result is axis `order[i]` of `self`.
    #[must_use]
    pub fn permute(&self, order: &[usize]) -> Layout {
        self.rearranged(order.len(), |axis| order[axis])
    }

    /// Drops axes of size 1.
    #[inline]
    #[must_use]
    pub fn squeeze(&self, axes: &[usize]) -> Layout {
        let kept = |nth: usize| (0..self.rank()).filter(|axis| !axes.contains(axis)).nth(nth).unwrap_or(0);
        self.rearranged(self.rank() - axes.len(), kept)
    }

    /// Repeats axes of size 1, and adds leading axes, to reach `sizes`.
    #[inline]
    #[must_use]
    pub fn broadcast(&self, sizes: &[usize]) -> Layout {
        let own =
            |axis: usize| (axis + self.rank()).checked_sub(sizes.len()).filter(|&own| self.sizes[own] == sizes[axis]);
        let strides = per_axis(sizes.len(), |axis| own(axis).map_or(0, |own| self.strides[own]));
        Layout { sizes: per_axis(sizes.len(), |axis| sizes[axis]), strides, offset: self.offset }
    }

    /// Keeps `len` positions of `axis`, `step` apart, from `start` on.
    #[must_use]
    pub fn slice(&self, axis: usize, start: usize, len: usize, step: usize) -> Layout {
        let mut view = self.clone();
        view.sizes[axis] = len;
        if view.numel() > 0 {
            view.offset += start * self.strides[axis];
            view.strides[axis] *= if len > 1 { step } else { 1 };
        }
        view
    }

    /// The same elements in the same row-major order under new sizes, if strides can express that.
    pub fn reshape(&self, sizes: &[usize]) -> Option<Layout> {
        let mut view = Layout { offset: self.offset, ..Layout::contiguous(sizes) };
        if self.is_contiguous() {
            return Some(view);
        }
        // Each new axis takes a factor from a run of old axes that are evenly spaced in memory.
        let mut old = self.axes().rev().filter(|&(size, _)| size != 1);
        let (mut left, mut step) = (1, 1);
        for (&size, stride) in sizes.iter().zip(&mut view.strides).rev() {
            while left % size != 0 {
                let (old_size, old_stride) = old.next()?;
                if left == 1 {
                    step = old_stride;
                } else if old_stride != step * left {
                    return None;
                }
                left *= old_size;
            }
            *stride = step;
            (left, step) = (left / size, step * size);
        }
        Some(view)
    }

    /// The offset of the element that comes `index`-th in row-major order.
    #[inline]
    pub fn offset_of(&self, mut index: usize) -> usize {
        let mut offset = self.offset;
        for (size, stride) in self.axes().rev() {
            offset += index % size * stride;
            index /= size;
        }
        offset
    }

    /// The offset of each element in row-major order: plain and slow, for small tensors and reference code.
    pub fn offsets(&self) -> impl ExactSizeIterator<Item = usize> {
        (0..self.numel()).map(|index| self.offset_of(index))
    }

    /// The layout of the axes in `range` alone, the others held at position 0.
    #[must_use]
    pub fn sub_axes(&self, range: std::ops::Range<usize>) -> Layout {
        self.rearranged(range.len(), |axis| range.start + axis)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reshaped_view_keeps_the_order_of_elements() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut strided_views = 0;
        for _ in 0..2000 {
            let sizes: Vec<usize> = (0..rng.usize(1..5)).map(|_| rng.usize(1..5)).collect();
            let mut order: Vec<usize> = (0..sizes.len()).collect();
            rng.shuffle(&mut order);
            let mut layout = Layout::contiguous(&sizes).permute(&order);
            layout = layout.slice(0, 0, layout.sizes[0].div_ceil(2), rng.usize(1..3));

            let (mut left, mut wanted) = (layout.numel(), vec![]);
            while left > 1 {
                let factor = (rng.usize(1..=left)..=left).find(|factor| left % factor == 0).unwrap();
                wanted.push(factor);
                left /= factor;
            }
            if let Some(view) = layout.reshape(&wanted) {
                assert!(view.offsets().eq(layout.offsets()), "{layout:?} as {view:?}");
                strided_views += usize::from(!layout.is_contiguous());
            }
        }
        assert!(strided_views > 100);
    }
}
