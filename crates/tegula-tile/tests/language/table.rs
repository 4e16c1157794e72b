//! The library by name, as a translator of another language calls it.

use std::cell::Cell;
use std::sync::LazyLock;

use tegula_core::{Result, Scalar};
use tegula_tile::builder::{self, Value as Number, constant, scalars};
use tegula_tile::ir::{Access, Op, Program, Reg, Register};
use tegula_tile::table::{Function, Table, Type};
use tegula_tile::{Argument, Call, Kernel};

use crate::host::assert_close;
use crate::prelude::*;

static TABLE: LazyLock<Table> = LazyLock::new(Table::default);

/// Reads the arguments from an array, and writes the results, and then the state if there is one, to another.
fn program(function: &Function) -> Program {
    let body = || {
        let [x, out] =
            [("x", Access::Read), ("out", Access::Write)].map(|(name, access)| scalars(name, DType::F64, 1, access));
        let next = Cell::new(0);
        let at = || [constant(next.replace(next.get() + 1), DType::I32)];
        let variable = |dtype| {
            builder::define(
                Op::Copy,
                &[x.read(&at()).cast(dtype).0],
                Register { mutable: true, ..Register::scalar(dtype) },
            )
        };
        let argument = |ty: &Type| Vec::from_iter((0..ty.scalars().1).map(|_| variable(ty.scalars().0)));
        let arguments: Vec<Vec<Reg>> = function.parameters.iter().map(argument).collect();
        let mut results = function.call(&arguments).unwrap().concat();
        results.extend(arguments.iter().flatten().take(function.advances_state.into()));
        next.set(0);
        results.into_iter().for_each(|reg| out.write(&at(), Number(reg)));
    };
    builder::record(function.name, &body).unwrap()
}

fn flat(value: impl Value) -> Vec<f64> {
    let Argument::<()>::Value(fields) = Argument::value(value) else { unreachable!() };
    fields.into_iter().map(Scalar::to).collect()
}

#[track_caller]
fn check(name: &str, arguments: &[&(Type, Vec<f64>)], expected: &[Vec<f64>]) {
    let function = TABLE.find(name, &Vec::from_iter(arguments.iter().map(|argument| argument.0))).unwrap();
    let x = Tensor::of(&Vec::from_iter(arguments.iter().flat_map(|argument| argument.1.clone()).chain([0.0])));
    let mut out = Tensor::blank(DType::F64, &[expected.concat().len()]);
    let kernel = Kernel::from_program(program(function)).unwrap();
    Launch::from(Call { kernel, arguments: vec![Argument::Read(&x), Argument::Write(&mut out)] }).elements(&[1]);
    assert_close(&out.to_vec(), &expected.concat(), 1e-6, 0.0);
}

#[test]
fn every_function_records_a_valid_program_that_cannot_fail() {
    for function in TABLE.functions() {
        let (program, what) = (program(function), format!("{}{:?}", function.name, function.parameters));
        program.verify().expect(&what);
        assert_eq!(program.reports(), function.name == "randi" && function.parameters.len() == 3, "{what}");
        assert!(std::ptr::eq(TABLE.find(function.name, &function.parameters).unwrap(), function), "{what}");
    }
}

#[test]
fn each_name_computes_what_the_compiled_copy_does() {
    const F64: DType = DType::F64;
    let (v, w) = (Vec3::new(1.0, -2.0, 0.5), Vec3::new(0.25, 3.0, -1.0));
    let m = Matrix([[2.0, 1.0, 0.0], [-1.0, 3.0, 0.5], [0.25, 0.0, -1.0]]);
    let (p, q) = (Quat::from_axis_angle(v.normalize(), 0.3), Quat::from_axis_angle(w.normalize(), 2.0));
    let (s, t) = (Transform::new(v, p), Transform::new(w, q));
    let [x, y, z] = [0.3, 2.75, 1.5].map(|x| (Type::Scalar(F64), vec![x]));
    let [tv, tw] = [v, w].map(|x| (Type::Vector(F64, 3), flat(x)));
    let tm = (Type::Matrix(F64, 3, 3), flat(m));
    let [tp, tq] = [p, q].map(|x| (Type::Quat(F64), flat(x)));
    let [ts, tt] = [s, t].map(|x| (Type::Transform(F64), flat(x)));

    check("smoothstep", &[&x, &y, &z], &[flat(smoothstep(0.3, 2.75, 1.5))]);
    check("determinant", &[&tm], &[flat(m.determinant())]);
    check("inverse", &[&tm], &[flat(m.inverse())]);
    check("svd3", &[&tm], &[flat(m.svd().0), flat(m.svd().1), flat(m.svd().2)]);
    check("mul", &[&tp, &tq], &[flat(p.compose(q))]);
    check("quat_from_axis_angle", &[&tv, &x], &[flat(Quat::from_axis_angle(v, 0.3))]);
    check("quat_to_axis_angle", &[&tq], &[flat(w.normalize()), vec![2.0]]);
    check("quat_to_matrix", &[&tq], &[flat(q.to_matrix())]);
    check("quat_inverse", &[&tq], &[flat(q.conjugate())]);
    check("quat_rotate", &[&tq, &tv], &[flat(q.rotate(v))]);
    check("quat_slerp", &[&tp, &tq, &x], &[flat(p.slerp(q, 0.3))]);
    check("mul", &[&ts, &tt], &[flat(s.compose(t))]);
    check("transform_inverse", &[&ts], &[flat(s.inverse())]);
    check("transform_point", &[&ts, &tw], &[flat(s.transform_point(w))]);
    check("transform_vector", &[&ts, &tw], &[flat(s.transform_vector(w))]);

    let (state, mut advanced) = ((Type::Scalar(DType::U32), vec![9.0]), 9);
    check("randn", &[&state], &[flat(randn(&mut advanced)), flat(advanced)]);
    check("rand_init", &[&state, &(Type::Scalar(DType::I32), vec![4.0])], &[flat(seed(9, 4))]);
    let point = Vec2::new(0.25_f32, -1.5);
    check("noise", &[&state, &(Type::Vector(DType::F32, 2), flat(point))], &[flat(noise(9, point))]);
}

#[test]
fn a_wrong_call_is_an_error_that_says_why() {
    fn message<T>(outcome: Result<T>) -> String {
        outcome.err().unwrap().to_string()
    }

    let [short, long] = [2, 3].map(|len| Type::Vector(DType::F32, len));
    assert_eq!(message(TABLE.find("curl", &[])), "kernels have no function `curl`");
    assert_eq!(message(TABLE.find("noise", &[short, long])), "there is no `noise` that takes (vec2<f32>, vec3<f32>)");

    let randf = TABLE.find("randf", &[Type::Scalar(DType::U32)]).unwrap();
    let body = || {
        assert!(message(randf.call(&[vec![constant(1, DType::I32).0]])).contains("takes (u32)"));
        assert!(message(randf.call(&[vec![constant(1, DType::U32).0]])).contains("must be a variable"));
    };
    builder::record("wrong", &body).unwrap();
}
