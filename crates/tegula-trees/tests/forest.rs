//! Random ensembles, against a plain walk of their description.

use fastrand::Rng;
use tegula_simd::{Cpu, Isa, ThreadPool};
use tegula_trees::{Aggregate, Ensemble, Forest, Node, Split, Test, Vote};

fn plain(ensemble: &Ensemble, row: &[f64], round: impl Fn(f64) -> f64) -> Vec<f64> {
    let mut scores = vec![None; ensemble.targets];
    for &root in &ensemble.roots {
        let mut node = root;
        let votes = loop {
            let split = match &ensemble.nodes[node] {
                Node::Leaf(votes) => break votes,
                Node::Split(split) => split,
            };
            let x = row[split.feature];
            let passes = match &split.test {
                _ if x.is_nan() => split.missing_passes,
                Test::AtMost(limit) => x <= *limit,
                Test::Below(limit) => x < *limit,
                Test::OneOf(values) => values.contains(&x),
            };
            node = if passes { split.passed } else { split.failed };
        };
        for vote in votes {
            let weight = round(vote.weight);
            scores[vote.target] = Some(scores[vote.target].map_or(weight, |score: f64| match ensemble.aggregate {
                Aggregate::Sum => round(score + weight),
                Aggregate::Min => score.min(weight),
                Aggregate::Max => score.max(weight),
            }));
        }
    }
    scores.into_iter().map(|score| score.unwrap_or(0.0)).collect()
}

struct Grower {
    rng: Rng,
    features: usize,
    /// How many ordinary values a feature takes, which sets the width of the bins.
    values: i32,
    categorical: bool,
    ensemble: Ensemble,
}

impl Grower {
    fn value(&mut self) -> f64 {
        let odd = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0, 0.0, 0.1, f64::from(0.1_f32), 1e300, 5e-324];
        match self.rng.usize(..12) {
            0 => odd[self.rng.usize(..odd.len())],
            _ => f64::from(self.rng.i32(..).rem_euclid(self.values) - self.values / 2),
        }
    }

    fn add(&mut self, node: Node) -> usize {
        self.ensemble.nodes.push(node);
        self.ensemble.nodes.len() - 1
    }

    /// A tree with this many leaves. With no `target`, each leaf votes for any.
    fn tree(&mut self, leaves: usize, target: Option<usize>) -> usize {
        if leaves == 1 {
            let (count, targets) = (if target.is_some() { 1 } else { self.rng.usize(..4) }, self.ensemble.targets);
            let vote = |_| Vote {
                target: target.unwrap_or(self.rng.usize(..targets)),
                weight: if self.rng.usize(..5) == 0 { 0.0 } else { self.rng.f64() - 0.5 },
            };
            let votes = (0..count).map(vote).collect();
            return self.add(Node::Leaf(votes));
        }
        let (left, first) = (self.rng.usize(1..leaves), self.ensemble.nodes.len());
        let passed = self.tree(left, target);
        let mut failed = match self.rng.usize(..20) {
            0 if leaves - left < 4 => self.rng.usize(first..=passed),
            _ => self.tree(leaves - left, target),
        };
        let (feature, is_set) = (self.rng.usize(..self.features), self.categorical && self.rng.usize(..3) == 0);
        for _ in 0..if is_set { self.rng.usize(1..4) } else { 1 } {
            let test = match self.rng.bool() {
                _ if is_set => Test::OneOf((0..self.rng.usize(..5)).map(|_| self.value()).collect()),
                true => Test::AtMost(self.value()),
                false => Test::Below(self.value()),
            };
            let missing_passes = self.rng.bool();
            failed = self.add(Node::Split(Split { feature, test, missing_passes, passed, failed }));
        }
        failed
    }
}

fn compare(seed: u64, features: usize, values: i32, sizes: &[usize], rows: &[usize]) {
    let mut rng = Rng::with_seed(seed);
    let aggregate = [Aggregate::Sum, Aggregate::Sum, Aggregate::Min, Aggregate::Max][seed as usize % 4];
    let targets = rng.usize(1..4);
    let ensemble = Ensemble { nodes: vec![], roots: vec![], targets, aggregate };
    let mut grower = Grower { rng: rng.fork(), features, values, categorical: seed.is_multiple_of(3), ensemble };
    for &leaves in sizes {
        let root = grower.tree(leaves, rng.bool().then(|| rng.usize(..targets)));
        grower.ensemble.roots.push(root);
    }
    let narrow = Forest::of_f32(grower.ensemble.clone()).unwrap();
    let wide = Forest::of_f64(grower.ensemble.clone()).unwrap();
    let (pool, width) = (ThreadPool::new(2), features + 1);
    for &rows in rows {
        let x = Vec::from_iter((0..rows * width).map(|_| grower.value()));
        let rounded = Vec::from_iter(x.iter().map(|&x| f64::from(x as f32)));
        let expect = |x: &[f64], round: fn(f64) -> f64| {
            Vec::from_iter(x.chunks(width).flat_map(|row| plain(&grower.ensemble, row, round)))
        };
        let (exact, single) = (expect(&x, |x| x), expect(&rounded, |x| f64::from(x as f32)));
        for isa in Isa::available() {
            let (cpu, mut scores) = (Cpu { isa, pool: &pool }, vec![f64::NAN; rows * targets]);
            wide.score(cpu, &x, width, &mut scores);
            assert_eq!(scores, exact, "seed {seed}, {rows} rows, {isa:?}");
            let mut scores = vec![f32::NAN; rows * targets];
            narrow.score(cpu, &Vec::from_iter(x.iter().map(|&x| x as f32)), width, &mut scores);
            assert_eq!(Vec::from_iter(scores.into_iter().map(f64::from)), single, "seed {seed}, {rows} rows, {isa:?}");
        }
    }
}

#[test]
fn few_thresholds() {
    for seed in 0..60 {
        compare(seed, 5, 20, &[1, 2, 3, 7, 31, 31, 64, 255, 256, 257, 300, 900], &[0, 1, 7, 9, 129, 300]);
    }
}

#[test]
fn thresholds_around_the_most_that_a_byte_holds() {
    for values in (115..130).chain(240..260) {
        compare(values as u64, 1, values, &[100; 30], &[1, 400]);
    }
}

#[test]
fn thresholds_past_sixteen_bits() {
    compare(0, 1, 1 << 20, &[30, 60_000, 100], &[1, 200]);
}

fn chain(len: usize, test: impl Fn(usize) -> Test, roots: usize) -> Ensemble {
    let split =
        |at| Node::Split(Split { feature: 0, test: test(at), missing_passes: false, passed: len, failed: at + 1 });
    let leaves = [1.0, 2.0].map(|weight| Node::Leaf(vec![Vote { target: 0, weight }]));
    let mut nodes = Vec::from_iter((0..len).map(split).chain(leaves));
    if let Node::Split(last) = &mut nodes[len - 1] {
        last.failed = len + 1;
    }
    Ensemble { nodes, roots: vec![0; roots], targets: 1, aggregate: Aggregate::Sum }
}

#[test]
fn a_deep_tree_needs_no_deep_stack() {
    let tests: [fn(usize) -> Test; 2] = [|at| Test::AtMost(at as f64), |at| Test::OneOf(vec![at as f64])];
    for test in tests {
        let (forest, mut scores) = (Forest::of_f32(chain(100_000, test, 1)).unwrap(), [0.0; 2]);
        forest.score(Cpu { isa: Isa::best(), pool: &ThreadPool::new(1) }, &[99_999.0, 100_000.0], 1, &mut scores);
        assert_eq!(scores, [1.0, 2.0]);
    }
}

#[test]
fn bad_ensembles_are_refused() {
    let refusal = |ensemble| Forest::of_f32(ensemble).err().expect("it is refused").to_string();
    for (failed, message) in [(0, "cycle"), (1, "cycle"), (2, "cycle"), (9, "node 9")] {
        let mut ensemble = chain(3, |_| Test::OneOf(vec![1.0]), 1);
        let Node::Split(last) = &mut ensemble.nodes[2] else { unreachable!() };
        last.failed = failed;
        assert!(refusal(ensemble).contains(message));
    }
    let mut ensemble = chain(1, |_| Test::AtMost(0.0), 1);
    ensemble.nodes[1] = Node::Leaf(vec![Vote { target: 1, weight: 0.0 }]);
    assert!(refusal(ensemble).contains("target 1 of 1"));
    assert!(refusal(chain(1, |_| Test::OneOf(vec![0.0; 100]), 10)).contains("share"));
}
