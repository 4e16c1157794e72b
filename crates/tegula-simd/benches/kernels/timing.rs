//! Timing a kernel against what the processor can do at the same moment.

use std::hint::black_box;
use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};

use bytemuck::Pod;
use memmap2::MmapMut;
use tegula_simd::Cpu;

/// More than a last-level cache holds: weights are taken in turn from copies that add up to this.
const COLD_BYTES: usize = 192 << 20;
const CASE_TIME: Duration = Duration::from_millis(150);
/// Short calls are timed in batches of about this long.
const SAMPLE_TIME: Duration = Duration::from_micros(500);

/// Memory as a model has it: aligned, and in huge pages where the system offers them.
pub struct Buffer<T> {
    map: MmapMut,
    len: usize,
    element: std::marker::PhantomData<T>,
}

impl<T: Pod> Buffer<T> {
    pub fn new(len: usize) -> Self {
        let map = MmapMut::map_anon((len * size_of::<T>()).next_multiple_of(2 << 20)).expect("out of memory");
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Buffer { map, len, element: std::marker::PhantomData }
    }

    pub fn from_fn(len: usize, mut value: impl FnMut() -> T) -> Self {
        let mut buffer = Buffer::new(len);
        buffer.fill_with(&mut value);
        buffer
    }
}

impl<T: Pod> Deref for Buffer<T> {
    type Target = [T];
    fn deref(&self) -> &[T] {
        &bytemuck::cast_slice(&self.map)[..self.len]
    }
}

impl<T: Pod> DerefMut for Buffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut bytemuck::cast_slice_mut(&mut self.map)[..self.len]
    }
}

pub fn random(len: usize) -> Buffer<f32> {
    let mut rng = fastrand::Rng::with_seed(len as u64);
    Buffer::from_fn(len, || rng.f32() - 0.5)
}

pub fn random_bytes(len: usize) -> Buffer<u8> {
    let mut rng = fastrand::Rng::with_seed(len as u64);
    Buffer::from_fn(len, || rng.u8(..))
}

/// Packed weights that are never in the cache when their turn comes.
pub struct Cold<T> {
    copies: Buffer<T>,
    len: usize,
    next: usize,
}

impl<T: Pod> Cold<T> {
    pub fn new(len: usize, pack: impl FnOnce(&mut [T])) -> Self {
        let mut copies = Buffer::new(len * COLD_BYTES.div_ceil(len * size_of::<T>()));
        let (first, rest) = copies.split_at_mut(len);
        pack(first);
        rest.chunks_mut(len).for_each(|copy| copy.copy_from_slice(first));
        Cold { copies, len, next: 0 }
    }

    pub fn next(&mut self) -> &[T] {
        // Backwards, so that fetching ahead past the end of one copy does not warm the next.
        self.next = self.next.checked_sub(self.len).unwrap_or(self.copies.len() - self.len);
        &self.copies[self.next..][..self.len]
    }
}

/// Prints the least time that `kernel` takes, and its rates of arithmetic and of reading `bytes`.
pub fn report(cpu: Cpu, name: &str, multiplies: usize, bytes: usize, mut kernel: impl FnMut()) {
    kernel();
    let batch = (SAMPLE_TIME.as_secs_f64() / seconds(&mut kernel)).ceil() as usize;
    let (start, mut least, mut peak, mut samples) = (Instant::now(), f64::INFINITY, 0f64, 0);
    while samples < 8 || start.elapsed() < CASE_TIME {
        least = least.min(seconds(|| (0..batch).for_each(|_| kernel())) / batch as f64);
        peak = peak.max(peak_rate(cpu));
        samples += 1;
    }
    let rate = multiplies as f64 / least;
    let (micros, gflops, share, speed) = (least * 1e6, rate * 2e-9, 100.0 * rate / peak, bytes as f64 / least * 1e-9);
    println!(
        "{name:<44} {micros:>10.2} us {gflops:>7.1} GFLOP/s {share:>6.1}% of {:.0} {speed:>7.1} GB/s",
        peak * 2e-9
    );
}

fn seconds(f: impl FnOnce()) -> f64 {
    let start = Instant::now();
    f();
    start.elapsed().as_secs_f64()
}

/// Fused multiplies a second, on all threads, with nothing but registers.
fn peak_rate(cpu: Cpu) -> f64 {
    const STEPS: usize = 40_000;
    /// As many independent chains as fit the registers, and more than hide their latency.
    fn chains<const LEN: usize>(cpu: Cpu) -> f64 {
        let spin = |_| {
            cpu.isa.vectorize(
                #[inline(always)]
                || {
                    let (mut sums, factor) = (black_box([1f32; LEN]), black_box(0.5f32));
                    for _ in 0..STEPS {
                        for sum in &mut sums {
                            *sum = factor.mul_add(factor, *sum);
                        }
                    }
                    black_box(sums);
                },
            );
        };
        (cpu.pool.threads() * STEPS * LEN) as f64 / seconds(|| cpu.pool.run(cpu.pool.threads(), spin))
    }
    match cpu.isa.name() {
        "avx512" => chains::<{ 16 * 12 }>(cpu),
        "avx2" => chains::<{ 8 * 12 }>(cpu),
        _ => chains::<{ 4 * 24 }>(cpu),
    }
}
