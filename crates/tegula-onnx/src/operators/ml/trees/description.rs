//! Reads the nodes and the roots of trees from attributes, each of which is a list with an entry for each node or vote.

use rustc_hash::{FxHashMap, FxHashSet};
use tegula_core::{DType, Result, bail, ensure, error};
use tegula_runtime::ops;
use tegula_trees::{Node, Split, Test, Vote};

use crate::Attributes;
use crate::operators::Call;

/// In the order of their numbers in `TreeEnsemble`.
const MODES: [&str; 7] =
    ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER"];

/// As `TreeEnsembleClassifier` and `TreeEnsembleRegressor` have them: a node is known by its tree and its number there,
/// and the attributes of the votes start with `prefix`.
pub fn listed_nodes(call: &Call, prefix: &str) -> Result<(Vec<Node>, Vec<usize>)> {
    let modes = call.required("nodes_modes", Attributes::texts)?;
    let count = modes.len();
    let list = |name| ints(call, name, count);
    let (trees, numbers, features) = (list("nodes_treeids")?, list("nodes_nodeids")?, list("nodes_featureids")?);
    let (if_true, if_false) = (list("nodes_truenodeids")?, list("nodes_falsenodeids")?);
    let (limits, missing) = (of_length(reals(call, "nodes_values")?, "nodes_values", count)?, missing(call, count)?);

    let positions =
        FxHashMap::from_iter(trees.iter().zip(numbers).zip(0..).map(|((&tree, &number), at)| ((tree, number), at)));
    ensure!(positions.len() == count, InvalidData, "two nodes of a tree have the same number");
    let find = |tree: i64, number: i64| {
        positions.get(&(tree, number)).copied().ok_or_else(|| error!(InvalidData, "tree {tree} has no node {number}"))
    };
    let node = |at: usize| match &modes[at][..] {
        "LEAF" => Ok(Node::Leaf(Vec::new())),
        mode => {
            let children = [find(trees[at], if_true[at])?, find(trees[at], if_false[at])?];
            split(features[at], comparison(mode, limits[at])?, missing[at], children)
        }
    };
    let mut nodes = (0..count).map(node).collect::<Result<Vec<_>>>()?;

    let weights = reals(call, &format!("{prefix}_weights"))?;
    let list = |name| ints(call, &format!("{prefix}_{name}"), weights.len());
    let (vote_trees, vote_nodes, targets) = (list("treeids")?, list("nodeids")?, list("ids")?);
    for (at, &weight) in weights.iter().enumerate() {
        // Old exporters give inner nodes votes too, which never count.
        if let Node::Leaf(votes) = &mut nodes[find(vote_trees[at], vote_nodes[at])?] {
            votes.push(Vote { target: index(targets[at], "target")?, weight });
        }
    }
    let mut seen = FxHashSet::default();
    Ok((nodes, (0..count).filter(|&at| seen.insert(trees[at])).collect()))
}

/// As `TreeEnsemble` has them: splits and leaves are in lists of their own.
pub fn compact_nodes(call: &Call) -> Result<(Vec<Node>, Vec<usize>)> {
    let (modes, weights) = (tensor_values(call, "nodes_modes")?, tensor_values(call, "leaf_weights")?);
    let count = modes.len();
    let list = |name| ints(call, name, count);
    let (features, missing) = (list("nodes_featureids")?, missing(call, count)?);
    let limits = of_length(tensor_values(call, "nodes_splits")?, "nodes_splits", count)?;
    let if_true = (list("nodes_truenodeids")?, list("nodes_trueleafs")?);
    let if_false = (list("nodes_falsenodeids")?, list("nodes_falseleafs")?);
    let members = tensor_values(call, "membership_values")?;
    let mut sets = members.split(|value| value.is_nan());

    let find = |number: i64, is_leaf: bool| {
        let (kind, first, len) = if is_leaf { ("leaf", count, weights.len()) } else { ("node", 0, count) };
        ensure!(index(number, kind)? < len, InvalidData, "there is no {kind} {number}");
        Ok(first + number as usize)
    };
    let mut nodes = Vec::with_capacity(count + weights.len());
    for (at, &mode) in modes.iter().enumerate() {
        let test = match MODES.get(mode as usize) {
            Some(&"BRANCH_MEMBER") => {
                let set = sets.next().ok_or_else(|| error!(InvalidData, "membership_values has too few sets"))?;
                Comparison::Is(Test::OneOf(set.to_vec()))
            }
            Some(mode) => comparison(mode, limits[at])?,
            None => bail!(InvalidData, "there is no node mode {mode}"),
        };
        let [first, second] = [if_true, if_false].map(|(numbers, are_leaves)| find(numbers[at], are_leaves[at] != 0));
        nodes.push(split(features[at], test, missing[at], [first?, second?])?);
    }
    for (&target, &weight) in ints(call, "leaf_targetids", weights.len())?.iter().zip(&weights) {
        nodes.push(Node::Leaf(vec![Vote { target: index(target, "target")?, weight }]));
    }
    let roots = call.required("tree_roots", Attributes::ints)?.iter().map(|&root| find(root, false));
    Ok((nodes, roots.collect::<Result<_>>()?))
}

/// When a node takes its true branch.
enum Comparison {
    Is(Test),
    /// For a number that fails the test.
    IsNot(Test),
    /// For anything but this number, so for NaN too, as in ONNX Runtime.
    Differs(f64),
}

fn comparison(mode: &str, limit: f64) -> Result<Comparison> {
    Ok(match mode {
        "BRANCH_GTE" | "BRANCH_GT" if limit.is_nan() => Comparison::Is(Test::OneOf(Vec::new())),
        "BRANCH_LEQ" => Comparison::Is(Test::AtMost(limit)),
        "BRANCH_LT" => Comparison::Is(Test::Below(limit)),
        "BRANCH_GTE" => Comparison::IsNot(Test::Below(limit)),
        "BRANCH_GT" => Comparison::IsNot(Test::AtMost(limit)),
        "BRANCH_EQ" => Comparison::Is(Test::OneOf(vec![limit])),
        "BRANCH_NEQ" => Comparison::Differs(limit),
        _ => bail!(InvalidData, "there is no node mode {mode:?}"),
    })
}

fn split(feature: i64, comparison: Comparison, missing_is_true: bool, [yes, no]: [usize; 2]) -> Result<Node> {
    let (test, missing_passes, passed, failed) = match comparison {
        Comparison::Is(test) => (test, missing_is_true, yes, no),
        Comparison::IsNot(test) => (test, !missing_is_true, no, yes),
        Comparison::Differs(value) => (Test::OneOf(vec![value]), false, no, yes),
    };
    Ok(Node::Split(Split { feature: index(feature, "feature")?, test, missing_passes, passed, failed }))
}

/// Whether each node takes its true branch for NaN.
fn missing(call: &Call, count: usize) -> Result<Vec<bool>> {
    let name = "nodes_missing_value_tracks_true";
    match call.ints(name)? {
        None | Some([]) => Ok(vec![false; count]),
        Some(flags) => of_length(flags.iter().map(|&flag| flag != 0).collect(), name, count),
    }
}

fn index(number: i64, kind: &str) -> Result<usize> {
    usize::try_from(number).map_err(|_| error!(InvalidData, "there is no {kind} {number}"))
}

fn ints<'a>(call: &'a Call, name: &str, count: usize) -> Result<&'a [i64]> {
    of_length(call.ints(name)?.unwrap_or_default(), name, count)
}

fn of_length<T, L: AsRef<[T]>>(list: L, name: &str, count: usize) -> Result<L> {
    let len = list.as_ref().len();
    ensure!(len == count, InvalidData, "the attribute {name:?} has {len} entries, and not {count}");
    Ok(list)
}

/// A list of floats, which may be given as a tensor instead. An absent one is empty.
pub fn reals(call: &Call, name: &str) -> Result<Vec<f64>> {
    match call.floats(name)? {
        None | Some([]) => tensor_values(call, &format!("{name}_as_tensor")),
        Some(floats) => Ok(floats.iter().copied().map(f64::from).collect()),
    }
}

fn tensor_values(call: &Call, name: &str) -> Result<Vec<f64>> {
    call.tensor(name)?.map_or(Ok(Vec::new()), |values| ops::cast(values.tensor()?, DType::F64)?.to_vec())
}
