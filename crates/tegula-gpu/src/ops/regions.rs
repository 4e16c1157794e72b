//! Pooling over regions of interest. One thread takes each element of the result.

use tegula_core::{DType, Result};
use tegula_device::Array;
use tegula_graph::op::{RoiPooling, RoiSampling};
use tegula_tile::ir::Unary;

use super::call::{Call, Given, Memory};
use super::{Queue, movement};
use tegula_tile::builder::{Value, Variable, constant, for_range, when};

#[derive(Hash)]
struct Pooling {
    sampling: Option<RoiSampling>,
    scale: Given,
    images: Memory,
    regions: Memory,
    /// The batch, the channels, the height and the width.
    sizes: [Given; 4],
    bins: [Given; 2],
    /// Where to leave the number of an image that is not there, and the extent of a region that is too large.
    culprits: [Memory; 2],
    out: Memory,
}

/// One bin of a region, along one axis. All but `extent` are floats.
#[derive(Clone, Copy)]
struct Side {
    /// The region's size, in pixels.
    ends: [Value; 2],
    bin: Value,
    bins: Value,
    /// The image's extent.
    extent: Value,
}

pub fn pool(queue: &Queue, op: &RoiPooling, x: &Array, regions: &Array, out: &Array) -> Result<()> {
    let (mut call, sizes) = (Call::new(queue), x.sizes());
    let no_image = queue.open_check(out, "the image of a region", sizes[0])?;
    let too_large = queue.open_check(out, "a region is too large", RoiSampling::MAX_ADAPTIVE_EXTENT)?;
    let kernel = Pooling {
        sampling: op.sampling,
        scale: call.scalar(op.scale.0, DType::F32),
        images: call.read(&movement::contiguous(queue, x)?)?,
        regions: call.read(&movement::contiguous(queue, regions)?)?,
        sizes: [call.int(sizes[0])?, call.int(sizes[1])?, call.int(sizes[2])?, call.int(sizes[3])?],
        bins: [call.int(op.bins[0])?, call.int(op.bins[1])?],
        culprits: [call.write(&no_image)?, call.write(&too_large)?],
        out: call.write(out)?,
    };
    call.each("roi_pool", out.numel(), kernel, Pooling::run)
}

impl Pooling {
    fn run(&self, number: Value) {
        let ([batch, channels, height, width], [down, across]) =
            (self.sizes.map(Given::get), self.bins.map(Given::get));
        let (line, column) = number.div_rem(across);
        let (plane, row) = line.div_rem(down);
        let (region, channel) = plane.div_rem(channels);
        let given = |part: i32| self.regions.get(region * 5 + part);
        let image = given(0).cast(DType::I32);
        let exists = image.ge(0) & image.lt(batch);
        when(!exists, || self.culprits[0].set(number.like(0), given(0)));

        let side = |part: i32, bin: Value, bins: Value, extent: Value| Side {
            ends: [given(part), given(part + 2)].map(|end| end * self.scale.get()),
            bin: bin.cast(DType::F32),
            bins: bins.cast(DType::F32),
            extent,
        };
        let sides = [side(2, row, down, height), side(1, column, across, width)];
        let start = (exists.choose(image, 0) * channels + channel) * height;
        let pixel = |y: Value, x: Value| self.images.get((start + y) * width + x);
        let Some(sampling) = self.sampling else { return self.out.set(number, greatest_pixel(sides, pixel)) };
        for Side { ends: [low, high], .. } in sides.into_iter().filter(|_| sampling.ratio == 0) {
            let is_too_large = (high - low).gt(RoiSampling::MAX_ADAPTIVE_EXTENT as f64);
            when(is_too_large, || self.culprits[1].set(number.like(0), high - low));
        }
        self.out.set(number, align(sampling, sides, pixel));
    }
}

fn greater(best: Value, value: Value) -> Value {
    value.gt(best).choose(value, best)
}

fn greatest_pixel(sides: [Side; 2], pixel: impl Fn(Value, Value) -> Value) -> Value {
    let [rows, columns] = sides.map(|Side { ends, bin, bins, extent }| {
        let [first, last] = ends.map(|end| end.unary(Unary::Round));
        let size = (last - first + 1).max(1) / bins;
        let offsets = [(bin * size).unary(Unary::Floor), ((bin + 1) * size).unary(Unary::Ceil)];
        offsets.map(|offset| (first + offset).cast(DType::I32).max(0).min(extent))
    });
    let is_filled = rows[0].lt(rows[1]) & columns[0].lt(columns[1]);
    let best = Variable::new(is_filled.choose(constant(f32::MIN, DType::F32), 0));
    for_range(rows[0], rows[1], 1, |y| {
        for_range(columns[0], columns[1], 1, |x| best.set(greater(best.get(), pixel(y, x))));
    });
    best.get()
}

/// The samples of one bin along one axis.
struct Samples {
    start: Value,
    size: Value,
    count: Value,
    extent: Value,
    /// Those outside this range miss the image. It keeps the work within the image's size, however large the region.
    near: [Value; 2],
}

impl Samples {
    fn new(sampling: RoiSampling, Side { ends, bin, bins, extent }: Side) -> Samples {
        let [low, high] = ends.map(|end| if sampling.aligned { end - 0.5 } else { end });
        let size = if sampling.aligned { high - low } else { (high - low).max(1) } / bins;
        let start = low + bin * size;
        if sampling.ratio > 0 {
            let near = [extent.like(0), extent.like(sampling.ratio as i32)];
            return Samples { start, size, count: near[1].cast(DType::F32), extent, near };
        }
        let count = size.unary(Unary::Ceil).min(RoiSampling::MAX_ADAPTIVE_EXTENT as f64).cast(DType::I32).max(0);
        let number_at = |position: Value| (position - start) / size * count.cast(DType::F32);
        let near = [number_at(size.like(-1)) - 2, number_at(extent.cast(DType::F32)) + 2];
        let near = near.map(|number| number.cast(DType::I32).max(0).min(count));
        Samples { start, size, count: count.cast(DType::F32), extent, near }
    }

    /// Visits each sample that falls on the image, as the two pixels that it lies between and their weights.
    fn for_each(&self, visit: impl FnOnce([(Value, Value); 2])) {
        for_range(self.near[0], self.near[1], 1, |number| {
            let position = self.start + (number.cast(DType::F32) + 0.5) * self.size / self.count;
            when(position.ge(-1) & position.le(self.extent.cast(DType::F32)), || {
                let position = position.max(0).min((self.extent - 1).cast(DType::F32));
                let (below, share) = (position.cast(DType::I32), position - position.unary(Unary::Floor));
                visit([(below.min(self.extent - 1), -share + 1), ((below + 1).min(self.extent - 1), share)]);
            });
        });
    }
}

fn align(sampling: RoiSampling, sides: [Side; 2], pixel: impl Fn(Value, Value) -> Value) -> Value {
    let [rows, columns] = sides.map(|side| Samples::new(sampling, side));
    let count = (rows.count * columns.count).max(1);
    let total = Variable::new(count.like(if sampling.max { f64::NEG_INFINITY } else { 0.0 }));
    let taken = Variable::new(rows.extent.like(0));
    rows.for_each(|vertical| {
        columns.for_each(|horizontal| {
            for ((y, of_row), (x, of_column)) in vertical.into_iter().flat_map(|row| horizontal.map(|at| (row, at))) {
                let term = of_row * of_column * pixel(y, x);
                total.set(if sampling.max { greater(total.get(), term) } else { total.get() + term });
            }
            taken.set(taken.get() + 1);
        });
    });
    if !sampling.max {
        return total.get() / count;
    }
    // A sample that misses the image counts as 0.
    taken.get().cast(DType::F32).lt(count).choose(total.get().max(0), total.get())
}
