use fastrand::Rng;
use tegula_simd::conv::{self, Extents, Filter};
use tegula_simd::{Epilogue, pool};

use crate::support::*;

pub fn volume(size: [usize; 3]) -> usize {
    size.iter().product()
}

fn unravel(index: usize, [_, h, w]: [usize; 3]) -> [usize; 3] {
    [index / w / h, index / w % h, index % w]
}

/// Each input pixel, output pixel and tap that meet.
pub fn meetings(filter: &Filter, extents: &Extents, transposed: bool) -> Vec<[usize; 3]> {
    let (near, far) = if transposed { (extents.input, extents.output) } else { (extents.output, extents.input) };
    let mut meetings = Vec::new();
    for pixel in 0..extents.batch * volume(near) {
        for tap in 0..volume(filter.kernel) {
            let (at, offset) = (unravel(pixel % volume(near), near), unravel(tap, filter.kernel));
            let other = (0..3).try_fold(pixel / volume(near), |other, i| {
                let at =
                    (at[i] * filter.stride[i] + offset[i] * filter.dilation[i]).checked_sub(extents.pad_before[i])?;
                (at < far[i]).then_some(other * far[i] + at)
            });
            meetings.extend(other.map(|other| if transposed { [pixel, other, tap] } else { [other, pixel, tap] }));
        }
    }
    meetings
}

fn check(rng: &mut Rng, filter: Filter, extents: Extents, transposed: bool) {
    check_with(rng, filter, extents, transposed, None);
}

/// `odd_value` takes the place of one of the inputs.
fn check_with(rng: &mut Rng, filter: Filter, extents: Extents, transposed: bool, odd_value: Option<f32>) {
    let Filter { in_channels, out_channels, groups, .. } = filter;
    let (inputs, outputs, taps) = (in_channels / groups, out_channels / groups, volume(filter.kernel));
    let pixels = extents.batch * volume(extents.output);
    let mut x = random(rng, extents.batch * volume(extents.input) * in_channels);
    if let Some(value) = odd_value {
        *rng.choice(&mut x).unwrap() = value;
    }
    let weights = random(rng, out_channels * inputs * taps);
    let mut exact = vec![0.0; pixels * out_channels];
    for [from, to, tap] in meetings(&filter, &extents, transposed) {
        for channel in 0..out_channels {
            let first = channel / outputs * inputs;
            let (start, step) =
                if transposed { (first * outputs + channel % outputs, outputs) } else { (channel * inputs, 1) };
            let (x, weights, mut sum, mut i) = (&x[from * in_channels + first..], &weights[..], 0.0, 0);
            while i < inputs {
                sum += x[i] as f64 * weights[(start + i * step) * taps + tap] as f64;
                i += 1;
            }
            exact[to * out_channels + channel] += sum;
        }
    }
    let epilogue = OwnedEpilogue::random(rng, pixels, out_channels);
    let exact = epilogue.apply(exact);
    // Winograd's transforms amplify the rounding errors of shorter sums.
    let may_transform = !transposed && groups == 1 && filter.stride == [1; 3] && filter.kernel[2] >= 3;
    let tolerance =
        sum_tolerance(inputs * taps).max(if may_transform { 4e-6 * ((inputs * taps) as f64).sqrt() } else { 0.0 });
    for_each_cpu(|cpu| {
        let mut out = unwritten(exact.len());
        if transposed {
            let mut packed = unwritten(conv::packed_len_transposed(cpu.isa, &filter));
            conv::pack_transposed(cpu, &filter, &weights, &mut packed);
            conv::conv_transposed(cpu, &filter, &extents, &x, &packed, epilogue.view(), &mut out);
        } else {
            let mut packed = unwritten(conv::packed_len(cpu.isa, &filter));
            conv::pack(cpu, &filter, &weights, &mut packed);
            conv::conv(cpu, &filter, &extents, &x, &packed, epilogue.view(), &mut out);
        }
        assert_close(&out, &exact, tolerance, (cpu, filter, extents, transposed));
    });
}

/// Of any rank, with windows that hang over both ends.
pub fn random_shapes(rng: &mut Rng, [in_channels, out_channels, groups]: [usize; 3]) -> (Filter, Extents) {
    let rank = rng.usize(1..=3);
    let mut along =
        |unused, choices: &[usize]| std::array::from_fn(|i| if i + rank < 3 { unused } else { pick(rng, choices) });
    let sizes: &[usize] = [&[0, 1, 6, 13, 40][..], &[1, 2, 5, 7], &[1, 2, 3]][rank - 1];
    let (kernel, stride, dilation) = (along(1, &[1, 2, 3, 3, 4]), along(1, &[1, 1, 2, 3, 4]), along(1, &[1, 1, 2, 3]));
    let (input, output, pad_before) = (along(1, sizes), along(1, sizes), along(0, &[0, 0, 1, 2, 5]));
    let batch = pick(rng, &[0, 1, 1, 1, 1, 2, 3]);
    (
        Filter { in_channels, out_channels, groups, kernel, stride, dilation },
        Extents { batch, input, output, pad_before },
    )
}

#[test]
fn random_convolutions_match_the_reference() {
    let rng = &mut Rng::with_seed(1);
    let dense = [[0, 3, 1], [2, 0, 1], [1, 1, 1], [3, 16, 1], [1, 33, 1], [17, 2, 1], [16, 65, 1], [20, 1, 1]];
    let grouped = [[4, 6, 2], [34, 34, 2], [3, 6, 3], [5, 5, 5], [16, 16, 16], [70, 70, 70]];
    let channels = [&dense[..], &grouped].concat();
    for case in 0..900 {
        let (filter, extents) = random_shapes(rng, channels[case / 2 % channels.len()]);
        check(rng, filter, extents, case % 2 == 1);
    }
}

/// A two-dimensional layer, padded to keep its size but for the stride.
pub fn layer(
    channels: [usize; 3],
    size: [usize; 2],
    kernel: [usize; 2],
    stride: usize,
    transposed: bool,
) -> (Filter, Extents) {
    let ([in_channels, out_channels, groups], kernel) = (channels, [1, kernel[0], kernel[1]]);
    let stride = [1, if size[0] > 1 { stride } else { 1 }, stride];
    let (large, small) = ([1, size[0], size[1]], [1, size[0].div_ceil(stride[1]), size[1].div_ceil(stride[2])]);
    let (input, output) = if transposed { (small, large) } else { (large, small) };
    let extents = Extents { batch: 1, input, output, pad_before: kernel.map(|kernel| (kernel - 1) / 2) };
    (Filter { in_channels, out_channels, groups, kernel, stride, dilation: [1; 3] }, extents)
}

#[test]
fn layers_of_several_blocks_match_the_reference() {
    let rng = &mut Rng::with_seed(2);
    let layers = [
        ([3, 20, 1], [40, 38], [7, 7], 2),
        ([40, 70, 1], [9, 9], [1, 1], 1),
        ([100, 70, 1], [5, 4], [3, 3], 1),
        ([800, 17, 1], [3, 3], [3, 3], 2),
        ([32, 1, 1], [1, 900], [1, 7], 1),
        ([16, 8, 1], [1, 2500], [1, 16], 8),
        ([1, 18, 1], [1, 2000], [1, 900], 100),
        ([16, 5, 1], [10, 10], [9, 9], 1),
        ([300, 300, 300], [15, 15], [3, 3], 1),
        ([20, 20, 20], [11, 12], [9, 9], 1),
        ([24, 24, 24], [5, 130], [3, 3], 2),
        ([17, 17, 17], [2, 61], [5, 5], 1),
        ([32, 32, 32], [9, 15], [7, 7], 1),
    ];
    for (channels, size, kernel, stride) in layers {
        for transposed in [false, true] {
            let (filter, extents) = layer(channels, size, kernel, stride, transposed);
            check(rng, filter, extents, transposed);
        }
    }
}

#[test]
fn layers_that_suit_winograd_match_the_reference() {
    let rng = &mut Rng::with_seed(4);
    for case in 0..44 {
        let kernel =
            [[3, 3], [3, 3], [3, 3], [1, 3], [1, 4], [1, 5], [1, 7], [1, 9], [1, 13], [2, 5], [2, 10]][case % 11];
        let size = pick(
            rng,
            if kernel[0] == 3 { &[[11, 12], [16, 12], [15, 19], [2, 90]] } else { &[[1, 161], [1, 197], [3, 64]] },
        );
        let channels = pick(rng, &[[32, 32, 1], [16, 48, 1], [80, 16, 1]]);
        let (mut filter, mut extents) = layer(channels, size, kernel, 1, false);
        filter.dilation = [1, pick(rng, &[1, 1, 2]), pick(rng, &[1, 1, 2, 3])];
        (extents.batch, extents.pad_before) = (rng.usize(1..=2), [0, rng.usize(..3), rng.usize(..6)]);
        check(rng, filter, extents, false);
    }
    for (channels, size, kernel) in [
        ([16, 16, 1], [46, 45], [3, 3]),
        ([80, 144, 1], [12, 11], [3, 3]),
        ([16, 80, 1], [1, 900], [1, 5]),
        ([80, 32, 1], [3, 250], [1, 7]),
        ([24, 70, 1], [24, 20], [3, 3]),
        ([40, 27, 1], [15, 19], [3, 3]),
        ([24, 24, 1], [1, 1300], [1, 7]),
    ] {
        let (filter, extents) = layer(channels, size, kernel, 1, false);
        check(rng, filter, extents, false);
    }
}

#[test]
fn a_value_that_is_not_finite_spoils_only_the_outputs_that_read_it() {
    let rng = &mut Rng::with_seed(5);
    for (size, kernel) in [([12, 12], [3, 3]), ([1, 200], [1, 3]), ([1, 200], [1, 6])] {
        let (filter, extents) = layer([32, 32, 1], size, kernel, 1, false);
        for value in [f32::NAN, f32::INFINITY] {
            check_with(rng, filter, extents, false, Some(value));
        }
    }
}

/// A layer of 32 channels that suits Winograd's method, on each instruction set.
fn winograd_outputs(size: [usize; 2], kernel: [usize; 2], x: &[f32], weights: &[f32], mut check: impl FnMut(&[f32])) {
    let (filter, extents) = layer([32, 32, 1], size, kernel, 1, false);
    for_each_cpu(|cpu| {
        let (mut packed, mut out) = (unwritten(conv::packed_len(cpu.isa, &filter)), unwritten(x.len()));
        conv::pack(cpu, &filter, weights, &mut packed);
        conv::conv(cpu, &filter, &extents, x, &packed, Epilogue::default(), &mut out);
        check(&out);
    });
}

#[test]
fn what_an_output_ignores_does_not_leak_into_it() {
    let rng = &mut Rng::with_seed(8);
    // The first output ignores all channels but the first, which is 0 in half the line; or else the last tap.
    let (mut by_channel, mut by_tap) = (random(rng, 32 * 32 * 3), random(rng, 32 * 32 * 3));
    by_channel[3..32 * 3].fill(0.0);
    by_tap[..32 * 3].iter_mut().enumerate().filter(|(at, _)| at % 3 != 1).for_each(|(_, weight)| *weight = 0.0);
    let (mut half, mut alternate) = (random(rng, 200 * 32), random(rng, 200 * 32));
    half[101 * 32..].iter_mut().step_by(32).for_each(|x| *x = 0.0);
    alternate.chunks_mut(32).step_by(2).for_each(|pixel| pixel.fill(0.0));
    for (x, weights) in [(half, by_channel), (alternate, by_tap)] {
        winograd_outputs([1, 200], [1, 3], &x, &weights, |out| {
            assert!((102..200).step_by(2).all(|pixel| out[pixel * 32] == 0.0));
        });
    }
}

#[test]
fn a_huge_value_moves_only_the_outputs_that_read_it() {
    let rng = &mut Rng::with_seed(6);
    for (size, kernel) in [([12, 12], [3, 3]), ([1, 200], [1, 3]), ([1, 200], [1, 6])] {
        let (filter, extents) = layer([32, 32, 1], size, kernel, 1, false);
        for value in [1e6, -1e9, 1e30] {
            let pixels = size[0] * size[1];
            let (mut x, mut weights) = (random(rng, pixels * 32), random(rng, 32 * 32 * volume(filter.kernel)));
            // The last tap is masked, as in an autoregressive model.
            let masked = volume(filter.kernel) - 1;
            weights.iter_mut().skip(masked).step_by(masked + 1).for_each(|weight| *weight = 0.0);
            let mut before = vec![];
            winograd_outputs(size, kernel, &x, &weights, |out| before = out.to_vec());
            let odd = rng.usize(..pixels);
            x[odd * 32 + rng.usize(..32)] = value;
            let readers = meetings(&filter, &extents, false).into_iter();
            let readers: Vec<_> =
                readers.filter(|&[from, _, tap]| from == odd && tap != masked).map(|[_, to, _]| to).collect();
            winograd_outputs(size, kernel, &x, &weights, |out| {
                for at in (0..out.len()).filter(|at| !readers.contains(&(at / 32))) {
                    assert!(
                        (out[at] - before[at]).abs() < 2e-4,
                        "{kernel:?} with {value}: {} for {}",
                        out[at],
                        before[at]
                    );
                }
            });
        }
    }
}

#[test]
fn whole_numbers_and_windows_of_zeros_give_exact_sums() {
    let rng = &mut Rng::with_seed(7);
    for (size, kernel) in [([12, 12], [3, 3]), ([1, 144], [1, 5])] {
        let (len, count) = (144 * 32, 32 * 32 * kernel[0] * kernel[1]);
        let mut whole = |len| Vec::from_iter((0..len).map(|_| f32::from(rng.i8(-9..10))));
        let (x, weights) = (whole(len), whole(count));
        winograd_outputs(size, kernel, &x, &weights, |out| assert!(out.iter().all(|sum| sum.fract() == 0.0)));

        let mut x = random(rng, len);
        x[..70 * 32].fill(0.0);
        winograd_outputs(size, kernel, &x, &random(rng, count), |out| assert_eq!(out[..57 * 32], [0.0; 57 * 32]));
    }
}

#[test]
fn pooling_matches_the_reference_and_keeps_nan() {
    let rng = &mut Rng::with_seed(3);
    for case in 0..300 {
        let channels = pick(rng, &[0, 1, 7, 16, 17, 70]);
        let (filter, extents) = if case < 6 {
            layer([channels; 3], [24, 21], [9, 10], 2, false)
        } else {
            random_shapes(rng, [channels; 3])
        };
        let mut x = random(rng, extents.batch * volume(extents.input) * channels);
        for value in x.iter_mut().step_by(97) {
            *value = pick(rng, &[f32::NAN, f32::NEG_INFINITY]);
        }
        let len = extents.batch * volume(extents.output) * channels;
        let (mut greatest, mut sums) = (vec![f64::NEG_INFINITY; len], vec![0.0; len]);
        for [from, to, _] in meetings(&filter, &extents, false) {
            for channel in 0..channels {
                let (value, at) = (f64::from(x[from * channels + channel]), to * channels + channel);
                sums[at] += value;
                if value > greatest[at] || value.is_nan() {
                    greatest[at] = value;
                }
            }
        }
        let (bytes, mut greatest_bytes) = (Vec::from_iter(x.iter().map(|x| (x.to_bits() >> 8) as u8)), vec![0; len]);
        for [from, to, _] in meetings(&filter, &extents, false) {
            for (channel, greatest) in greatest_bytes[to * channels..][..channels].iter_mut().enumerate() {
                *greatest = bytes[from * channels + channel].max(*greatest);
            }
        }
        for_each_cpu(|cpu| {
            let mut out = vec![7; len];
            pool::max_bytes(cpu, &filter, &extents, &bytes, &mut out);
            assert_eq!(out, greatest_bytes, "{:?}", (cpu, filter, extents));
            let mut out = vec![7.0; len];
            pool::max(cpu, &filter, &extents, &x, &mut out);
            assert_close(&out, &greatest, 0.0, (cpu, filter, extents));
            pool::sum(cpu, &filter, &extents, &x, &mut out);
            assert_close(&out, &sums, sum_tolerance(volume(filter.kernel)), (cpu, filter, extents));
        });
    }
}
