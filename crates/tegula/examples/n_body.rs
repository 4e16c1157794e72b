//! Gravity between all pairs of bodies, with tiles of vectors. An `[n, 3]` tensor binds as an array of `Vec3`.

use tegula::tile::{self, Array, Vec3};
use tegula::{DType, Result, ops};

const BLOCK: usize = 32;
/// Keeps the pull between close bodies finite, and that of a body on itself zero.
const SOFTENING: f32 = 0.01;

#[tegula::func]
fn pull(on: Vec3, from: Vec3, mass: f32) -> Vec3 {
    let apart = from - on;
    let nearness = (apart.length_squared() + SOFTENING).rsqrt();
    apart * (mass * nearness * nearness * nearness)
}

#[tegula::kernel]
fn accelerate(positions: &Array<Vec3, 1>, masses: &Array<f32, 1>, dt: f32, velocities: &mut Array<Vec3, 1>) {
    let [block] = tile::position();
    let own = positions.load(BLOCK, block * BLOCK);
    let mut acceleration = tile::zeros::<Vec3>(BLOCK);
    for start in (0..positions.len()).step_by(BLOCK) {
        // Beyond the last body the masses read as zero, so the padding pulls on nothing.
        let (others, masses) = (positions.load(BLOCK, start).shared(), masses.load(BLOCK, start).shared());
        acceleration += tile::from_fn([BLOCK, BLOCK], |[j, i]| pull(own[i], others[j], masses[j])).sum_axis(0);
    }
    velocities.store(velocities.load(BLOCK, block * BLOCK) + acceleration * dt, block * BLOCK);
}

/// With no tiles, this runs once for each body.
#[tegula::kernel]
fn drift(velocities: &Array<Vec3, 1>, dt: f32, positions: &mut Array<Vec3, 1>) {
    let [i] = tile::position();
    positions[i] += velocities[i] * dt;
}

fn main() -> Result<()> {
    let (bodies, dt) = (70_usize, 0.01);
    let mut positions = ops::randn([bodies, 3], Some(1), DType::F32)?;
    let mut velocities = ops::zeros([bodies, 3], DType::F32)?;
    let masses = ops::rand([bodies], Some(2), DType::F32)?;
    let (mut x, mut v, m) = (positions.to_vec::<f32>()?, vec![0.0; 3 * bodies], masses.to_vec::<f32>()?);

    for _ in 0..3 {
        accelerate(&positions, &masses, dt, &mut velocities).launch_tiled([bodies.div_ceil(BLOCK)], 32)?;
        drift(&velocities, dt, &mut positions).launch([bodies])?;

        for (i, j) in (0..bodies).flat_map(|i| (0..bodies).map(move |j| (i, j))) {
            let apart = [0, 1, 2].map(|axis| x[3 * j + axis] - x[3 * i + axis]);
            let strength = m[j] * (apart.iter().map(|d| d * d).sum::<f32>() + SOFTENING).powf(-1.5);
            (0..3).for_each(|axis| v[3 * i + axis] += apart[axis] * strength * dt);
        }
        x.iter_mut().zip(&v).for_each(|(x, v)| *x += v * dt);
    }
    assert!(velocities.to_vec::<f32>()?.iter().zip(&v).all(|(got, expected)| (got - expected).abs() < 1e-4));
    assert!(positions.to_vec::<f32>()?.iter().zip(&x).all(|(got, expected)| (got - expected).abs() < 1e-5));
    println!("{bodies} bodies moved as plain loops move them");
    Ok(())
}
