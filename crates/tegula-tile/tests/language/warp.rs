//! What NVIDIA Warp returns, from `warp.json`. Each kernel spells out the parameters of its case.

use std::sync::LazyLock;

use serde_json::{Value as Json, json};
use tegula_core::Scalar;

use crate::host::assert_close;
use crate::prelude::*;

static CASES: LazyLock<Json> = LazyLock::new(|| {
    let mut cases = serde_json::from_str::<Json>(include_str!("warp.json")).unwrap()["cases"].take();
    // Warp's random values depend on `block_dim`. Ours are what its formula gives with a lane for each element.
    let ours = [
        ("randi_range_one_lane", json!([1, 4, -2, -2, -1, -4, 3, 4])),
        (
            "randf_four_lanes",
            json!([
                0.73757726,
                0.62372726,
                0.059491158,
                0.867329,
                0.22061872,
                0.66905236,
                0.9539053,
                0.8304986,
                0.4443279,
                0.09444171
            ]),
        ),
    ];
    for (name, data) in ours {
        cases.as_array_mut().unwrap().iter_mut().find(|case| case["name"] == name).unwrap()["outputs"]["out"]["data"] =
            data;
    }
    cases
});

fn tensor(array: &Json) -> Tensor {
    let (dtype, components): (_, &[usize]) = match array["dtype"].as_str().unwrap() {
        "bool" => (DType::Bool, &[]),
        "uint8" => (DType::U8, &[]),
        "uint32" => (DType::U32, &[]),
        "int32" => (DType::I32, &[]),
        "int64" => (DType::I64, &[]),
        "float16" => (DType::F16, &[]),
        "float32" => (DType::F32, &[]),
        "float64" => (DType::F64, &[]),
        "vec2d" => (DType::F64, &[2]),
        "vec2f" => (DType::F32, &[2]),
        "vec3f" => (DType::F32, &[3]),
        "quatf" => (DType::F32, &[4]),
        "mat22f" => (DType::F32, &[2, 2]),
        other => panic!("unknown type {other}"),
    };
    let sizes: Vec<usize> = serde_json::from_value(array["shape"].clone()).unwrap();
    let data = array["data"].as_array().unwrap().iter().map(|value| match value {
        Json::Bool(value) => Scalar::Bool(*value),
        Json::String(name) => Scalar::Float(name.parse().unwrap()),
        number => Scalar::Float(number.as_f64().unwrap()),
    });
    Tensor::from_scalars(dtype, &[&sizes, components].concat(), data)
}

struct Case(&'static Json);

impl Case {
    fn named(name: &str) -> Self {
        Self(CASES.as_array().unwrap().iter().find(|case| case["name"] == name).unwrap())
    }

    fn input(&self, name: &str) -> Tensor {
        tensor(&self.0["inputs"][name])
    }

    /// The input of the same name, if there is one.
    fn output(&self, name: &str) -> Tensor {
        let expected = tensor(&self.0["outputs"][name]);
        self.0["inputs"].get(name).map_or(Tensor::blank(expected.dtype, &expected.layout.sizes), tensor)
    }

    fn grid(&self) -> Vec<usize> {
        let parameter = |name| self.0["params"][name].as_u64().map(|value| value as usize);
        match (parameter("threads"), parameter("block_dim")) {
            (Some(threads), Some(lanes)) => vec![threads.div_ceil(lanes)],
            _ => serde_json::from_value(self.0["params"]["grid"].clone()).unwrap_or(vec![1]),
        }
    }

    fn check(&self, outputs: &[(&str, Tensor)]) {
        assert_eq!(outputs.len(), self.0["outputs"].as_object().unwrap().len());
        let [absolute, relative] = ["atol", "rtol"].map(|name| self.0["tolerance"][name].as_f64().unwrap());
        for (name, got) in outputs {
            assert_close(&got.to_vec(), &tensor(&self.0["outputs"][name]).to_vec(), absolute, relative);
        }
    }
}

/// Stores a tile that must have exactly the array's shape.
#[func]
fn put<T: Value, S: TileShape<Index = [i32; R]>, const R: usize>(out: &mut Array<T, R>, result: Tile<T, S>) {
    for axis in 0..R {
        assert_eq!(out.shape()[axis], S::SIZES[axis]);
    }
    tile::for_each(result.shape(), |index| out[index] = result[index]);
}

/// In parentheses, the inputs; after the arrow, the outputs. Each has an element type and a rank.
macro_rules! cases {
    ($($name:ident($($input:ident: $i:ty, $r:literal);*) -> ($($output:ident: $o:ty, $s:literal);*) $body:block)*) => {
        const COVERED: &[&str] = &[$(stringify!($name)),*];

        $(#[test]
        fn $name() {
            #[kernel]
            fn run($($input: &Array<$i, $r>,)* $($output: &mut Array<$o, $s>),*) $body

            let case = Case::named(stringify!($name));
            $(let mut $output = case.output(stringify!($output));)*
            run($(&case.input(stringify!($input)),)* $(&mut $output),*).blocks(&case.grid());
            case.check(&[$((stringify!($output), $output)),*]);
        })*
    };
}

#[test]
fn every_case_has_a_kernel() {
    assert!(CASES.as_array().unwrap().iter().map(|case| case["name"].as_str().unwrap()).eq(COVERED.iter().copied()));
}

cases! {
    zeros_mat22() -> (out: Mat2, 1) { put(out, tile::zeros::<Mat2>(3)) }
    ones_quat() -> (out: Quat, 1) { put(out, tile::ones::<Quat>(2)) }
    full_inferred_vec3(value: Vec3, 1) -> (out: Vec3, 2) { put(out, tile::full([2, 3], value[0])) }
    full_float_to_int_truncates(value: f32, 1) -> (out: i32, 1) { put(out, tile::full::<i32>(5, value[0])) }
    full_int_to_uint8_wraps(value: i32, 1) -> (out: u8, 4) { put(out, tile::full::<u8>([2, 1, 2, 2], value[0])) }
    full_scalar_fills_matrix(value: f32, 1) -> (out: Mat2, 1) { put(out, tile::full::<Mat2>(2, value[0])) }
    full_float32_widens_to_float64(value: f32, 1) -> (out: f64, 1) { put(out, tile::full::<f64>(3, value[0]).shared()) }
    arange_int_negative_step() -> (out: i32, 1) { put(out, tile::arange(4, 10, -3)) }
    arange_float() -> (out: f32, 1) { put(out, tile::arange(9, -1.0, 0.25)) }
    from_thread_lane_2(a: i32, 1) -> (out: i32, 2) { put(out, tile::full([2, 3], a.load(4, 0)[2])) }
    tile_unpacks_vec3(a: Vec3, 1) -> (out: f32, 2) { put(out, tile::from_fn([3, 4], |[c, lane]| a[lane][c])) }
    untile_2d_gives_vectors(a: f32, 2) -> (out: Vec3, 1) {
        let t = a.load([3, 4], [0, 0]);
        tile::for_each(4, |[lane]| out[lane] = Vec3::new(t[[0, lane]], t[[1, lane]], t[[2, lane]]));
    }

    load_2d_partial_corner(a: f32, 2) -> (out: f32, 2) { put(out, a.load([4, 4], [3, 4])) }
    load_wholly_past_end(a: i32, 1) -> (out: i32, 1) { put(out, a.load(3, 7)) }
    load_3d_vec2_partial(a: Vec2, 3) -> (out: Vec2, 3) { put(out, a.load([2, 2, 2], [1, 1, 2])) }
    load_indexed_padding(a: f32, 2; indices: i32, 1) -> (out: f32, 2) {
        put(out, a.load_indexed([5, 3], [0, 0], 0, indices.load(5, 0)))
    }
    store_2d_partial_corner(t: f32, 2) -> (a: f32, 2) { a.store(t.load([3, 3], [0, 0]), [2, 3]) }
    store_indexed_axis1_skips(t: f32, 2; indices: i32, 1) -> (a: f32, 2) {
        a.store_indexed(t.load([2, 4], [0, 0]), [1, 0], 1, indices.load(4, 0))
    }
    atomic_add_partial(t: i32, 2) -> (a: i32, 2; previous: i32, 2) {
        put(previous, a.atomic_add_tile(t.load([2, 3], [0, 0]), [2, 2]))
    }
    atomic_add_indexed_duplicates(t: f32, 2; indices: i32, 1) -> (a: f32, 2) {
        a.atomic_add_indexed(t.load([5, 2], [0, 0]), [0, 0], 0, indices.load(5, 0));
    }

    view_window(a: f32, 2) -> (out: f32, 2) { put(out, a.load([4, 5], [0, 0]).view([2, 3], [1, 2])) }
    view_slices_reversed(a: f32, 3) -> (out: f32, 2) {
        put(out, a.load([2, 4, 5], [0, 0, 0]).pick(0, -1).slice([4, 2], [-1, 1], [-1, 2]))
    }
    slice_indexed_wraps(a: f32, 2; indices: i32, 1) -> (out: f32, 2) {
        put(out, a.load([4, 3], [0, 0]).gather(0, indices.load(5, 0)))
    }
    squeeze_one_axis(a: f32, 4) -> (out: f32, 3) { put(out, a.load([1, 3, 1, 2], [0; 4]).squeeze(2)) }
    reshape_inferred(a: i32, 2) -> (out: i32, 3) { put(out, a.load([3, 4], [0, 0]).reshape([2, 3, 2])) }
    transpose_3x5(a: f32, 2) -> (out: f32, 2) { put(out, a.load([3, 5], [0, 0]).transpose()) }
    broadcast(a: f32, 2) -> (out: f32, 3) { put(out, a.load([3, 1], [0, 0]).broadcast([2, 3, 4])) }
    astype_float_to_int(a: f32, 1) -> (out: i32, 1) { put(out, a.load(6, 0).cast::<i32>()) }
    astype_float16_rounding(a: f32, 1) -> (out: f16, 1) { put(out, a.load(6, 0).cast::<f16>()) }
    assign_block(src: f32, 2) -> (dst: f32, 2) {
        let mut t = dst.load([4, 4], [0, 0]);
        t.assign(src.load([2, 3], [0, 0]), [1, 1]);
        put(dst, t)
    }
    extract_matrix_row(a: Mat2, 1) -> (out: Vec2, 1) { out[0] = a.load(3, 0)[2][1] }
    scatter_add_lanes(index: i32, 1; value: i32, 1; has_value: bool, 1) -> (a: i32, 1) {
        let mut t = a.load(4, 0);
        t.scatter_add(index.load(8, 0), value.load(8, 0), has_value.load(8, 0));
        put(a, t)
    }
    scatter_masked_lanes(index: i32, 1; value: i32, 1; has_value: bool, 1) -> (a: i32, 1) {
        let mut t = a.load(4, 0);
        t.scatter(index.load(4, 0), value.load(4, 0), has_value.load(4, 0));
        put(a, t)
    }

    map_sin(a: f32, 2) -> (out: f32, 2) { put(out, a.load([2, 5], [0, 0]).sin()) }
    map_length_changes_type(a: Vec3, 1) -> (out: f32, 1) { put(out, a.load(5, 0).map(|v| v.length())) }
    map_max_with_nan(a: f32, 1; b: f32, 1) -> (out: f32, 1) { put(out, a.load(5, 0).max(b.load(5, 0))) }
    map_three_arguments(a: f32, 2; b: f32, 2) -> (out: f32, 2) {
        put(out, tile::map((a.load([2, 3], [0, 0]), b.load([2, 3], [0, 0])), |(x, y)| x.mul_add(y, 0.5)))
    }
    sub_vec3(a: Vec3, 1; b: Vec3, 1) -> (out: Vec3, 1) { put(out, a.load(3, 0) - b.load(3, 0)) }
    mul_elementwise(a: f32, 2; b: f32, 2) -> (out: f32, 2) { put(out, a.load([3, 3], [0, 0]) * b.load([3, 3], [0, 0])) }
    div_int_truncates(a: i32, 1; b: i32, 1) -> (out: i32, 1) { put(out, a.load(5, 0) / b.load(5, 0)) }
    bit_xor(a: i32, 1; b: i32, 1) -> (out: i32, 1) { put(out, a.load(6, 0) ^ b.load(6, 0)) }
    axpy(src: f32, 2) -> (dest: f32, 2) {
        let mut t = dest.load([2, 3], [0, 0]);
        t += -1.5 * src.load([2, 3], [0, 0]);
        put(dest, t)
    }
    add_int_wraps(a: i32, 1; b: i32, 1) -> (out: i32, 1) { put(out, a.load(3, 0) + b.load(3, 0)) }

    sum_vec3(a: Vec3, 1) -> (out: Vec3, 1) { out[0] = a.load(7, 0).sum() }
    sum_middle_axis(a: f32, 3) -> (out: f32, 2) { put(out, a.load([2, 3, 4], [0, 0, 0]).sum_axis(1)) }
    dot_mat22(a: Mat2, 1; b: Mat2, 1) -> (out: f32, 1) { out[0] = a.load(5, 0).dot(b.load(5, 0)) }
    min_ignores_nan(a: f32, 1) -> (out: f32, 1) { out[0] = a.load(6, 0).min() }
    max_all_negative(a: f32, 1) -> (out: f32, 1) { out[0] = a.load(5, 0).max() }
    argmin_flat_index(a: f32, 2) -> (out: i32, 1) { out[0] = a.load([3, 5], [0, 0]).argmin() }
    argmax_int(a: i32, 1) -> (out: i32, 1) { out[0] = a.load(37, 0).argmax() }
    reduce_max_axis0(a: f32, 2) -> (out: f32, 1) { put(out, a.load([3, 5], [0, 0]).reduce_axis(0, |x, y| x.max(y))) }

    scan_inclusive_2d(a: f32, 2) -> (out: f32, 2) { put(out, a.load([3, 5], [0, 0]).cumsum()) }
    scan_exclusive_int(a: i32, 1) -> (out: i32, 1) { put(out, a.load(37, 0).cumsum_exclusive()) }
    scan_max_with_nan(a: f32, 1) -> (out: f32, 1) { put(out, a.load(7, 0).cummax()) }
    scan_min_uint32(a: u32, 1) -> (out: u32, 1) { put(out, a.load(6, 0).cummin()) }
    sort_float_37() -> (keys: f32, 1; values: i32, 1) {
        let (sorted, carried) = keys.load(37, 0).sort_with(values.load(37, 0));
        put(keys, sorted);
        put(values, carried)
    }
    sort_int64_2d() -> (keys: i64, 2; values: i32, 2) {
        let sorted = keys.load([3, 3], [0, 0]).sort_with(values.load([3, 3], [0, 0]));
        put(keys, sorted.0);
        put(values, sorted.1)
    }

    matmul(a: f32, 2; b: f32, 2) -> (out: f32, 2) { put(out, a.load([3, 5], [0, 0]).matmul(b.load([5, 2], [0, 0]))) }
    matmul_float16_inputs_alpha_beta(a: f16, 2; b: f16, 2) -> (out: f32, 2) {
        let mut c = out.load([4, 5], [0, 0]);
        c.gemm(0.5, a.load([4, 3], [0, 0]), b.load([3, 5], [0, 0]), -2.0);
        put(out, c)
    }
    matmul_beta_zero_ignores_nan(a: f32, 2; b: f32, 2) -> (out: f32, 2) {
        let mut c = out.load([2, 2], [0, 0]);
        c.gemm(1.0, a.load([2, 3], [0, 0]), b.load([3, 2], [0, 0]), 0.0);
        put(out, c)
    }
    diag_add(a: f32, 2; b: f32, 1) -> (out: f32, 2) { put(out, a.load([3, 3], [0, 0]).add_diagonal(b.load(3, 0))) }
    cholesky_lower(a: f64, 2) -> (out: f64, 2) { put(out, a.load([4, 4], [0, 0]).cholesky()) }
    cholesky_inplace_keeps_opposite() -> (a: f32, 2) {
        let upper = a.load([3, 3], [0, 0]).transpose().cholesky().transpose();
        a.store_masked(upper, [0, 0], tile::from_fn([3, 3], |[i, j]| i <= j))
    }
    cholesky_solve_two_rhs(a: f64, 2; b: f64, 2) -> (out: f64, 2) {
        put(out, a.load([4, 4], [0, 0]).cholesky_solve(b.load([4, 2], [0, 0])))
    }
    lower_solve_vector(a: f32, 2; b: f32, 1) -> (out: f32, 1) {
        put(out, a.load([4, 4], [0, 0]).solve_lower(b.load(4, 0)))
    }
    upper_solve_inplace(a: f32, 2) -> (b: f32, 2) {
        let x = a.load([3, 3], [0, 0]).solve_upper(b.load([3, 2], [0, 0]));
        put(b, x)
    }
    lu_pivoting(a: f64, 2) -> (lu: f64, 2; pivots: i32, 1; info: i32, 1) {
        put_factors(lu, pivots, info, a.load([4, 4], [0, 0]).lu())
    }
    lu_singular(a: f32, 2) -> (lu: f32, 2; pivots: i32, 1; info: i32, 1) {
        put_factors(lu, pivots, info, a.load([3, 3], [0, 0]).lu())
    }
    ldlt_two_by_two_pivot(a: f64, 2) -> (ld: f64, 2; pivots: i32, 1; info: i32, 1) {
        put_factors(ld, pivots, info, a.load([4, 4], [0, 0]).ldlt())
    }

    fft_batched_16() -> (a: Vec2, 2) { a.store(a.load([2, 16], [0, 0]).fft(), [0, 0]) }
    ifft_unnormalised_length_6() -> (a: Vec2<f64>, 2) { a.store(a.load([1, 6], [0, 0]).ifft(), [0, 0]) }

    stack_compaction(value: i32, 1; has_value: bool, 1) -> (popped_sorted: i32, 1; counts: i32, 1) {
        let (mut stack, values, mask) = (tile::stack::<i32>(8), value.load(8, 0), has_value.load(8, 0));
        stack.push(values, mask);
        counts[0] = stack.len();
        let (popped, slots) = stack.pop(8);
        put(popped_sorted, (slots >= 0).select(popped, i32::MAX).sort().view(5, 0));
        counts[1] = stack.len();
        stack.push(values, true);
        stack.push(values, mask);
        counts[2] = stack.len();
        stack.clear();
        counts[3] = stack.len();
    }

    randi_range_one_lane() -> (out: i32, 2) { put(out, tile::random_int([2, 4], tile::seed(42, 0), -5, 5)) }
    randf_four_lanes() -> (out: f32, 1) { put(out, tile::random(10, tile::seed(7, 3))) }

    gemm_ragged_edges(a: f32, 2; b: f32, 2) -> (out: f32, 2) {
        let [i, j] = tile::position();
        let mut sum = tile::zeros([4, 4]);
        for k in (0..a.shape()[1]).step_by(4) {
            sum.add_matmul(a.load([4, 4], [4 * i, k]), b.load([4, 4], [k, 4 * j]));
        }
        out.store(sum, [4 * i, 4 * j]);
    }
    row_softmax(a: f32, 2) -> (out: f32, 2) {
        let [i] = tile::position();
        let row = a.load(7, [i, 0]);
        let weights = (row - row.max()).exp();
        out.store(weights / weights.sum(), [i, 0]);
    }
    block_sums_partial_last_block(a: i32, 1) -> (out: i32, 1) {
        let [block] = tile::position();
        out[block] = a.load(4, 4 * block).sum();
    }
}

#[func]
fn put_factors<T: Float, const N: usize>(
    factors: &mut Array<T, 2>,
    pivots: &mut Array<i32, 1>,
    info: &mut Array<i32, 1>,
    result: (Tile2<T, N, N>, Tile1<i32, N>, i32),
) {
    put(factors, result.0);
    put(pivots, result.1);
    info[0] = result.2;
}
