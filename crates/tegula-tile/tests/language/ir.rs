//! The printer and the verifier.

use tegula_tile::ir::{Access, Label, Op, Program, Reg};

use crate::prelude::*;

#[kernel]
fn halve_until(x: &mut Array<f32, 1>, limit: f32) {
    let [block] = tile::position();
    let mut t = x.load(8, 8 * block).shared();
    while t.max() > limit {
        t *= 0.5;
    }
    x.store(t, 8 * block);
}

fn program() -> Program {
    halve_until(&mut Tensor::of(&[0.0_f32]), 1.0).program().as_ref().clone()
}

#[test]
fn a_program_prints() {
    assert_eq!(program().to_string(), include_str!("halve_until.ir"));
    let mut x = Tensor::of(&[8.0_f32, 1.0]);
    halve_until(&mut x, 3.0).blocks(&[1]);
    assert_eq!(x.to_vec::<f32>(), [2.0, 0.25]);
}

#[test]
fn the_verifier_refuses_damage() {
    fn position(program: &Program, wanted: fn(&Op) -> bool) -> usize {
        program.body.instructions.iter().position(|instruction| wanted(&instruction.op)).unwrap()
    }
    type Damage = fn(&mut Program);
    let damages: [(&str, Damage); 6] = [
        ("undefined register", |program| _ = program.body.instructions.remove(0)),
        ("defines a register again", |program| {
            program.body.instructions.insert(1, program.body.instructions[1].clone())
        }),
        ("Store", |program| program.parameters[0].access = Access::Read),
        ("Assign", |program| program.registers.iter_mut().for_each(|register| register.mutable = false)),
        ("Load", |program| {
            let load = position(program, |op| matches!(op, Op::Load(_)));
            program.body.instructions[load].operands[1] = Reg(0);
        }),
        ("outside its scope", |program| {
            let scope = position(program, |op| matches!(op, Op::Scope(_)));
            program.body.instructions[scope].op = Op::Scope(Label(999));
        }),
    ];
    program().verify().unwrap();
    for (words, damage) in damages {
        let mut program = program();
        damage(&mut program);
        let message = program.verify().unwrap_err().to_string();
        assert!(message.contains(words) && message.contains("ir.rs:"), "{words}: {message}");
    }
}

#[test]
fn an_element_is_a_blocks_own_only_if_every_write_names_the_block_alike() {
    #[kernel]
    fn run(
        own: &mut Array<f32, 3>,
        row: &mut Array<f32, 2>,
        crossed: &mut Array<f32, 2>,
        shifted: &mut Array<f32, 1>,
        stored: &mut Array<f32, 1>,
        moving: &mut Array<f32, 1>,
    ) {
        let [i, j] = tile::position();
        own.store(tile::zeros(4), [j, i, 0]);
        tile::for_each(4, |[k]| {
            own[[j, i, k]] += 1.0;
            row[[i, k / 2]] += 1.0;
        });
        crossed[[i, j]] += 1.0;
        crossed[[j, i]] += 1.0;
        shifted[i] += 1.0;
        shifted.atomic_add(i + 1, 1.0);
        stored[i] += 1.0;
        stored.store(tile::zeros(4), i);
        let mut at = i;
        while at > 0 {
            moving[at] += 1.0;
            at -= 1;
        }
    }

    let [a, b, c, d, e, f] = &mut [(); 6].map(|()| Tensor::of(&[0.0_f32]));
    let found = run(a, b, c, d, e, f).program().ownership();
    let found = found.iter().map(|of| [of.separates_blocks(0), of.separates_blocks(1), of.separates_lanes()]);
    let shared = [false, false, true];
    assert_eq!(Vec::from_iter(found), [[true; 3], [true, false, false], shared, shared, shared, shared]);
}

#[test]
fn tiles_are_apart_if_each_starts_at_its_blocks_position_times_its_extent() {
    #[kernel]
    fn run(abutting: &mut Array<f32, 2>, overlapping: &mut Array<f32, 2>, mixed: &mut Array<f32, 1>) {
        let [i, j] = tile::position();
        abutting.store(tile::zeros([2, 4]), [i * 2, 4 * j]);
        overlapping.store(tile::zeros([2, 4]), [i * 2, j * 3]);
        mixed.store(tile::zeros(2), i * 2);
        mixed.store(tile::zeros(4), i * 4);
    }

    let [a, b, c] = &mut [(); 3].map(|()| Tensor::of(&[0.0_f32]));
    let found = run(a, b, c).program().ownership();
    let found = found.iter().map(|of| [of.separates_blocks(0), of.separates_blocks(1)]);
    assert_eq!(Vec::from_iter(found), [[true; 2], [true, false], [false; 2]]);
}
