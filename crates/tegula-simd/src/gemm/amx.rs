//! The micro-kernel on Intel's AMX, for bytes and for `bf16`, over real or emulated instructions.
//!
//! A panel of words is already what `tdpbusd` and `tdpbf16ps` take. Tiles 0 to 3 hold a square of 32 by 32 sums, tiles 4
//! and 5 its rows, and tiles 6 and 7 its columns.
#![allow(unsafe_code)]

use std::arch::asm;
use std::sync::LazyLock;

use super::micro::{Finish, Rows};
use super::tiles::{MAX_PANEL, Multiply, Operands};
use crate::Isa;
use crate::cache::{LINE, fetch_lines, prefetch_far};
use crate::isa::{Level, Units};
use crate::matrix::{blocks, spans};
use crate::window::Window;

/// The rows of a tile, and the words in each. The depth must be a multiple of it.
pub(crate) const SIDE: usize = 16;

/// The kernel for bytes or for `bf16`, if `isa` has it. It takes only rows that are slices.
pub(crate) fn kernel<const IS_BF16: bool>(isa: Isa) -> Option<Multiply> {
    match (isa.level(), isa.units()) {
        (Level::Avx512, Units::EmulatedAmx) => Some(multiply::<Emulated, IS_BF16>),
        (Level::Avx512, Units::Matrices) if *IS_USABLE => Some(multiply::<Hardware, IS_BF16>),
        _ => None,
    }
}

/// Whether the processor has AMX, and Linux has granted this process its registers.
static IS_USABLE: LazyLock<bool> = LazyLock::new(|| {
    const BF16_TILE_INT8: u32 = 1 << 22 | 1 << 24 | 1 << 25;
    const ARCH_PRCTL: i64 = 158;
    const REQUEST_PERMISSION: u64 = 0x1023;
    const TILE_DATA: u64 = 18;
    if !cfg!(target_os = "linux") || std::arch::x86_64::__cpuid_count(7, 0).edx & BF16_TILE_INT8 != BF16_TILE_INT8 {
        return false;
    }
    let status: i64;
    // SAFETY: this system call takes no pointers, and changes only the registers that are listed.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") ARCH_PRCTL => status, in("rdi") REQUEST_PERMISSION, in("rsi") TILE_DATA,
            lateout("rcx") _, lateout("r11") _, options(nostack),
        );
    }
    status == 0
});

/// What `ldtilecfg` reads.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
struct Config {
    palette: u8,
    reserved: [u8; 15],
    row_bytes: [u16; 16],
    rows: [u8; 16],
}

impl Config {
    /// For a square of up to 32 rows. Its lower tiles are absent if it has no rows for them.
    fn new(rows: usize) -> Config {
        let [upper, lower] = [rows.min(SIDE), rows.saturating_sub(SIDE)];
        let mut config = Config { palette: 1, ..Config::default() };
        for (tile, rows) in [upper, upper, lower, lower, upper, lower, SIDE, SIDE].into_iter().enumerate() {
            (config.rows[tile], config.row_bytes[tile]) = (rows as u8, if rows == 0 { 0 } else { LINE as u16 });
        }
        config
    }
}

/// The instructions. A tile must be configured before any of them names it.
trait Tiles {
    fn configure(config: &Config) -> Self;
    fn zero<const TILE: usize>(&mut self);
    /// # Safety
    /// A line must be readable for each of the tile's rows, `stride` bytes apart.
    unsafe fn load<const TILE: usize>(&mut self, from: *const u8, stride: usize);
    /// # Safety
    /// As for `load`, and they must be writable.
    unsafe fn store<const TILE: usize>(&mut self, to: *mut u8, stride: usize);
    /// Adds the product of two tiles to a third. Bytes are unsigned on the left, and signed on the right.
    fn dot<const IS_BF16: bool, const SUMS: usize, const A: usize, const B: usize>(&mut self);
}

/// Only [`kernel`] names it, once it knows that the instructions can run.
struct Hardware;

impl Tiles for Hardware {
    #[inline(always)]
    fn configure(config: &Config) -> Self {
        // SAFETY: it reads the 64 bytes of a valid configuration.
        unsafe { asm!("ldtilecfg [{}]", in(reg) config, options(nostack, readonly, preserves_flags)) };
        Hardware
    }

    #[inline(always)]
    fn zero<const TILE: usize>(&mut self) {
        // SAFETY: it touches only a tile, which the compiler never uses.
        unsafe { asm!("tilezero tmm{}", const TILE, options(nostack, nomem, preserves_flags)) };
    }

    #[inline(always)]
    unsafe fn load<const TILE: usize>(&mut self, from: *const u8, stride: usize) {
        // SAFETY: by the caller's promise.
        unsafe {
            asm!("tileloadd tmm{}, [{} + {}]", const TILE, in(reg) from, in(reg) stride, options(nostack, readonly, preserves_flags))
        };
    }

    #[inline(always)]
    unsafe fn store<const TILE: usize>(&mut self, to: *mut u8, stride: usize) {
        // SAFETY: by the caller's promise.
        unsafe {
            asm!("tilestored [{} + {}], tmm{}", in(reg) to, in(reg) stride, const TILE, options(nostack, preserves_flags))
        };
    }

    #[inline(always)]
    fn dot<const IS_BF16: bool, const SUMS: usize, const A: usize, const B: usize>(&mut self) {
        // SAFETY: as in `zero`.
        unsafe {
            if IS_BF16 {
                asm!("tdpbf16ps tmm{}, tmm{}, tmm{}", const SUMS, const A, const B, options(nostack, nomem, preserves_flags));
            } else {
                asm!("tdpbusd tmm{}, tmm{}, tmm{}", const SUMS, const A, const B, options(nostack, nomem, preserves_flags));
            }
        }
    }
}

impl Drop for Hardware {
    /// The system then has no tiles to save when it switches threads.
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: as in `zero`.
        unsafe { asm!("tilerelease", options(nostack, nomem, preserves_flags)) };
    }
}

/// It panics where the processor would fault.
struct Emulated {
    config: Config,
    tiles: [[[[u8; 4]; SIDE]; SIDE]; 8],
}

impl Emulated {
    fn rows(&self, tile: usize) -> usize {
        assert!(self.config.rows[tile] > 0 && usize::from(self.config.row_bytes[tile]) == LINE);
        self.config.rows[tile].into()
    }

    #[inline(never)]
    fn add_product(&mut self, is_bf16: bool, [sums, a, b]: [usize; 3]) {
        assert!(self.rows(sums) == self.rows(a) && self.rows(b) == SIDE);
        let flush = |x: f32| if x.is_subnormal() { 0f32.copysign(x) } else { x };
        let halves = |word: [u8; 4]| bytemuck::cast::<_, [half::bf16; 2]>(word).map(|half| flush(half.into()));
        for (row, col) in (0..self.rows(sums) * SIDE).map(|index| (index / SIDE, index % SIDE)) {
            let words = (0..SIDE).map(|k| (self.tiles[a][row][k], self.tiles[b][k][col]));
            let sum = self.tiles[sums][row][col];
            self.tiles[sums][row][col] = if is_bf16 {
                let add = |sums: [f32; 2], (a, b)| [0, 1].map(|i| flush(halves(a)[i].mul_add(halves(b)[i], sums[i])));
                let [even, odd] = words.fold([0.0; 2], add);
                flush(flush(f32::from_ne_bytes(sum)) + flush(even + odd)).to_ne_bytes()
            } else {
                let products = words.flat_map(|(a, b)| (0..4).map(move |i| i32::from(a[i]) * i32::from(b[i] as i8)));
                products.fold(i32::from_ne_bytes(sum), i32::wrapping_add).to_ne_bytes()
            };
        }
    }
}

impl Tiles for Emulated {
    fn configure(config: &Config) -> Self {
        assert!(
            config.palette == 1
                && config.reserved == [0; 15]
                && config.rows.iter().all(|&rows| usize::from(rows) <= SIDE)
        );
        assert!(config.rows.iter().zip(config.row_bytes).all(|(&rows, bytes)| (rows == 0) == (bytes == 0)));
        Emulated { config: *config, tiles: [[[[0; 4]; SIDE]; SIDE]; 8] }
    }

    fn zero<const TILE: usize>(&mut self) {
        let rows = self.rows(TILE);
        self.tiles[TILE][..rows].fill([[0; 4]; SIDE]);
    }

    unsafe fn load<const TILE: usize>(&mut self, from: *const u8, stride: usize) {
        for row in 0..self.rows(TILE) {
            // SAFETY: by the caller's promise.
            self.tiles[TILE][row] = unsafe { from.add(row * stride).cast::<[[u8; 4]; SIDE]>().read() };
        }
    }

    unsafe fn store<const TILE: usize>(&mut self, to: *mut u8, stride: usize) {
        for row in 0..self.rows(TILE) {
            // SAFETY: by the caller's promise.
            unsafe { to.add(row * stride).cast::<[[u8; 4]; SIDE]>().write(self.tiles[TILE][row]) };
        }
    }

    fn dot<const IS_BF16: bool, const SUMS: usize, const A: usize, const B: usize>(&mut self) {
        self.add_product(IS_BF16, [SUMS, A, B]);
    }
}

#[repr(align(64))]
struct Sums([[f32; MAX_PANEL]; 2 * SIDE]);

fn multiply<T: Tiles, const IS_BF16: bool>(isa: Isa, operands: Operands, mut out: Window) {
    let Operands { a: Rows::Strided(a), b, b_stride, correction, finish, upcoming, .. } = operands else {
        panic!("tiles load only evenly spaced rows")
    };
    let (rows, cols, mut sums) = (out.rows(), out.cols(), Sums([[0.0; MAX_PANEL]; 2 * SIDE]));
    a.check();
    assert!(a.col_stride == 1 && a.cols.is_multiple_of(SIDE) && rows <= a.rows && cols <= MAX_PANEL);
    assert!(spans(a.cols, cols.next_multiple_of(SIDE) * size_of::<f32>(), b_stride, 1, b.len()));
    let squares = rows.div_ceil(2 * SIDE) * cols.div_ceil(2 * SIDE);
    let (share, mut upcoming) = (upcoming.len().div_ceil((squares * a.cols / SIDE).max(1)), upcoming.cast::<u8>());
    // All blocks of rows but the last have one configuration.
    let whole = rows - rows % (2 * SIDE);
    for alike in [0..whole, whole..rows].into_iter().filter(|rows| !rows.is_empty()) {
        let mut tiles = T::configure(&Config::new(alike.len().min(2 * SIDE)));
        for rows in blocks(alike, 2 * SIDE) {
            for cols in blocks(0..cols, 2 * SIDE) {
                let (has_lower, has_right) = (rows.len() > SIDE, cols.len() > SIDE);
                let (a_stride, sums_stride) = (a.row_stride * size_of::<f32>(), size_of::<[f32; MAX_PANEL]>());
                macro_rules! each_quarter {
                    ($TILE:ident => $body:expr) => {
                        each_quarter!($TILE => $body; 0 true, 1 has_right, 2 has_lower, 3 has_lower && has_right)
                    };
                    ($TILE:ident => $body:expr; $($tile:literal $is_there:expr),*) => {{$(
                        if $is_there {
                            const $TILE: usize = $tile;
                            $body
                        }
                    )*}};
                }
                each_quarter!(TILE => tiles.zero::<TILE>());
                for step in (0..a.cols).step_by(SIDE) {
                    fetch_lines(upcoming, share, prefetch_far);
                    upcoming = upcoming.wrapping_add(share);
                    let a = a.data.as_ptr().wrapping_add(rows.start * a.row_stride + step).cast::<u8>();
                    let b = b.as_ptr().wrapping_add(step * b_stride + cols.start * size_of::<f32>());
                    // SAFETY: the tiles have as many rows as `rows`, and both operands were checked above.
                    each_quarter!(TILE => unsafe {
                        match TILE {
                            0 => (tiles.load::<4>(a, a_stride), tiles.load::<6>(b, b_stride)).0,
                            1 => tiles.load::<7>(b.add(LINE), b_stride),
                            2 => tiles.load::<5>(a.add(SIDE * a_stride), a_stride),
                            _ => {}
                        }
                        tiles.dot::<IS_BF16, TILE, { 4 + TILE / 2 }, { 6 + TILE % 2 }>()
                    });
                }
                let corner = sums.0.as_flattened_mut()[cols.start..].as_mut_ptr().cast::<u8>();
                // SAFETY: `sums` has room for 32 rows of a whole panel.
                each_quarter!(TILE => unsafe {
                    tiles.store::<TILE>(corner.add(TILE / 2 * SIDE * sums_stride + TILE % 2 * LINE), sums_stride)
                });
            }
            let correction = correction.map(|all| all.skip(rows.start));
            let finish = Finish { epilogue: finish.epilogue.at(rows.start * out.stride(), 0), ..finish };
            finish.store(isa, &sums.0, correction, out.part(rows, 0..cols));
        }
    }
}
