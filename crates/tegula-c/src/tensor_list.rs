//! Lists of tensors, for ops and models that give several.

use tegula::Tensor;

use crate::boundary::{attempt, free, required};
use crate::error::TegulaError;
use crate::tensor::{TegulaTensor, tensor_of};

/// A list of tensors.
#[derive(Default)]
pub struct TegulaTensorList(Vec<TegulaTensor>);

impl TegulaTensorList {
    pub fn into_tensors(self) -> Vec<Tensor> {
        self.0.into_iter().map(|tensor| tensor.0).collect()
    }
}

impl FromIterator<Tensor> for TegulaTensorList {
    fn from_iter<I: IntoIterator<Item = Tensor>>(tensors: I) -> Self {
        Self(tensors.into_iter().map(TegulaTensor).collect())
    }
}

/// Null counts as empty.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_tensor_list_size(list: Option<&TegulaTensorList>) -> usize {
    list.map_or(0, |list| list.0.len())
}

/// One of the tensors, or null if there are too few. It lasts until the list is changed or freed.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_tensor_list_get(list: Option<&TegulaTensorList>, index: usize) -> Option<&TegulaTensor> {
    list?.0.get(index)
}

/// Appends a clone of the tensor, which must not be one of the list's own.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_tensor_list_push(
    list: Option<&mut TegulaTensorList>,
    tensor: Option<&TegulaTensor>,
) -> Option<Box<TegulaError>> {
    attempt(|| {
        required(list, "list")?.0.push(TegulaTensor(tensor_of(tensor)?.clone()));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_tensor_list_free(list: Option<Box<TegulaTensorList>>) {
    free(list);
}
