//! The speed of each kernel on the layers of common models, with weights that come from memory as they do there.
//!
//! `cargo bench -p tegula-simd -- [--threads N] [WORD...]` runs the cases whose names hold any of the words.
//! `TEGULA_ISA` picks the instruction set. Arithmetic is counted as the plain formula has it, so 8-bit products and
//! Winograd's method can pass 100% of the peak.

mod timing;

use tegula_simd::attention::{Attention, Heads, NanPolicy, attention};
use tegula_simd::conv::{self, Extents, Filter};
use tegula_simd::matmul::{self, Rhs};
use tegula_simd::mixed_gemm::{Format, Gguf};
use tegula_simd::{Activation, Cpu, Epilogue, Isa, Matrix, ThreadPool, int8, mixed_gemm, pool, rows};
use timing::{Buffer, Cold, random, random_bytes, report};

struct Bench<'a> {
    cpu: Cpu<'a>,
    words: Vec<String>,
}

fn main() {
    let mut words: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let threads = words.iter().position(|word| word == "--threads").map(|at| {
        words.remove(at);
        words.remove(at).parse().expect("--threads takes a number")
    });
    let pool = ThreadPool::new(threads.unwrap_or_else(ThreadPool::default_threads));
    let bench = Bench { cpu: Cpu { isa: Isa::best(), pool: &pool }, words };
    println!("{}, {} threads", bench.cpu.isa.name(), pool.threads());

    bench.square(1024);
    bench.plain([1024; 3], false);
    bench.plain([1024; 3], true);
    bench.plain([1, 2048, 2048], false);
    bench.plain([1, 2048, 2048], true);
    bench.linear([1024; 3], Activation::Identity);
    for (rows, width) in [(1, 768), (16, 384), (128, 384), (1024, 384), (1500, 384), (64, 768), (128, 768), (197, 768)]
    {
        bench.linear([rows, width, width], Activation::Identity);
        bench.linear([rows, width, 4 * width], Activation::Gelu);
        bench.linear([rows, 4 * width, width], Activation::Identity);
    }
    for rows in [16, 128, 1024] {
        bench.int8([rows, 384, 384], Activation::Identity);
        bench.int8([rows, 384, 1536], Activation::Gelu);
        bench.int8([rows, 1536, 384], Activation::Identity);
    }
    for shape in [
        [1, 576, 576],
        [1, 576, 3072],
        [1, 2048, 8192],
        [2, 2048, 2048],
        [8, 2048, 2048],
        [32, 2048, 2048],
        [512, 576, 1536],
        [512, 2048, 2048],
        [512, 8192, 512],
    ] {
        bench.mixed_gemm(shape);
    }
    for shape in [
        [12, 16, 16, 32],
        [12, 128, 128, 32],
        [12, 128, 128, 64],
        [12, 197, 197, 64],
        [6, 1500, 1500, 64],
        [9, 1, 512, 64],
    ] {
        bench.attention(shape);
    }

    bench.conv([224, 224], [3, 64, 1], [7, 7], 2, 1);
    for (size, width) in [(56, 64), (28, 128), (14, 256), (7, 512)] {
        bench.conv([size, size], [4 * width, width, 1], [1, 1], 1, 1);
        bench.conv([size, size], [width, width, 1], [3, 3], 1, 1);
        bench.conv([size, size], [width, 4 * width, 1], [1, 1], 1, 1);
    }
    bench.conv([28, 28], [256, 256, 1], [3, 3], 2, 1);
    bench.conv([28, 28], [512, 1024, 1], [1, 1], 2, 1);
    bench.conv([224, 224], [3, 768, 1], [16, 16], 16, 1);
    bench.conv([56, 56], [144, 144, 144], [3, 3], 1, 1);
    bench.conv([14, 14], [384, 384, 384], [7, 7], 1, 1);
    bench.conv([1, 200], [192, 384, 1], [1, 5], 1, 1);
    for (length, width) in [(1600, 128), (12_800, 64), (51_200, 32)] {
        bench.conv([1, length], [width, width, 1], [1, 3], 1, 2);
        bench.conv([1, length], [width, width, 1], [1, 7], 1, 12);
    }
    bench.conv([1, 51_200], [32, 1, 1], [1, 7], 1, 1);
    bench.transposed(200, [256, 128], 8);
    bench.transposed(12_800, [64, 32], 4);
    bench.max_pool(112, 64);

    bench.rows(128, 384);
    bench.rows(1500, 1500);
    bench.packing(768, 3072);
    Gguf::ALL.into_iter().for_each(|format| bench.gguf_packing(format, 2048, 2048));
    for size in [8, 16, 32, 64] {
        bench.tile(size);
    }
}

/// Blocks of this many weights, in which any two bytes are an ordinary half float.
fn gguf_blocks(format: Gguf, weights: usize) -> Buffer<u8> {
    let mut rng = fastrand::Rng::with_seed(0);
    Buffer::from_fn(weights / format.block_len() * format.block_bytes(), || rng.u8(0x10..0x30))
}

impl Bench<'_> {
    fn wants(&self, name: &str) -> bool {
        self.words.is_empty() || self.words.iter().any(|word| name.contains(word))
    }

    fn case(&self, name: &str, multiplies: usize, bytes: usize, kernel: impl FnMut()) {
        if self.wants(name) {
            report(self.cpu, name, multiplies, bytes, kernel);
        }
    }

    /// As an eager product of many rows goes: the right side is packed on each call.
    fn square(&self, size: usize) {
        let (cpu, values, mut out) = (self.cpu, random(2 * size * size), Buffer::new(size * size));
        let [a, b] = [0, size * size].map(|start| Matrix::row_major(&values[start..], size, size));
        let mut packed = Buffer::new(matmul::packed_len(cpu.isa, size, size));
        self.case(&format!("square {size}"), size.pow(3), 4 * size * size, || {
            matmul::pack(cpu, b, &mut packed);
            matmul::matmul(
                cpu,
                a,
                Rhs::Packed { data: &packed, rows: size, cols: size },
                Epilogue::default(),
                &mut out,
            );
        });
    }

    fn plain(&self, [rows, depth, cols]: [usize; 3], by_columns: bool) {
        let name = format!("plain {rows}x{depth}x{cols}{}", if by_columns { " transposed" } else { "" });
        let (a, b, mut out) = (random(rows * depth), random(depth * cols), Buffer::new(rows * cols));
        let b = if by_columns {
            Matrix::row_major(&b, cols, depth).transposed()
        } else {
            Matrix::row_major(&b, depth, cols)
        };
        self.case(&name, rows * depth * cols, 4 * depth * cols, || {
            matmul::matmul(self.cpu, Matrix::row_major(&a, rows, depth), Rhs::Plain(b), Epilogue::default(), &mut out);
        });
    }

    fn linear(&self, [rows, depth, cols]: [usize; 3], activation: Activation) {
        let (cpu, name) = (self.cpu, format!("linear {rows}x{depth}x{cols} {activation:?}"));
        if !self.wants(&name) {
            return;
        }
        let (a, bias, mut out) = (random(rows * depth), random(cols), Buffer::new(rows * cols));
        let mut weights = Cold::new(matmul::packed_len(cpu.isa, depth, cols), |out| {
            matmul::pack(cpu, Matrix::row_major(&random(depth * cols), depth, cols), out);
        });
        self.case(&name, rows * depth * cols, 4 * depth * cols, || {
            let (b, epilogue) = (
                Rhs::Packed { data: weights.next(), rows: depth, cols },
                Epilogue { bias: Some(&bias), residual: None, activation },
            );
            matmul::matmul(cpu, Matrix::row_major(&a, rows, depth), b, epilogue, &mut out);
        });
    }

    fn int8(&self, [rows, depth, cols]: [usize; 3], activation: Activation) {
        let (cpu, name) = (self.cpu, format!("int8 {rows}x{depth}x{cols} {activation:?}"));
        if !self.wants(&name) {
            return;
        }
        let (a, bias, mut out) = (random_bytes(rows * depth), random(cols), Buffer::new(rows * cols));
        let mut weights = Cold::new(int8::packed_len(cpu.isa, depth, cols), |out| {
            int8::pack(cpu, Matrix::row_major(&random_bytes(depth * cols), depth, cols), true, out);
        });
        self.case(&name, rows * depth * cols, depth * cols, || {
            let (a, epilogue) =
                (Matrix::row_major(&a, rows, depth), Epilogue { bias: Some(&bias), residual: None, activation });
            let product =
                int8::Product { a: int8::Left::Matrix(a), a_zero: 128, packed: weights.next(), cols, b_zero: &[0] };
            int8::matmul_scaled(cpu, &product, &[1e-5], epilogue, &mut out);
        });
    }

    fn mixed_gemm(&self, [rows, depth, cols]: [usize; 3]) {
        use mixed_gemm::Activations::{F32, Int8};
        let (cpu, blocks) = (self.cpu, mixed_gemm::Blocks { len: 32, half_scales: true, zero_points: false });
        let [int8, int4] = [Format::Int8(blocks), Format::Int4(blocks)];
        let formats = [("f16", Format::F16), ("bf16", Format::BF16), ("int8", int8), ("int4", int4)];
        let cases =
            formats.map(|format| (format, F32)).into_iter().chain(formats[2..].iter().map(|&format| (format, Int8)));
        let gguf = Gguf::ALL.into_iter().filter(|format| depth.is_multiple_of(format.block_len()));
        let cases = cases.map(|((label, format), activations)| (label.to_owned(), format, activations));
        for (label, format, activations) in
            cases.chain(gguf.map(|format| (format!("{format:?}"), Format::Gguf(format), Int8)))
        {
            let name = format!("mixed_gemm {rows}x{depth}x{cols} {label} by {activations:?}");
            if !self.wants(&name) {
                continue;
            }
            let (a, mut out) = (random(rows * depth), Buffer::new(rows * cols));
            let len = mixed_gemm::packed_len(cpu.isa, format, depth, cols);
            let mut weights = Cold::new(len, |out| match format {
                Format::F16 | Format::BF16 => {
                    let halves = Buffer::from_fn(depth * cols, || fastrand::u16(0x3800..0x3c00));
                    mixed_gemm::pack_halves(cpu, Matrix::row_major(&halves, cols, depth).transposed(), out);
                }
                Format::Gguf(format) => {
                    mixed_gemm::pack_gguf(cpu, format, depth, cols, &gguf_blocks(format, depth * cols), out)
                }
                _ => {
                    let quants = random_bytes(depth * cols / if format == int4 { 2 } else { 1 });
                    let quants = mixed_gemm::BlockQuantized {
                        quants: &quants,
                        scales: &vec![0.25; depth * cols / 32],
                        zero_points: None,
                    };
                    mixed_gemm::pack_quantized(cpu, format, depth, cols, quants, out);
                }
            });
            self.case(&name, rows * depth * cols, len, || {
                let b = mixed_gemm::Packed { format, data: weights.next(), rows: depth, cols };
                mixed_gemm::matmul(
                    cpu,
                    Matrix::row_major(&a, rows, depth),
                    b,
                    activations,
                    Epilogue::default(),
                    &mut out,
                );
            });
        }
    }

    fn gguf_packing(&self, format: Gguf, depth: usize, cols: usize) {
        let name = format!("pack_gguf {depth}x{cols} {format:?}");
        if self.wants(&name) {
            let blocks = gguf_blocks(format, depth * cols);
            let mut out = Buffer::new(mixed_gemm::packed_len(self.cpu.isa, Format::Gguf(format), depth, cols));
            self.case(&name, 0, blocks.len(), || {
                mixed_gemm::pack_gguf(self.cpu, format, depth, cols, &blocks, &mut out)
            });
        }
    }

    fn attention(&self, [heads, queries, keys, width]: [usize; 4]) {
        let row = 3 * heads * width;
        let (joined, mut out) = (random(keys * row), Buffer::new(queries * heads * width));
        let [query, key, value] = [(0, queries), (1, keys), (2, keys)].map(|(part, len)| Heads {
            data: &joined[part * heads * width..],
            shape: [1, heads, len, width],
            strides: [0, width, row, 1],
        });
        let problem = Attention {
            query,
            key,
            value,
            mask: None,
            replacements: None,
            scale: 1.0,
            causal: None,
            nan_policy: NanPolicy::Propagate,
            starts: None,
            allows_bf16: false,
        };
        let name = format!("attention {heads} heads {queries}x{keys}x{width}");
        self.case(&name, 2 * heads * queries * keys * width, 8 * heads * keys * width, || {
            attention(self.cpu, &problem, &mut out)
        });
    }

    fn conv(&self, size: [usize; 2], channels: [usize; 3], kernel: [usize; 2], stride: usize, dilation: usize) {
        let (cpu, (filter, extents)) = (self.cpu, layer(size, channels, kernel, stride, dilation));
        let ([h, w], [inputs, outputs, groups], [kh, kw]) = (size, channels, kernel);
        let name = format!("conv {h}x{w} {inputs}>{outputs} k{kh}x{kw} s{stride} d{dilation} g{groups}");
        if !self.wants(&name) {
            return;
        }
        let (pixels, len) = (extents.output[1] * extents.output[2], outputs * inputs / groups * kh * kw);
        let (x, bias, residual, mut out) =
            (random(h * w * inputs), random(outputs), random(pixels * outputs), Buffer::new(pixels * outputs));
        let mut weights =
            Cold::new(conv::packed_len(cpu.isa, &filter), |out| conv::pack(cpu, &filter, &random(len), out));
        let residual = (outputs == 4 * inputs || dilation > 1).then_some(&residual[..]);
        let epilogue = Epilogue { bias: Some(&bias), residual, activation: Activation::Relu };
        self.case(&name, pixels * len, 4 * len, || {
            conv::conv(cpu, &filter, &extents, &x, weights.next(), epilogue, &mut out)
        });
    }

    fn transposed(&self, length: usize, [inputs, outputs]: [usize; 2], stride: usize) {
        let (cpu, (filter, extents)) =
            (self.cpu, layer([1, length * stride], [inputs, outputs, 1], [1, 2 * stride], stride, 1));
        let (extents, len) =
            (Extents { input: extents.output, output: extents.input, ..extents }, inputs * outputs * 2 * stride);
        let (x, mut out) = (random(length * inputs), Buffer::new(length * stride * outputs));
        let mut weights = Buffer::new(conv::packed_len_transposed(cpu.isa, &filter));
        conv::pack_transposed(cpu, &filter, &random(len), &mut weights);
        self.case(&format!("conv transposed {length} {inputs}>{outputs} s{stride}"), length * len, 4 * len, || {
            conv::conv_transposed(cpu, &filter, &extents, &x, &weights, Epilogue::default(), &mut out);
        });
    }

    fn max_pool(&self, size: usize, channels: usize) {
        let (filter, extents) = layer([size; 2], [channels; 3], [3, 3], 2, 1);
        let (x, mut out) = (random(size * size * channels), Buffer::new(size * size / 4 * channels));
        self.case(&format!("max pool {size}x{size}x{channels}"), 0, 4 * x.len(), || {
            pool::max(self.cpu, &filter, &extents, &x, &mut out)
        });
    }

    fn rows(&self, count: usize, width: usize) {
        let (cpu, x, row, mut out) = (self.cpu, random(count * width), random(width), Buffer::new(count * width));
        let norm = rows::Norm { epsilon: 1e-5, centered: true, scale: Some(&row), bias: Some(&row) };
        let case = |name: &str, kernel: &mut dyn FnMut()| {
            self.case(&format!("rows {name} {count}x{width}"), 0, 4 * x.len(), kernel)
        };
        case("softmax", &mut || rows::softmax(cpu, &x, width, &mut out));
        case("normalize", &mut || rows::normalize(cpu, &x, width, norm, &mut out));
        let columns = Matrix::row_major(bytemuck::cast_slice(&x), width, count).transposed();
        case("transpose", &mut || rows::transpose(cpu, columns, bytemuck::cast_slice_mut(&mut out)));
        case("range", &mut || _ = std::hint::black_box(int8::range(cpu, &x)));
        case("quantize", &mut || {
            int8::quantize(cpu, &x, 0.01, 128, &mut bytemuck::cast_slice_mut(&mut out)[..x.len()])
        });
    }

    fn packing(&self, rows: usize, cols: usize) {
        if !self.wants("pack") {
            return;
        }
        let (cpu, len) = (self.cpu, rows * cols);
        let (mut b, mut out) = (Cold::new(len, |b| b.copy_from_slice(&random(len))), Buffer::new(4 * len));
        self.case("pack rows", 0, 4 * len, || matmul::pack(cpu, Matrix::row_major(b.next(), rows, cols), &mut out));
        self.case("pack columns", 0, 4 * len, || {
            matmul::pack(cpu, Matrix::row_major(b.next(), cols, rows).transposed(), &mut out)
        });
        for (width, stride) in [(512, 1), (512, 2), (256, 1), (128, 1)] {
            let ((filter, _), len) = (layer([7, 7], [width, width, 1], [3, 3], stride, 1), 9 * width * width);
            self.case(&format!("pack 3x3 {width} s{stride}"), 0, 4 * len, || {
                conv::pack(cpu, &filter, &b.next()[..len], &mut out)
            });
        }
        self.case("pack int8", 0, len, || {
            int8::pack(
                cpu,
                Matrix::row_major(bytemuck::cast_slice(b.next()), rows, cols),
                true,
                bytemuck::cast_slice_mut(&mut out),
            );
        });
    }

    fn tile(&self, size: usize) {
        let (a, mut out) = (random(size * size), Buffer::new(size * size));
        let a = Matrix::row_major(&a, size, size);
        self.case(&format!("tile {size} (one thread)"), size.pow(3), 0, || {
            matmul::tile(self.cpu.isa, a, a, &mut out, true)
        });
    }
}

/// Padded to keep its size but for the stride.
fn layer(
    size: [usize; 2],
    channels: [usize; 3],
    kernel: [usize; 2],
    stride: usize,
    dilation: usize,
) -> (Filter, Extents) {
    let ([in_channels, out_channels, groups], input, kernel) =
        (channels, [1, size[0], size[1]], [1, kernel[0], kernel[1]]);
    let (stride, dilation) = [stride, dilation].map(|step| input.map(|size| if size > 1 { step } else { 1 })).into();
    let filter = Filter { in_channels, out_channels, groups, kernel, stride, dilation };
    let output = std::array::from_fn(|i| input[i].div_ceil(filter.stride[i]));
    let pad_before = std::array::from_fn(|i| {
        ((kernel[i] - 1) * filter.dilation[i] + 1).saturating_sub(filter.stride[i]).div_ceil(2)
    });
    (filter, Extents { batch: 1, input, output, pad_before })
}
