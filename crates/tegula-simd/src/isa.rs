//! Choosing an instruction set at run time.
#![allow(unsafe_code)]

use std::sync::OnceLock;

use crate::vector::{Vector, dispatch};

/// An instruction set that this processor has: no other can be constructed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Isa {
    level: Level,
    units: Units,
}

/// The most that products of bytes and of `bf16` may use. They use less if the processor lacks it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Units {
    Base,
    /// VNNI and AVX512-BF16, or Arm's dot products.
    Dots,
    /// AMX, or Arm's `i8mm`.
    Matrices,
    /// AMX's instructions as plain loops, to test its kernels on a processor without it.
    EmulatedAmx,
}

/// What follows the name of a level in `TEGULA_ISA`.
const SUFFIXES: [(&str, Units); 4] =
    [("", Units::Matrices), ("-dots", Units::Dots), ("-base", Units::Base), ("-emulated-amx", Units::EmulatedAmx)];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Level {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "aarch64")]
    Neon,
    Portable,
}

// A function that only x86-64 has, compiled with the features that `Isa::available` detects for a level.
macro_rules! for_avx512 {
    ($function:item) => {
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")]
        $function
    };
}

macro_rules! for_avx2 {
    ($function:item) => {
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx2,fma,f16c")]
        $function
    };
}

/// A loop that fills a slice from up to three others and two numbers.
pub trait SliceLoop {
    /// Mark it `#[inline(always)]`.
    fn run(out: &mut [u8], a: &[u8], b: &[u8], c: &[u8], numbers: &[f32; 2]);
}

/// [`SliceLoop::run`], for one instruction set.
pub type Compiled = fn(&mut [u8], &[u8], &[u8], &[u8], &[f32; 2]);

impl Isa {
    /// The instruction set named by `TEGULA_ISA` if that is available, or else the widest. Decided once.
    pub fn best() -> Isa {
        static BEST: OnceLock<Isa> = OnceLock::new();
        *BEST.get_or_init(|| Isa::from_env().unwrap_or_else(|_| Isa::available()[0]))
    }

    /// As [`Isa::best`], but says so when `TEGULA_ISA` names nothing that this processor has.
    pub fn from_env() -> Result<Isa, String> {
        match std::env::var_os("TEGULA_ISA").filter(|name| !name.is_empty()) {
            Some(name) => Isa::named(&name.to_string_lossy()),
            None => Ok(Isa::available()[0]),
        }
    }

    fn named(name: &str) -> Result<Isa, String> {
        let available = Isa::available();
        let variants = available.iter().flat_map(|&isa| SUFFIXES.map(|(suffix, units)| (suffix, Isa { units, ..isa })));
        let is_named = |(suffix, isa): &(&str, Isa)| [isa.name(), suffix].concat().eq_ignore_ascii_case(name);
        variants.into_iter().find(is_named).map(|(_, isa)| isa).ok_or_else(|| {
            let names: Vec<_> = available.iter().map(|isa| isa.name()).collect();
            format!("TEGULA_ISA is {name:?}, but this processor offers only {}", names.join(", "))
        })
    }

    /// Every instruction set that this processor has, widest first. The last is `portable`.
    pub fn available() -> Vec<Isa> {
        let mut levels = Vec::new();
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::is_x86_feature_detected as has;
            if has!("avx2") && has!("fma") && has!("f16c") {
                if has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl") {
                    levels.push(Level::Avx512);
                }
                levels.push(Level::Avx2);
            }
        }
        #[cfg(target_arch = "aarch64")]
        levels.push(Level::Neon);
        levels.push(Level::Portable);
        levels.into_iter().map(|level| Isa { level, units: Units::Matrices }).collect()
    }

    /// Itself with each limit on the instructions for 8-bit and `bf16` products, so that tests reach every kernel.
    pub fn variants(self) -> impl Iterator<Item = Isa> {
        let count = match self.name() {
            "avx512" => 4,
            "portable" => 1,
            _ => 3,
        };
        SUFFIXES.into_iter().take(count).map(move |(_, units)| Isa { units, ..self })
    }

    #[inline(always)]
    pub(crate) fn units(self) -> Units {
        self.units
    }

    #[inline(always)]
    pub(crate) fn level(self) -> Level {
        self.level
    }

    /// How many `f32`s a vector holds.
    pub fn lanes(self) -> usize {
        dispatch!(self, V => V::LANES)
    }

    /// `avx512`, `avx2`, `neon` or `portable`.
    pub fn name(self) -> &'static str {
        match self.level {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => "avx512",
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => "avx2",
            #[cfg(target_arch = "aarch64")]
            Level::Neon => "neon",
            Level::Portable => "portable",
        }
    }

    /// Runs `f` compiled for this instruction set, so that its plain loops become vector code.
    ///
    /// Only what is inlined gains: mark the closure, and whatever it calls, `#[inline(always)]`.
    ///
    /// ```
    /// use tegula_simd::{Isa, math};
    ///
    /// let mut values = [0.0; 100];
    /// Isa::best().vectorize(
    ///     #[inline(always)]
    ///     || {
    ///         for value in &mut values {
    ///             *value = math::exp(*value);
    ///         }
    ///     },
    /// );
    /// assert_eq!(values, [1.0; 100]);
    /// ```
    #[inline(always)]
    pub fn vectorize<R>(self, f: impl FnOnce() -> R) -> R {
        match self.level {
            // SAFETY: `available` detected these features before it made this level.
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => unsafe { with_avx512(f) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => unsafe { with_avx2(f) },
            _ => with_baseline(f),
        }
    }

    /// A loop as a function that is compiled for this instruction set, for callers that run it many times.
    pub fn compile<L: SliceLoop>(self) -> Compiled {
        #[cfg(target_arch = "x86_64")]
        {
            type Unproven = unsafe fn(&mut [u8], &[u8], &[u8], &[u8], &[f32; 2]);
            for_avx512! {
                fn avx512<L: SliceLoop>(out: &mut [u8], a: &[u8], b: &[u8], c: &[u8], numbers: &[f32; 2]) {
                    L::run(out, a, b, c, numbers)
                }
            }
            for_avx2! {
                fn avx2<L: SliceLoop>(out: &mut [u8], a: &[u8], b: &[u8], c: &[u8], numbers: &[f32; 2]) {
                    L::run(out, a, b, c, numbers)
                }
            }
            let compiled: Unproven = match self.level {
                Level::Avx512 => avx512::<L>,
                Level::Avx2 => avx2::<L>,
                Level::Portable => L::run,
            };
            // SAFETY: all that it asks of its caller is the features, which `available` detected.
            unsafe { std::mem::transmute::<Unproven, Compiled>(compiled) }
        }
        #[cfg(not(target_arch = "x86_64"))]
        L::run
    }

    /// As [`vectorize`](Self::vectorize), for a loop that fills `out`. As an argument, `out` is known to overlap
    /// nothing else, so the loop needs no checks for that.
    #[inline(always)]
    pub fn vectorize_into<T>(self, out: &mut [T], f: impl FnOnce(&mut [T])) {
        for_avx512! {
            fn avx512<T>(out: &mut [T], f: impl FnOnce(&mut [T])) {
                f(out)
            }
        }
        for_avx2! {
            fn avx2<T>(out: &mut [T], f: impl FnOnce(&mut [T])) {
                f(out)
            }
        }
        #[inline(never)]
        fn baseline<T>(out: &mut [T], f: impl FnOnce(&mut [T])) {
            f(out)
        }
        match self.level {
            // SAFETY: as in `vectorize`.
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => unsafe { avx512(out, f) },
            // SAFETY: as in `vectorize`.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => unsafe { avx2(out, f) },
            _ => baseline(out, f),
        }
    }
}

for_avx512! {
    pub(crate) fn with_avx512<R>(f: impl FnOnce() -> R) -> R {
        f()
    }
}

for_avx2! {
    pub(crate) fn with_avx2<R>(f: impl FnOnce() -> R) -> R {
        f()
    }
}

/// Out of line like the others, so that callers stay small.
#[inline(never)]
pub(crate) fn with_baseline<R>(f: impl FnOnce() -> R) -> R {
    f()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_round_trip_and_a_wrong_one_lists_the_choices() {
        for isa in Isa::available() {
            assert_eq!(Isa::named(isa.name()), Ok(isa));
        }
        assert_eq!(Isa::named("portable-base").map(Isa::units), Ok(Units::Base));
        let message = Isa::named("mmx").unwrap_err();
        assert!(message.contains("\"mmx\"") && message.contains("portable"), "{message}");
    }
}
