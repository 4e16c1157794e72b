//! Trees and meshes on the default device. `tegula-tile` holds their queries to brute force.

use tegula::tile::{self, Array, Bvh, BvhNode, Mesh, Vec3};
use tegula::{DType, Result, Tensor, ops};

fn vectors(values: &[[f32; 3]]) -> Result<Tensor> {
    Tensor::from_slice(values.as_flattened(), [values.len(), 3])?.to(())
}

/// Box `i` is the cube of side 1 that starts at `first + 2i` on the first axis.
fn row_of_boxes(count: usize, first: f32) -> Result<[Tensor; 2]> {
    let corners = |at: f32| vectors(&Vec::from_iter((0..count).map(|i| [first + 2.0 * i as f32 + at, at, at])));
    Ok([corners(0.0)?, corners(1.0)?])
}

#[tegula::kernel]
fn mark(tree: &Array<BvhNode, 1>, group: i32, marks: &mut Array<i32, 1>) {
    let mut query = tree.query_box(Vec3::new(20.5, 0.0, 0.0), Vec3::new(120.0, 9.0, 9.0));
    query.restrict(tree, tree.group_root(group));
    loop {
        let items = query.next_tile::<32>(tree);
        if items.max() < 0 {
            break;
        }
        tile::for_each(32, |[lane]| {
            if items[lane] >= 0 {
                marks[items[lane]] += 1;
            }
        });
    }
}

fn marked(tree: &Bvh, group: i32) -> Result<Vec<usize>> {
    let mut marks = ops::zeros([100], DType::I32)?;
    mark(tree.nodes(), group, &mut marks).launch_tiled([1], 32)?;
    Ok(marks.to_vec::<i32>()?.into_iter().enumerate().flat_map(|(item, count)| vec![item; count as usize]).collect())
}

#[test]
fn a_block_finds_boxes_by_group_and_after_a_refit() -> Result<()> {
    let [lowers, uppers] = row_of_boxes(100, 0.0)?;
    let mut tree = Bvh::grouped(&lowers, &uppers, &Tensor::from_slice(&[0, 5].repeat(50), [100])?)?;
    assert_eq!(tree.nodes().device(), lowers.device());
    assert_eq!(marked(&tree, -1)?, Vec::from_iter(10..=60));
    assert_eq!(marked(&tree, 5)?, Vec::from_iter((11..60).step_by(2)));

    let [lowers, uppers] = row_of_boxes(100, 100.0)?;
    tree.refit(&lowers, &uppers)?;
    assert_eq!(marked(&tree, -1)?, Vec::from_iter(0..=10));

    let [lowers, uppers] = row_of_boxes(0, 0.0)?;
    assert!(marked(&Bvh::new(&lowers, &uppers)?, -1)?.is_empty());
    Ok(())
}

#[tegula::kernel]
fn look_down(tree: &Array<BvhNode, 1>, points: &Array<Vec3, 1>, indices: &Array<i32, 1>, out: &mut Array<Vec3, 1>) {
    let start = Vec3::new(0.25, 0.75, 3.0);
    let hit = tree.query_ray(start, Vec3::new(0.0, 0.0, -2.0), 9.0).first_hit(tree, points, indices);
    out[0] = Vec3::new(hit.point.face as f32, hit.t, hit.normal.z);
    out[1] = tree.closest_point(points, indices, start + Vec3::new(-4.0, 0.0, 0.0), 9.0).position;
}

#[test]
fn a_mesh_follows_its_points() -> Result<()> {
    let square = |z: f32| vectors(&[[0.0, 0.0, z], [1.0, 0.0, z], [1.0, 1.0, z], [0.0, 1.0, z]]);
    let seen = |mesh: &Mesh| {
        let mut out = ops::zeros([2, 3], DType::F32)?;
        look_down(mesh.nodes(), mesh.points(), mesh.indices(), &mut out).launch([1])?;
        out.to_vec::<f32>()
    };
    let mut mesh = Mesh::new(&square(0.0)?, &Tensor::from_slice(&[0, 1, 2, 0, 2, 3], [2, 3])?)?;
    assert_eq!(seen(&mesh)?, [1.0, 1.5, 1.0, 0.0, 0.75, 0.0]);
    mesh.refit(&square(2.0)?)?;
    assert_eq!(seen(&mesh)?, [1.0, 0.5, 1.0, 0.0, 0.75, 2.0]);
    Ok(())
}

#[test]
fn bad_input_is_an_error_that_names_it() -> Result<()> {
    fn message<T>(outcome: Result<T>) -> String {
        outcome.err().unwrap().to_string()
    }

    let ([lowers, uppers], [few, _]) = (row_of_boxes(3, 0.0)?, row_of_boxes(2, 0.0)?);
    let indices = |values: &[i32]| Tensor::from_slice(values, [values.len()]);
    assert_eq!(message(Bvh::new(&lowers, &few)), "`lowers` is f32[3, 3], but `uppers` is f32[2, 3]");
    assert_eq!(message(Bvh::new(&lowers, &uppers.cast(DType::I32)?)), "`uppers` must be f32[n, 3], not i32[3, 3]");
    assert_eq!(message(Bvh::grouped(&lowers, &uppers, &indices(&[0])?)), "`groups` must be i32[3], not i32[1]");
    assert_eq!(message(Bvh::new(&lowers, &uppers)?.refit(&few, &few)), "a tree of 3 boxes cannot be refitted to 2");
    assert!(message(Mesh::new(&lowers, &indices(&[0, 1])?)).contains("three i32 for each face"));
    assert_eq!(message(Mesh::new(&few, &indices(&[0, 1, -1])?)), "face 0 has the index -1, but the mesh has 2 points");
    let vast = Tensor::scalar(0.0_f32).broadcast_to([1_usize << 30, 3])?;
    assert!(message(Bvh::new(&vast, &vast)).contains("at most 536870912 items"));
    Ok(())
}
