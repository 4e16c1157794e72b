//! Launches that fail, and what they say.

use tegula_tile::Schedule;

use crate::prelude::*;

/// The message has these words, and names the line of this file that ends in `marker`.
#[track_caller]
fn assert_says(message: &str, words: &str, marker: &str) {
    let line = 1 + include_str!("faults.rs").lines().position(|line| line.ends_with(&format!("// {marker}"))).unwrap();
    assert!(message.contains(words) && message.contains(&format!("faults.rs:{line}:")), "{message}");
}

#[test]
fn a_subscript_out_of_range_names_its_line() {
    #[kernel]
    fn run(which: i32, i: i32, out: &mut Array<f32, 1>) {
        let mut t = tile::zeros([2, 3]);
        if which == 0 {
            out[i] = 1.0; // array
        } else if which == 1 {
            t[[0, i]] += 1.0; // tile
        } else if which == 2 {
            out.store(t.view([1, 2], [0, i]).squeeze(0), 0); // view
        } else {
            out[0] = Vec3::new(1.0, 2.0, 3.0)[i]; // vector
        }
    }

    let error = |which, i| run(which, i, &mut Tensor::of(&[0.0_f32; 4])).error(&[1]);
    assert_says(&error(0, -1), "index -1 is out of range for size 4 [INDEX_OUT_OF_RANGE]", "array");
    assert_says(&error(1, -4), "index (0, -4) is out of range for size (2, 3)", "tile");
    assert_says(&error(2, 2), "index (0, 3) is out of range", "view");
    assert_says(&error(3, 3), "index 3 is out of range for size 3", "vector");
}

#[test]
fn a_row_must_exist_and_has_its_own_size() {
    #[kernel]
    fn run(i: i32, j: i32, out: &mut Array<f32, 2>) {
        let row = out.row_mut(i); // row
        row[j] = 1.0; // within the row
    }

    let error = |i, j| run(i, j, &mut Tensor::blank(DType::F32, &[2, 3])).error(&[1]);
    assert_says(&error(2, 0), "index 2 is out of range for size 2", "row");
    assert_says(&error(0, 3), "index 3 is out of range for size 3", "within the row");
}

#[test]
fn the_first_block_to_fail_an_assertion_is_reported() {
    #[kernel]
    fn run(limit: i32) {
        let [i] = tile::position();
        assert_ne!(limit, 0); // plain
        assert!(i < limit, "{i} is not below {}", limit); // worded
    }

    assert_says(&run(0).error(&[1]), "assert_ne!(limit, 0) failed", "plain");
    assert_says(&run(20_000).error(&[400_000]), "20000 is not below 20000", "worded");
}

#[test]
fn a_flood_of_later_faults_does_not_hide_the_first() {
    #[kernel]
    fn late_start(rounds: i32) {
        let [i] = tile::position();
        let mut noise = 1_u32;
        for _ in 0..(if i == 0 { rounds } else { 0 }) {
            noise = noise * 1_664_525 + 1_013_904_223;
        }
        assert!(i < 0, "point {i} failed with {noise}"); // points
    }

    #[kernel]
    fn many_elements() {
        tile::for_each(32_768, |[i]| {
            assert!(i < 255, "element {i} failed"); // elements
        });
    }

    /// On tensor cores, a lane meets (8, 0) before (0, 8).
    #[kernel]
    fn out_of_order() {
        let ones = tile::ones::<f16>([64, 64]);
        let mut sums = tile::zeros::<f32>([64, 64]);
        sums.add_matmul(ones, ones);
        let marks = tile::from_fn([64, 64], |[i, j]| if i + j == 8 && i * j == 0 { j } else { -1 });
        _ = tile::map((sums, marks), |(sum, mark)| {
            assert!(mark < 0, "column {mark} failed with {sum}"); // fragments
            sum
        });
    }

    assert_says(&out_of_order().error(&[1]), "column 8 failed", "fragments");
    assert_says(&late_start(60_000).error(&[20_000]), "point 0 failed", "points");
    assert_says(&many_elements().error(&[3]), "element 255 failed", "elements");
}

#[test]
fn a_tile_too_large_is_refused_before_anything_runs() {
    #[kernel]
    fn run<const N: usize>(out: &mut Array<f32, 1>) {
        out[0] = 1.0;
        out[1] = tile::ones([N, 256]).shared().sum(); // large
    }

    let mut out = Tensor::of(&[0.0_f32; 2]);
    assert_says(
        &run::<257>(&mut out).error(&[1]),
        "f32[257, 256] takes 257 KiB, and its storage holds 256 KiB",
        "large",
    );
    assert_eq!(out.to_vec::<f32>(), [0.0, 0.0]);
    let small_stack = std::thread::Builder::new().stack_size(256 << 10);
    std::thread::scope(|scope| _ = small_stack.spawn_scoped(scope, || run::<256>(&mut out).blocks(&[1])));
    assert_eq!(out.to_vec::<f32>(), [1.0, 65536.0]);
}

#[test]
fn what_no_gpu_could_do_is_refused_on_the_cpu_too() {
    #[kernel]
    fn counting(out: &mut Array<i32, 1>) {
        let mut count = 0;
        tile::for_each(4, |_| {
            count += 1; // outside
        });
        out[0] = count;
    }

    #[kernel]
    fn nested(out: &mut Array<i32, 1>) {
        let t = tile::iota(4);
        out.store(t.map(|x| x + t.sum()), 0); // nested
    }

    #[kernel]
    fn writing(out: &mut Array<i32, 1>) {
        tile::iota(4).map(|x| x); // tiles
        tile::for_each(4, |[i]| out[i] = i);
    }

    #[func]
    fn fibonacci(n: i32) -> i32 {
        if n < 2 { n } else { fibonacci(n - 1) + fibonacci(n - 2) }
    }

    #[kernel]
    fn recursive(n: i32) {
        fibonacci(n);
    }

    #[kernel]
    fn choosing(first: bool) {
        let (mut a, mut b) = (1, 2);
        let chosen = if first { &mut a } else { &mut b };
        *chosen = 3;
    }

    #[kernel]
    fn overflowing(x: u8) {
        assert!(x < 300); // literal
    }

    let out = &mut Tensor::of(&[0; 4]);
    assert_says(&counting(out).error(&[1]), "cannot assign to a variable from outside it", "outside");
    assert_says(&nested(out).error(&[1]), "cannot work on whole tiles", "nested");
    assert_says(&writing(out).run(Schedule::Elements, &[1]).unwrap_err().to_string(), "need `launch_tiled`", "tiles");
    assert!(choosing(true).error(&[1]).contains("a reference can be named and passed on"));
    assert!(recursive(3).error(&[1]).contains("cannot be recursive"));
    assert_says(&overflowing(100).error(&[1]), "300 does not fit in `u8`", "literal");
}

#[test]
fn wrong_arguments_are_named() {
    #[kernel]
    fn run(points: &Array<Vec3, 1>) {
        assert!(points.len() >= 0);
    }

    let error = |dtype, sizes: &[usize], grid: &[usize]| run(&Tensor::blank(dtype, sizes)).error(grid);
    assert_eq!(error(DType::F64, &[2, 3], &[1]), "`points` takes f32[_, 3], not f64[2, 3] [DTYPE_MISMATCH]");
    assert!(error(DType::F32, &[3, 2], &[1]).contains("not f32[3, 2] [SHAPE_MISMATCH]"));
    assert!(error(DType::F32, &[3], &[1]).contains("not f32[3] [SHAPE_MISMATCH]"));
    assert!(error(DType::F32, &[1, 3], &[1 << 31]).contains("SIZE_OVERFLOW"));
    assert!(error(DType::F32, &[1, 3], &[1; 5]).contains("1 to 4 axes"));
    let points = Tensor::blank(DType::F32, &[1, 3]);
    assert!(run(&points).run(Schedule::Blocks { block_dim: 0 }, &[1]).unwrap_err().to_string().contains("1 to 1024"));
    assert!(run(&points.clone().view(|layout| layout.broadcast(&[1 << 31, 3]))).error(&[1]).contains("SIZE_OVERFLOW"));
    assert!(run(&points.view(|_| tegula_core::Layout::contiguous(&[9, 3]))).error(&[1]).contains("beyond its storage"));
}
