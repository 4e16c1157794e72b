//! Each kind of value, into a model and out of it.

use half::f16;
use ort::memory::{AllocationDevice, Allocator, AllocatorType, MemoryInfo, MemoryType};
use ort::value::{Map, Sequence, Tensor, TensorRef};
use ort::{Result, inputs};
use serde_json::{Value as Json, json};

use crate::{Models, Trial, describe};

pub const TRIALS: &[Trial] = &[
    ("element types", element_types),
    ("scalars and empty tensors", scalars),
    ("strings", strings),
    ("sequences", sequences),
    ("maps out", maps_out),
    ("maps in", maps_in),
    ("allocators", allocators),
    ("copies", copies),
    ("outputs have memory of their own", own_memory),
];

fn element_types(models: &Models) -> Result<Json> {
    macro_rules! pairs {
        ($($pair:expr),*) => { inputs![$(Tensor::from_array(([2], $pair.to_vec()))?),*] };
    }
    describe::outputs(&models.open("types")?.run(pairs![
        [1.5f32, -2.0],
        [0.1f64, 1e300],
        [f16::MAX, f16::NEG_ONE],
        [true, false],
        [i8::MIN, i8::MAX],
        [i16::MIN, i16::MAX],
        [i32::MIN, i32::MAX],
        [i64::MIN, i64::MAX],
        [0, u8::MAX],
        [0, u16::MAX],
        [0, u32::MAX],
        [0, u64::MAX]
    ])?)
}

fn scalars(models: &Models) -> Result<Json> {
    let (x, y) = (Tensor::from_array(((), vec![3f32]))?, Tensor::<f32>::from_array(([0, 2], vec![]))?);
    describe::outputs(&models.open("scalar")?.run(inputs![x, y])?)
}

fn strings(models: &Models) -> Result<Json> {
    let words = Tensor::from_string_array(([2, 2], &["tile", "", "屋根", "slate"][..]))?;
    let suffix = Tensor::from_string_array(([1], &["→"][..]))?;
    describe::outputs(&models.open("strings")?.run(inputs![words, suffix])?)
}

fn sequences(models: &Models) -> Result<Json> {
    let row = |first: f32| Tensor::from_array(([2], vec![first, first + 1.0]));
    let mut session = models.open("sequences")?;
    let (rows, last) = (Sequence::new([row(1.0)?, row(3.0)?])?, row(5.0)?);
    let longer = session.run(inputs![&rows, &last])?.remove("longer");
    describe::outputs(&session.run(inputs![longer.expect("an output"), row(7.0)?])?)
}

fn maps_out(models: &Models) -> Result<Json> {
    let x = Tensor::from_array(([3, 2], vec![2f32, -1.0, 0.0, 3.0, 1.0, 1.0]))?;
    describe::outputs(&models.open("classifier")?.run(inputs![x])?)
}

fn maps_in(models: &Models) -> Result<Json> {
    let features = [("pitch", 35f32), ("age", 80.0), ("colour", 1.0)];
    let features = Map::<String, f32>::new(features.map(|(key, value)| (key.to_string(), value)))?;
    let read_back = features.extract_key_values();
    Ok(json!([read_back, describe::outputs(&models.open("dictionary")?.run(inputs![features])?)?]))
}

fn allocators(models: &Models) -> Result<Json> {
    let mut session = models.open("perceptron")?;
    let memory = MemoryInfo::new(AllocationDevice::CPU, 0, AllocatorType::Device, MemoryType::Default)?;
    let mut results = Vec::new();
    for allocator in [Allocator::default(), Allocator::new(&session, memory)?] {
        assert!(!allocator.alloc::<f32>(100)?.as_ptr().is_null());
        let mut x = Tensor::<f32>::new(&allocator, [2i64, 4])?;
        x.extract_tensor_mut().1.fill(0.5);
        x[[1, 2]] = -3.0;
        let memory = x.memory_info();
        let facts = json!([x.size(), memory.allocation_device().as_str(), memory.is_cpu_accessible()]);
        results.push(json!([facts, describe::outputs(&session.run(inputs![x])?)?]));
    }
    Ok(json!(results))
}

/// The crate copies a tensor by running a model, which it keeps in ONNX Runtime's own format.
fn copies(_: &Models) -> Result<Json> {
    let mut original = Tensor::from_array(([2, 2], vec![1i64, 2, 3, 4]))?;
    let (cloned, mut target) = (original.clone(), Tensor::<i64>::new(&Allocator::default(), [2i64, 2])?);
    original.copy_into(&mut target)?;
    original.extract_tensor_mut().1.fill(0);
    let words = Tensor::from_string_array(([2], &["clay", "slate"][..]))?.clone();
    let scalar = Tensor::from_array(((), vec![1.5f32]))?.clone();
    [cloned.into_dyn(), target.into_dyn(), words.into_dyn(), scalar.into_dyn()].iter().map(describe::value).collect()
}

fn own_memory(models: &Models) -> Result<Json> {
    let mut session = models.open("echo")?;
    let mut x = [3f32, 4.0];
    let mut first = session.run(inputs![TensorRef::from_array_view(([2], &x[..]))?])?;
    first["weight"].try_extract_tensor_mut::<f32>()?.1.fill(-1.0);
    first["size"].try_extract_tensor_mut::<i64>()?.1.fill(-1);
    let kept = first.remove("same").expect("an output");
    drop(first);
    x.fill(5.0);
    let second = describe::outputs(&session.run(inputs![TensorRef::from_array_view(([2], &x[..]))?])?)?;
    drop(session);
    Ok(json!([describe::value(&kept)?, second]))
}
