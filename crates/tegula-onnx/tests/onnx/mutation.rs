//! Damages good models at random, then loads and runs them. Any error will do, but no panic, abort or hang.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::time::{Duration, Instant};

use fastrand::Rng;
use prost::Message;
use tegula_core::Result;
use tegula_onnx::{LoadOptions, Model, Value, ValueType};
use tegula_runtime::{Device, RunOptions, set_memory_limit};

use crate::build::*;
use crate::control_flow::{choose, growing_loop};
use crate::resources::alone;

const MEMORY_LIMIT: usize = 16 << 20;
const AWKWARD: [i64; 14] = [0, 1, -1, 2, -2, 3, 7, 33, 1000, 1 << 31, -(1 << 31), 1 << 40, i64::MAX, i64::MIN];

#[derive(Clone)]
struct Case {
    model: ModelProto,
    inputs: Vec<TensorProto>,
}

fn built_in_cases() -> Vec<Case> {
    let floats = |dims: &[i64]| weight("", &vec![0.5_f32; dims.iter().product::<i64>() as usize], dims);
    let image = [
        node("c = Conv(x, w)").with("pads", vec![1; 4]).with("strides", vec![1, 2]).with("group", 1),
        node("p = MaxPool(c)").with("kernel_shape", vec![2, 2]).with("ceil_mode", 1),
        node("t = ConvTranspose(p, w)").with("dilations", vec![1, 1]),
        node("padded = Pad(t, pads)").with("mode", "reflect"),
        node("y = ReduceMean(padded, axes)").with("keepdims", 0),
    ];
    let image = graph(&["x: float[n, 2, h, w]"], image, &["y"]).weight("w", &[1.0_f32; 36], &[2, 2, 3, 3]);
    let image = image.weight("pads", &[0_i64, 0, 1, 0, 0, 0, 0, 1], &[8]).weight("axes", &[2_i64], &[1]);
    let text = [
        node("e = Gather(table, ids)").with("axis", 0),
        node("r = Reshape(e, shape)"),
        node("t = Transpose(r)").with("perm", vec![1, 0]),
        node("m = MatMul(r, t)"),
        node("a, b = Split(m)").with("num_outputs", 2),
        node("s = Slice(a, one, far, one, one)"),
        node("y, i = TopK(s, one)").with("axis", -1),
    ];
    let text = graph(&["ids: int64[n]"], text, &["y", "i", "b"]).weight("table", &[1.0_f32; 12], &[3, 4]);
    let text = text.weight("shape", &[-1_i64, 2], &[2]).weight("one", &[1_i64], &[1]).weight("far", &[99_i64], &[1]);
    let branch = graph(&["c: bool[]", "x: float[n]"], [choose("c")], &["chosen"]).weight("zero", &[0_i64], &[1]);
    let cases = [
        (image, vec![floats(&[1, 2, 5, 5])]),
        (text, vec![weight("", &[0_i64, 2], &[2])]),
        (branch, vec![weight("", &[true], &[]), floats(&[2])]),
        (growing_loop(), vec![weight("", &[3_i64], &[]), floats(&[2])]),
    ];
    cases.map(|(main, inputs)| Case { model: main.at_opset(21), inputs }).into()
}

/// A case as the conformance script exports it, if its inputs are all tensors.
fn read_case(folder: &Path) -> Option<Case> {
    let model = ModelProto::decode(&std::fs::read(folder.join("model.onnx")).ok()?[..]).ok()?;
    let files = (0..).map_while(|k| std::fs::read(folder.join(format!("input_{k}.pb"))).ok());
    Some(Case { model, inputs: files.map(|bytes| TensorProto::decode(&bytes[..]).ok()).collect::<Option<_>>()? })
}

fn pick<'a, T>(rng: &mut Rng, items: &'a mut [T]) -> Option<&'a mut T> {
    let index = rng.choice(0..items.len())?;
    items.get_mut(index)
}

fn mutate_list(rng: &mut Rng, list: &mut Vec<i64>) {
    let number = AWKWARD[rng.usize(..AWKWARD.len())];
    match rng.u8(..6) {
        0 => list.push(number),
        1 => _ = list.pop(),
        _ => pick(rng, list).into_iter().for_each(|item| *item = number),
    }
}

fn mutate_tensor(rng: &mut Rng, tensors: &mut [TensorProto]) -> Option<()> {
    let tensor = pick(rng, tensors)?;
    let mut bytes = tensor.raw_data.as_ref()?.to_vec();
    let count = |dims: &[i64]| dims.iter().try_fold(1_usize, |count, &dim| count.checked_mul(dim.try_into().ok()?));
    let mut width = bytes.len().checked_div(count(&tensor.dims)?)?;
    match rng.u8(..8) {
        0 => {
            (tensor.data_type, width) =
                rng.choice([(1, 4), (2, 1), (6, 4), (7, 8), (9, 1), (10, 2), (11, 8), (17, 1)])?
        }
        1..4 => mutate_list(rng, &mut tensor.dims),
        _ => {
            let number = match tensor.data_type {
                1 => rng.choice([0.0, -1.0, 1e-30, 1e9, 1e30, f32::INFINITY, f32::NAN])?.to_bits().into(),
                _ => rng.choice(AWKWARD)?,
            };
            rng.choice(bytes.chunks_mut(width.clamp(1, 8)))?
                .iter_mut()
                .zip(number.to_le_bytes())
                .for_each(|(a, b)| *a = b);
        }
    }
    let length = count(&tensor.dims).filter(|&count| count < 1 << 16).map_or(bytes.len(), |count| count * width);
    tensor.raw_data = Some(bytes.into_iter().cycle().take(length).collect());
    Some(())
}

fn mutate_node(rng: &mut Rng, nodes: &mut [NodeProto], donor: &NodeProto) -> Option<()> {
    let node = pick(rng, nodes)?;
    match rng.u8(..10) {
        0 => (node.op_type, node.domain) = (donor.op_type.clone(), donor.domain.clone()),
        1 => _ = [&mut node.input, &mut node.output][rng.usize(..2)].pop(),
        2 => {
            *pick(rng, &mut node.input)? =
                rng.choice(node.input.iter().chain([&String::new()]).collect::<Vec<_>>())?.clone()
        }
        3 => node.input.push(rng.choice(&node.input)?.clone()),
        4 => node.attribute.insert(0, rng.choice(&donor.attribute)?.clone()),
        _ => {
            let attribute = pick(rng, &mut node.attribute)?;
            attribute.i = rng.choice(AWKWARD)?;
            attribute.f = rng.choice([0.0, -1.0, 1e30, f32::NAN])?;
            mutate_list(rng, &mut attribute.ints);
            attribute.t.iter_mut().for_each(|tensor| _ = mutate_tensor(rng, std::slice::from_mut(&mut **tensor)));
            mutate_node(rng, &mut attribute.g.as_mut()?.node, donor)?;
        }
    }
    Some(())
}

fn mutate(rng: &mut Rng, case: &mut Case, donor: &Case) -> Option<()> {
    let main = case.model.graph.as_mut()?;
    match rng.u8(..10) {
        0 => pick(rng, &mut case.model.opset_import)?.version = rng.i64(6..30),
        1 => mutate_tensor(rng, &mut main.initializer)?,
        2..6 => mutate_tensor(rng, &mut case.inputs)?,
        _ => {
            let donor = rng.choice(&donor.model.graph.as_ref()?.node)?;
            mutate_node(rng, &mut main.node, donor)?;
        }
    }
    Some(())
}

/// Makes each input a weight, or declares it with fixed or free sizes: each takes an operator down another path.
fn redeclare_inputs(rng: &mut Rng, case: &mut Case) {
    let Some(main) = &mut case.model.graph else { return };
    for (info, input) in main.input.iter_mut().zip(std::mem::take(&mut case.inputs)) {
        let fixed = rng.bool();
        let dim = input.dims.iter().map(|&size| DimensionProto { value: fixed.then_some(size), ..Default::default() });
        let tensor = TensorTypeProto { elem_type: input.data_type, shape: Some(ShapeProto { dim: dim.collect() }) };
        info.value_type = Some(TypeProto { tensor: Some(tensor), ..Default::default() });
        let list = if rng.u8(..3) == 0 { &mut main.initializer } else { &mut case.inputs };
        list.push(TensorProto { name: info.name.clone(), ..input });
    }
}

fn damage(rng: &mut Rng, bytes: &mut Vec<u8>) {
    let at = rng.usize(..bytes.len());
    match rng.u8(..4) {
        0 => bytes[at] ^= 1 << rng.u8(..8),
        1 => bytes[at] = rng.u8(..),
        2 => bytes.insert(at, rng.u8(..)),
        _ => _ = bytes.remove(at),
    }
}

fn load_and_run(model: Vec<u8>, inputs: &[TensorProto], options: RunOptions) -> Result<Vec<Value>> {
    let model = Model::from_bytes(model, &LoadOptions::default().interrupted_by(options.clone()))?;
    let inputs = inputs.iter().map(|input| Value::from_protobuf(input.encode_to_vec(), &ValueType::Unknown));
    let outputs = model.run_with(&inputs.collect::<Result<Vec<_>>>()?, &options)?;
    outputs.iter().zip(model.outputs()).try_for_each(|(output, info)| output.to_protobuf(info).map(drop))?;
    Ok(outputs)
}

/// Each seed makes one mutant.
fn fuzz(cases: &[Case], seeds: std::ops::Range<u64>) {
    set_memory_limit(Device::Cpu, Some(MEMORY_LIMIT)).unwrap();
    let (mut ran, mut panicked) = (0, Vec::new());
    for seed in seeds.clone() {
        let rng = &mut Rng::with_seed(seed);
        let mut case = cases[rng.usize(..cases.len())].clone();
        let damage_bytes = rng.u8(..4) == 0;
        for _ in 0..if damage_bytes { 0 } else { rng.u8(1..4) } {
            let donor = &cases[rng.usize(..cases.len())];
            mutate(rng, &mut case, donor);
        }
        redeclare_inputs(rng, &mut case);
        let mut bytes = case.model.encode_to_vec();
        (0..if damage_bytes { rng.u8(1..3) } else { 0 }).for_each(|_| damage(rng, &mut bytes));
        // After an abort or a hang, the last line printed is the culprit.
        println!("seed {seed}: {}", case.model.graph.as_ref().map_or("", |main| &main.name));
        let options = RunOptions::default().deadline(Instant::now() + Duration::from_millis(200));
        match catch_unwind(AssertUnwindSafe(|| load_and_run(bytes, &case.inputs, options))) {
            Ok(outcome) => ran += u64::from(outcome.is_ok()),
            Err(_) => panicked.push(seed),
        }
    }
    assert!(panicked.is_empty(), "these seeds panicked: {panicked:?}");
    assert!(ran > (seeds.end - seeds.start) / 20, "only {ran} mutants ran, so little beyond the parser was tested");
}

#[test]
fn mutants_are_refused_or_run() {
    alone(|| {
        let cases = built_in_cases();
        for case in &cases {
            load_and_run(case.model.encode_to_vec(), &case.inputs, RunOptions::default()).unwrap();
        }
        fuzz(&cases, 0..4000);
    });
}

#[test]
#[ignore = "takes minutes, and needs TEGULA_FUZZ_CASES; see docs/untrusted-models.md"]
fn mutants_of_a_corpus_are_refused_or_run() {
    let mut folders: Vec<_> =
        std::fs::read_dir(std::env::var("TEGULA_FUZZ_CASES").unwrap()).unwrap().flatten().collect();
    folders.sort_by_key(std::fs::DirEntry::path);
    let cases: Vec<Case> = folders.iter().filter_map(|folder| read_case(&folder.path())).collect();
    let seeds = std::env::var("TEGULA_FUZZ_SEEDS").unwrap_or("0..1000000".into());
    let (first, end) = seeds.split_once("..").unwrap();
    fuzz(&cases, first.parse().unwrap()..end.parse().unwrap());
}
