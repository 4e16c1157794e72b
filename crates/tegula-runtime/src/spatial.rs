//! Trees of boxes and of triangles, for kernels to query. They are built on the CPU, whichever device holds them.

use tegula_core::{DType, Result, ensure, error};
use tegula_tile::language::BvhNode;
use tegula_tile::tree::{self, Corners};

use crate::{Device, Tensor};

const NODE_WORDS: usize = size_of::<BvhNode>() / size_of::<u32>();

/// A bounding volume hierarchy: a tree in which a kernel quickly finds the boxes that a box or a ray meets.
///
/// Box `i` reaches from `lowers[i]` to `uppers[i]`, which are `f32` tensors of shape `[n, 3]`. One that is inside out or
/// has a NaN is empty, and no query finds it.
#[derive(Clone, Debug)]
pub struct Bvh {
    nodes: Tensor,
}

impl Bvh {
    /// Builds the tree, on the device of `lowers`. It waits for the tensors' values.
    pub fn new(lowers: &Tensor, uppers: &Tensor) -> Result<Bvh> {
        Bvh::build(&boxes(lowers, uppers)?, None, lowers.device())
    }

    /// As [`new`](Self::new), with an `i32` group for each box. A query can be confined to one group.
    pub fn grouped(lowers: &Tensor, uppers: &Tensor, groups: &Tensor) -> Result<Bvh> {
        Bvh::build(&boxes(lowers, uppers)?, Some(groups), lowers.device())
    }

    /// Moves the boxes, and keeps the tree's shape. That is quicker than a new tree, but queries slow down as boxes
    /// leave their neighbours.
    pub fn refit(&mut self, lowers: &Tensor, uppers: &Tensor) -> Result<()> {
        self.fit(&boxes(lowers, uppers)?)
    }

    /// The argument for a kernel's `&Array<BvhNode, 1>`.
    pub fn nodes(&self) -> &Tensor {
        &self.nodes
    }

    fn build(boxes: &[Corners], groups: Option<&Tensor>, device: Device) -> Result<Bvh> {
        let count = boxes.len();
        let groups = groups.map(|groups| {
            let fits = groups.dtype() == DType::I32 && groups.sizes()? == [count];
            ensure!(fits, ShapeMismatch, "`groups` must be i32[{count}], not {}", groups.tensor_type());
            groups.to_vec::<i32>()
        });
        Bvh::on(device, &tree::build(boxes, groups.transpose()?.as_deref()))
    }

    fn fit(&mut self, boxes: &[Corners]) -> Result<()> {
        let mut words = self.nodes.to_vec::<u32>()?;
        let nodes: &mut [BvhNode] = bytemuck::cast_slice_mut(&mut words);
        let (count, given) = (nodes.len().div_ceil(2), boxes.len());
        ensure!(count == given, ShapeMismatch, "a tree of {count} boxes cannot be refitted to {given}");
        tree::refit(nodes, boxes);
        *self = Bvh::on(self.nodes.device(), nodes)?;
        Ok(())
    }

    fn on(device: Device, nodes: &[BvhNode]) -> Result<Bvh> {
        let on_host = Tensor::from_bytes(bytemuck::cast_slice(nodes), [nodes.len(), NODE_WORDS], DType::U32)?;
        Ok(Bvh { nodes: on_host.to(device)? })
    }
}

/// A triangle mesh with the tree of its faces, in which a kernel quickly finds the closest point or a ray's first hit.
///
/// `points` is an `f32` tensor of shape `[n, 3]`. `indices` is an `i32` tensor with three for each face, of shape
/// `[faces, 3]` or flat. No query finds a face with a corner that is not finite.
#[derive(Clone, Debug)]
pub struct Mesh {
    tree: Bvh,
    points: Tensor,
    indices: Tensor,
}

impl Mesh {
    /// Builds the tree, on the device of `points`. It waits for the tensors' values.
    pub fn new(points: &Tensor, indices: &Tensor) -> Result<Mesh> {
        Mesh::build(points, indices, None)
    }

    /// As [`new`](Self::new), with an `i32` group for each face.
    pub fn grouped(points: &Tensor, indices: &Tensor, groups: &Tensor) -> Result<Mesh> {
        Mesh::build(points, indices, Some(groups))
    }

    /// Moves the points, and [refits](Bvh::refit) the tree.
    pub fn refit(&mut self, points: &Tensor) -> Result<()> {
        let moved = points.to(self.points.device())?;
        self.tree.fit(&faces(points, &self.indices)?)?;
        self.points = moved;
        Ok(())
    }

    /// The argument for a kernel's `&Array<BvhNode, 1>`.
    pub fn nodes(&self) -> &Tensor {
        self.tree.nodes()
    }

    /// The argument for a kernel's `&Array<Vec3, 1>`.
    pub fn points(&self) -> &Tensor {
        &self.points
    }

    /// The argument for a kernel's `&Array<i32, 1>`. It is flat.
    pub fn indices(&self) -> &Tensor {
        &self.indices
    }

    /// The lower and the upper corners of the faces' boxes, on the CPU.
    #[doc(hidden)]
    pub fn face_boxes(points: &Tensor, indices: &Tensor) -> Result<(Tensor, Tensor)> {
        let boxes = faces(points, indices)?;
        let both = Tensor::from_slice(boxes.as_flattened().as_flattened(), [boxes.len(), 2, 3])?;
        Ok((both.i((.., 0))?, both.i((.., 1))?))
    }

    fn build(points: &Tensor, indices: &Tensor, groups: Option<&Tensor>) -> Result<Mesh> {
        let (boxes, device) = (faces(points, indices)?, points.device());
        let indices = indices.reshape([3 * boxes.len()])?.to(device)?;
        Ok(Mesh { tree: Bvh::build(&boxes, groups, device)?, points: points.clone(), indices })
    }
}

/// The values of a tensor of shape `[n, 3]`.
fn vectors(name: &str, tensor: &Tensor) -> Result<Vec<f32>> {
    let fits = tensor.dtype() == DType::F32 && matches!(tensor.sizes()?[..], [_, 3]);
    ensure!(fits, ShapeMismatch, "`{name}` must be f32[n, 3], not {}", tensor.tensor_type());
    tensor.to_vec()
}

fn check_count(count: usize) -> Result<()> {
    ensure!(count <= tree::MOST_ITEMS, SizeOverflow, "a tree holds at most {} items, not {count}", tree::MOST_ITEMS);
    Ok(())
}

fn boxes(lowers: &Tensor, uppers: &Tensor) -> Result<Vec<Corners>> {
    check_count(lowers.sizes()?.first().copied().unwrap_or(0))?;
    let (lower_type, upper_type) = (lowers.tensor_type(), uppers.tensor_type());
    ensure!(
        lowers.sizes()? == uppers.sizes()?,
        ShapeMismatch,
        "`lowers` is {lower_type}, but `uppers` is {upper_type}"
    );
    let (lowers, uppers) = (vectors("lowers", lowers)?, vectors("uppers", uppers)?);
    Ok(lowers.as_chunks().0.iter().zip(uppers.as_chunks().0).map(|(&lower, &upper)| [lower, upper]).collect())
}

fn faces(points: &Tensor, indices: &Tensor) -> Result<Vec<Corners>> {
    let count = match (indices.dtype(), &indices.sizes()?[..]) {
        (DType::I32, &[count, 3]) => count,
        (DType::I32, &[flat]) if flat.is_multiple_of(3) => flat / 3,
        _ => {
            return Err(error!(
                ShapeMismatch,
                "`indices` must be three i32 for each face, not {}",
                indices.tensor_type()
            ));
        }
    };
    check_count(count)?;
    let (scalars, indices) = (vectors("points", points)?, indices.to_vec::<i32>()?);
    let points: &[[f32; 3]] = scalars.as_chunks().0;
    if let Some(at) = indices.iter().position(|&index| index as usize >= points.len()) {
        let (face, index, count) = (at / 3, indices[at], points.len());
        return Err(error!(IndexOutOfRange, "face {face} has the index {index}, but the mesh has {count} points"));
    }
    Ok(indices.as_chunks().0.iter().map(|face| tree::around(face.map(|index| points[index as usize]))).collect())
}
