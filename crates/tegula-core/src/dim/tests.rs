use fastrand::Rng;

use super::*;

/// A random expression and its value by direct evaluation, which is `None` after a division by zero.
fn random(rng: &mut Rng, bindings: &Bindings, depth: u32) -> (Dim, Option<i64>) {
    if depth == 0 || rng.u8(..8) == 0 {
        let number = rng.i64(-4..9);
        return match bindings.iter().nth(rng.usize(..bindings.len() + 2)) {
            Some((symbol, value)) => (symbol.clone().into(), Some(*value)),
            None => (number.into(), Some(number)),
        };
    }
    let ((a, x), (b, y)) = (random(rng, bindings, depth - 1), random(rng, bindings, depth - 1));
    let floor = |x: i64, y: i64| (y != 0).then(|| (x as f64 / y as f64).floor() as i64);
    let (dim, direct): (Dim, &dyn Fn(i64, i64) -> Option<i64>) = match rng.u8(..11) {
        0 | 1 => (a + b, &|x, y| Some(x + y)),
        2 => (a - b, &|x, y| Some(x - y)),
        3 | 4 => (a * b, &|x, y| Some(x * y)),
        5 => (a / b, &floor),
        6 => (a % b, &|x, y| Some(x - floor(x, y)? * y)),
        7 => (a.minimum(b), &|x, y| Some(x.min(y))),
        8 => (a.maximum(b), &|x, y| Some(x.max(y))),
        9 => (a.less_than(&b), &|x, y| Some((x < y).into())),
        _ => (a.equals(&b), &|x, y| Some((x == y).into())),
    };
    (dim, x.zip(y).and_then(|(x, y)| direct(x, y)))
}

#[test]
fn simplification_agrees_with_direct_evaluation() {
    let mut rng = Rng::with_seed(7);
    let signed = Symbol::fresh_value();
    let mut checked = 0;
    for _ in 0..10_000 {
        let sizes = ["a", "b"].map(|name| (Symbol::named(name), rng.i64(0..10)));
        let bindings: Bindings = sizes.into_iter().chain([(signed.clone(), rng.i64(-9..10))]).collect();
        let depth = rng.u32(1..5);
        if let (dim, Some(direct)) = random(&mut rng, &bindings, depth) {
            assert_eq!(dim.evaluate(&bindings).unwrap(), direct, "{dim} with {bindings:?}");
            assert!(dim.bounds().contains(&direct), "{dim} with {bindings:?}");
            checked += 1;
        }
    }
    assert!(checked > 7000);
}

#[test]
fn equal_expressions_have_one_form() {
    let (n, m) = (Dim::from("n"), Dim::from("m"));
    assert_eq!((&n + 1) * (&n - 1), &n * &n - 1);
    assert_eq!(&n * &m * 384 / (&m * 12), &n * 32);
    assert_eq!((&n + &m) * (&n + 2) * 6 / ((&n + &m) * 3), &n * 2 + 4);
    assert_eq!(&n / 2 / 3, &n / 6);
    assert_eq!((&n * 2 + 2) / 4, (&n + 1) / 2);
    assert_eq!(n.minimum(i64::MAX).maximum(0), n);
    assert_eq!(n.minimum(512).minimum(&n), n.minimum(512));
    assert_eq!(n.equals(&Dim::from(-1)), 0);
    assert_eq!(n.broadcast(&m).unwrap().broadcast(&n), m.broadcast(&n));
    assert_eq!((&n * 2 - &m / 3 + 1).to_string(), "2*n - floordiv(m, 3) + 1");
}

#[test]
fn overflow_and_division_by_zero_are_errors() {
    let n = Dim::from("n");
    let bindings = Bindings::from([(Symbol::named("n"), 1 << 40)]);
    for dim in [&n * &n, &n / 0, Dim::from(i64::MAX) + 1, &n * i64::MAX * 2] {
        assert_eq!(dim.evaluate(&bindings).unwrap_err().code_name(), "SIZE_OVERFLOW");
    }
}

#[test]
fn products_of_sums_do_not_grow_exponentially() {
    let product: Dim = (0..40).map(|k| Dim::from(format!("n{k}").as_str()) + 1).product();
    assert!(product.weight() < 5000);
}
