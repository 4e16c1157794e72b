//! Chains of the functions of floats that models are made of.

use std::fmt::Write;

use tegula_core::{DType, Result};
use tegula_device::Array;
use tegula_graph::Op;
use tegula_graph::op::{Binary, Instruction, Unary};

use super::launch::{Launch, VECTOR_BYTES, formula, is_f32_or_half};
use super::walk::Walk;
use crate::ops::Queue;
use crate::ops::call::host_scalar;

const SOURCE: &str = concat!(include_str!("walk.cu"), include_str!("elementwise.cu"));

pub fn run(queue: &Queue, program: &[Instruction], inputs: &[&Array], out: &Array) -> Result<bool> {
    let mut dtypes = inputs.iter().chain([&out]).map(|x| x.dtype()).chain(program.iter().map(|step| step.dtype));
    if !queue.stream.gpu().runs_handwritten() || !dtypes.all(is_f32_or_half) {
        return Ok(false);
    }
    let (mut arrays, mut given, mut names) = (vec![], vec![], vec![]);
    for &x in inputs {
        if let Some(number) = host_scalar(x) {
            names.push(format!("given[{}]", given.len()));
            given.push(number.to::<f32>());
        } else {
            names.push(format!("values[{}]", arrays.len()));
            arrays.push(x);
        }
    }
    let layouts = Vec::from_iter(arrays.iter().chain([&out]).map(|x| x.layout().broadcast(out.sizes())));
    let (Some(body), Some(mut walk), false) =
        (body(program, names, out.dtype()), Walk::new(&layouts), arrays.is_empty())
    else {
        return Ok(false);
    };
    let arrays = arrays.into_iter().map(|x| queue.on_device(x)).collect::<Result<Vec<_>>>()?;
    let run = VECTOR_BYTES / arrays.iter().map(|x| x.dtype().size()).fold(out.dtype().size(), usize::min);
    let mut operands = arrays.iter().enumerate();
    if operands.all(|(index, x)| walk.repeats(index) || walk.has_vectors(index, x))
        && walk.has_vectors(arrays.len(), out)
    {
        walk.take_runs(run);
    }

    let mut launch = Launch::new(queue, "elementwise", SOURCE);
    launch
        .element("T", out.dtype())
        .constant("RUN", run)
        .constant("ARRAYS", arrays.len())
        .constant("GIVEN", given.len());
    let mut each_array = String::from("#define EACH_ARRAY(F)");
    for (index, x) in arrays.iter().enumerate() {
        _ = write!(each_array, " F({index}, {})", x.dtype());
        launch.read(x)?;
    }
    launch.write(out)?.declare(&each_array);
    launch.declare(&format!("INLINE f32 compute(const f32* values, const f32* given) {{\n{body}}}"));
    for number in given.into_iter().chain([0.0]) {
        launch.float(number);
    }
    walk.run(launch).map(|()| true)
}

/// The statements that compute the program from values of these names. It is `None` if it has another function.
fn body(program: &[Instruction], mut names: Vec<String>, stored: DType) -> Option<String> {
    let mut body = String::new();
    for (index, Instruction { op, operands, dtype }) in program.iter().enumerate() {
        let operands = Vec::from_iter(operands.iter().map(|&operand| names[operand].as_str()));
        let value = match (op, &operands[..]) {
            (Op::Cast(_), [x]) => (*x).to_owned(),
            (Op::Unary(Unary::Gelu), [x]) if *dtype != DType::F32 => format!("gelu_16_bits({x})"),
            (Op::Unary(function), [x]) => formula(*function, x)?,
            (Op::Binary(Binary::Add), [a, b]) => format!("{a} + {b}"),
            (Op::Binary(Binary::Sub), [a, b]) => format!("{a} - {b}"),
            (Op::Binary(Binary::Mul), [a, b]) => format!("{a} * {b}"),
            (Op::Binary(Binary::Div), [a, b]) => format!("{a} / {b}"),
            (Op::Binary(Binary::Maximum), [a, b]) => format!("maximum({a}, {b})"),
            (Op::Binary(Binary::Minimum), [a, b]) => format!("minimum({a}, {b})"),
            _ => return None,
        };
        // Each intermediate result is rounded as if it had been stored. The final store rounds the last one.
        _ = match index + 1 == program.len() && *dtype == stored {
            true => writeln!(body, "  const f32 step{index} = {value};"),
            false => writeln!(body, "  const f32 step{index} = widen(narrow<{dtype}>({value}));"),
        };
        names.push(format!("step{index}"));
    }
    Some(format!("{body}  return {};\n", names.last()?))
}
