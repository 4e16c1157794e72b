//! Fills, tensor extents, a stream, an error code, and a graph that is traced once and run at any size.

use tegula::{DType, Device, Status, Stream, Tensor, TensorSpec, ops, shape, trace};

pub fn main() -> tegula::Result<()> {
    let big = (1_i64 << 53) + 1;
    assert_eq!(ops::full([2], big, DType::I64)?.to_vec::<i64>()?, [big, big]);

    // An extent is an integer or a 0-D integer tensor; the fill is a scalar or a tensor that broadcasts.
    let stream = Stream::new(Device::Cpu)?;
    let rows = Tensor::from_slice(&[2_i32], shape![])?;
    let row = Tensor::from_slice(&[1.0_f32, 2.0], [2])?;
    let tiled = ops::full(shape![&rows, 2], &row, DType::F32.on(&stream))?;
    assert_eq!(tiled.to_vec::<f32>()?, [1.0, 2.0, 1.0, 2.0]);

    let mut buffer = ops::empty([3], DType::Bool)?;
    ops::fill_(&mut buffer, true)?;
    assert_eq!(buffer.to_vec::<bool>()?, Tensor::full([3], true, DType::Bool)?.to_vec::<bool>()?);

    let error = ops::empty([2, -1], DType::F32).unwrap_err();
    assert_eq!((error.status(), error.code_name()), (Status::InvalidArgument, "NEGATIVE_EXTENT"));

    // Traced once, run at any size.
    let inputs = [TensorSpec::new("x", DType::F32, shape!["batch"]), TensorSpec::new("n", DType::I64, shape![])];
    let graph = trace(&inputs, |t| Ok(vec![ops::full(shape![&t[1], &ops::size(&t[0], 0)?], &t[0], DType::F32)?]))?;
    let model = graph.compile(Device::Cpu)?;
    for n in [0_i64, 3] {
        let outputs = model.run(&[row.clone(), Tensor::from_slice(&[n], shape![])?])?;
        assert_eq!(outputs[0].to_vec::<f32>()?, [1.0, 2.0].repeat(n as usize));
    }
    Ok(())
}
