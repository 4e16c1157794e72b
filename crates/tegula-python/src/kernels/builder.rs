//! The builder of tile IR. A register is its number.

use std::cell::OnceCell;
use std::sync::LazyLock;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use tegula::bindings::kernels::builder::{self, Value};
use tegula::bindings::kernels::ir::{
    self, Access, ElementLayout, Location, Op, Parameter, Program, Reg, Register, Unary,
};
use tegula::bindings::kernels::table::{Table, Type};
use tegula::{DType, Scalar};

use super::derivative::Derivative;
use super::kernel::Kernel;
use crate::call::exception;
use crate::convert::{item, read};

/// Records into the program that this thread is building, inside `record`.
#[pyclass(frozen, module = "tegula._native")]
pub struct Builder;

/// Instructions that have yet to join an operation, which takes them.
#[pyclass(module = "tegula._native")]
pub struct Region(ir::Region);

#[pymethods]
impl Region {
    /// Whether it only computes scalars, and so can run whether or not it is wanted.
    fn is_arithmetic(&self) -> bool {
        let is_scalar = |&reg: &Reg| !builder::register(reg).is_tile();
        self.0.instructions.iter().all(|ir::Instruction { op, results, .. }| {
            op.is_arithmetic() || op.is_given() || *op == Op::Copy && results.iter().all(is_scalar)
        })
    }
}

fn registers(numbers: Vec<usize>) -> Vec<Reg> {
    numbers.into_iter().map(Reg).collect()
}

/// The program, and what `body` returns.
fn record<'py>(
    name: &str,
    body: &Bound<'py, PyAny>,
    lanes: Option<(usize, usize)>,
) -> PyResult<(Program, Bound<'py, PyAny>)> {
    let outcome = OnceCell::new();
    let recorded = builder::record(name, &|| _ = outcome.set(body.call0()));
    let returned = outcome.into_inner().expect("`record` calls the body")?;
    let mut program = recorded.and_then(|program| program.verify().map(|()| program)).map_err(exception)?;
    program.tidy();
    if let Some((axis, lanes)) = lanes {
        program = program.gather_threads(axis, lanes);
        program.tidy();
    }
    Ok((program, returned))
}

#[pymethods]
impl Builder {
    /// With `lanes`, an axis and its extent, `body` records the program of one thread of a block.
    #[staticmethod]
    fn record(name: &str, body: &Bound<'_, PyAny>, lanes: Option<(usize, usize)>) -> PyResult<Kernel> {
        Kernel::new(record(name, body, lanes)?.0).map_err(exception)
    }

    /// As `record`. `body` gives each array that has a gradient, with the parameter that holds that.
    #[staticmethod]
    fn differentiate(name: &str, body: &Bound<'_, PyAny>, lanes: Option<(usize, usize)>) -> PyResult<Derivative> {
        let (program, gradients) = record(name, body, lanes)?;
        Derivative::new(program, gradients.extract()?).map_err(exception)
    }

    #[staticmethod]
    fn locate(file: &str, line: u32, column: u32) {
        builder::with(|builder| {
            let own = &builder.location.file;
            let file = if **own == *file { own.clone() } else { file.into() };
            builder.location = Location { file, line, column, access: 0 };
        });
    }

    /// An element is its size, its alignment, the offset and type of each field, and its axes. A value has no `rank`.
    #[staticmethod]
    fn parameter(name: &str, element: &Bound<'_, PyAny>, rank: Option<usize>) -> PyResult<usize> {
        let field = |pair: PyResult<Bound<'_, PyAny>>| pair.and_then(|pair| Ok((item(&pair, 0)?, item(&pair, 1)?)));
        let fields = element.get_item(2)?.try_iter()?.map(field).collect::<PyResult<_>>()?;
        let element = ElementLayout::new(item(element, 0)?, item(element, 1)?, fields, item(element, 3)?);
        let (access, rank) = rank.map_or((Access::Value, 0), |rank| (Access::Write, rank));
        Ok(builder::add_parameter(Parameter { name: name.into(), element: element.map_err(exception)?, rank, access }))
    }

    #[staticmethod]
    fn declare(dtype: &Bound<'_, PyAny>, extents: Vec<usize>) -> PyResult<usize> {
        Ok(builder::declare(Register::new(read(dtype)?, &extents)).0)
    }

    /// Lets instructions change a register. That may be decided after its definition, unless it is a constant.
    #[staticmethod]
    fn make_mutable(reg: usize) {
        builder::with(|builder| builder.program.registers[reg].mutable = true);
    }

    #[staticmethod]
    fn label() -> usize {
        builder::label().0
    }

    /// What `body` records. It gives the region's results.
    #[staticmethod]
    fn region(body: &Bound<'_, PyAny>, parameters: Vec<usize>) -> PyResult<Region> {
        let (region, results) = builder::region(|| body.call0());
        let results: Option<Vec<usize>> = results?.extract()?;
        Ok(Region(ir::Region {
            parameters: registers(parameters),
            results: registers(results.unwrap_or_default()),
            ..region
        }))
    }

    /// Adds the instructions of a region to the one that is open.
    #[staticmethod]
    fn extend(mut region: PyRefMut<'_, Region>) {
        builder::extend(std::mem::take(&mut region.0.instructions));
    }

    #[staticmethod]
    fn push(
        op: &Bound<'_, PyAny>,
        operands: Vec<usize>,
        regions: Vec<PyRefMut<'_, Region>>,
        results: Vec<usize>,
    ) -> PyResult<()> {
        let regions = regions.into_iter().map(|mut region| std::mem::take(&mut region.0)).collect();
        read(op).map(|op: Op| builder::push(op, &registers(operands), regions, &registers(results)))
    }

    #[staticmethod]
    fn constant(dtype: &Bound<'_, PyAny>, value: &Bound<'_, PyAny>) -> PyResult<usize> {
        Ok(builder::literal(read(dtype)?, read(value)?).0)
    }

    /// The value of a constant.
    #[staticmethod]
    fn known(py: Python<'_>, reg: usize) -> PyResult<Py<PyAny>> {
        match builder::known(Reg(reg)) {
            Some(Scalar::Bool(value)) => value.into_py_any(py),
            Some(Scalar::Int(value)) => value.into_py_any(py),
            Some(Scalar::UInt(value)) => value.into_py_any(py),
            Some(value) => value.to::<f64>().into_py_any(py),
            None => Ok(py.None()),
        }
    }

    #[staticmethod]
    fn unary(function: &Bound<'_, PyAny>, x: usize) -> PyResult<usize> {
        let (function, x): (Unary, _) = (read(function)?, Value(Reg(x)));
        Ok(match builder::known(x.0) {
            Some(value) => x.like(function.evaluate(x.dtype(), value)).0.0,
            None => x.unary(function).0.0,
        })
    }

    #[staticmethod]
    fn binary(function: &Bound<'_, PyAny>, a: usize, b: usize) -> PyResult<usize> {
        Ok(builder::binary(read(function)?, Reg(a), Reg(b)).0)
    }

    #[staticmethod]
    fn compare(comparison: &Bound<'_, PyAny>, a: usize, b: usize) -> PyResult<usize> {
        Ok(builder::compare(read(comparison)?, Reg(a), Reg(b)).0)
    }

    #[staticmethod]
    fn cast(x: usize, dtype: &Bound<'_, PyAny>) -> PyResult<usize> {
        Ok(builder::cast(Reg(x), read(dtype)?).0)
    }

    #[staticmethod]
    fn select(condition: usize, yes: usize, no: usize) -> usize {
        builder::select(Reg(condition), Reg(yes), Reg(no)).0
    }

    #[staticmethod]
    fn check_index(index: Vec<usize>, extents: Vec<usize>) {
        builder::check_index(&registers(index), &registers(extents));
    }

    /// Calls a function of the library that Rust's kernels have, if there is one for these types. A type is its kind,
    /// its scalars' type, and its shape.
    #[staticmethod]
    fn call(
        name: &str,
        types: Vec<(String, Bound<'_, PyAny>, Vec<usize>)>,
        arguments: Vec<Vec<usize>>,
    ) -> PyResult<Option<Vec<Vec<usize>>>> {
        static TABLE: LazyLock<Table> = LazyLock::new(Table::default);
        let describe = |(kind, dtype, shape): &(String, Bound<'_, PyAny>, Vec<usize>)| {
            read(dtype).map(|dtype: DType| match (&**kind, &shape[..]) {
                ("quaternion", _) => Type::Quat(dtype),
                ("transformation", _) => Type::Transform(dtype),
                (_, &[rows, columns]) => Type::Matrix(dtype, rows, columns),
                (_, &[len]) => Type::Vector(dtype, len),
                _ => Type::Scalar(dtype),
            })
        };
        let types = types.iter().map(describe).collect::<PyResult<Vec<_>>>()?;
        let arguments = Vec::from_iter(arguments.into_iter().map(registers));
        let Ok(function) = TABLE.find(name, &types) else { return Ok(None) };
        let results = function.call(&arguments).map_err(exception)?;
        Ok(Some(results.into_iter().map(|result| result.into_iter().map(|reg| reg.0).collect()).collect()))
    }
}
