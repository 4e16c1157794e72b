//! What is refused once the extents are known, which is when code is generated.

use tegula::tile;

#[tegula::kernel]
fn wrong<const NONE: usize>() {
    tile::ones([2, 3]).reshape(5); //~ `reshape` must keep the number of elements
    tile::ones([2, 3]).broadcast([2, 6]); //~ `broadcast` only repeats axes of extent 1
    tile::ones(NONE); //~ a tile's extents are positive
}

fn main() -> tegula::Result<()> {
    wrong::<0>().launch_tiled([1], 1)
}
