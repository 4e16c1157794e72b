//! Pixels as their decoder wrote them, seen as RGB and any way up. So a picture is in memory only once.

use std::ops::Range;

use tegula_core::{Result, error};

pub struct Picture {
    bytes: Vec<u8>,
    /// Grey or RGB, and then perhaps alpha.
    channels: usize,
    size: [usize; 2],
    /// Where the top left pixel is in `bytes`, and how far on the next row and the next column are.
    corner: isize,
    strides: [isize; 2],
}

impl Picture {
    pub fn black([height, width]: [usize; 2], channels: usize) -> Result<Picture> {
        let (mut bytes, len) = (vec![], height * width * channels);
        bytes.try_reserve_exact(len).map_err(|_| error!(OutOfMemory, "the system refused {len} bytes of memory"))?;
        bytes.resize(len, 0);
        let strides = [width * channels, channels].map(|stride| stride as isize);
        Ok(Picture { bytes, channels, size: [height, width], corner: 0, strides })
    }

    /// The height and the width.
    pub fn size(&self) -> [usize; 2] {
        self.size
    }

    pub fn memory(&self) -> usize {
        self.bytes.len()
    }

    /// Row after row, as the picture was first made.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }

    /// With its rows (axis 0) or its columns (axis 1) in the opposite order.
    pub fn reversed(mut self, axis: usize) -> Picture {
        self.corner += (self.size[axis] as isize - 1) * self.strides[axis];
        self.strides[axis] = -self.strides[axis];
        self
    }

    pub fn transposed(mut self) -> Picture {
        self.size.reverse();
        self.strides.reverse();
        self
    }

    pub fn row(&self, row: usize, columns: Range<usize>) -> impl Iterator<Item = [u8; 3]> {
        let (start, step) = (self.corner + row as isize * self.strides[0], usize::from(self.channels >= 3));
        columns.map(move |column| {
            let red = (start + column as isize * self.strides[1]) as usize;
            [self.bytes[red], self.bytes[red + step], self.bytes[red + 2 * step]]
        })
    }
}
