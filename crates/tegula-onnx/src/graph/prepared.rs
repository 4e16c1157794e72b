use std::any::Any;
use std::cell::RefCell;
use std::sync::Arc;

use parking_lot::ReentrantMutex;
use tegula_core::Result;

/// What an operator has made of a node's attributes, such as a hash table of a vocabulary: one value of each type.
#[derive(Default)]
pub struct Prepared(ReentrantMutex<RefCell<Vec<Arc<dyn Any + Send + Sync>>>>);

impl Prepared {
    pub fn get_or_make<T: Any + Send + Sync>(&self, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        // Held while making it, so that runs which arrive together do not each do that. `make` may prepare a part.
        let values = self.0.lock();
        let found = values.borrow().iter().find_map(|value| value.clone().downcast().ok());
        if let Some(found) = found {
            return Ok(found);
        }
        let made = Arc::new(make()?);
        values.borrow_mut().push(made.clone());
        Ok(made)
    }
}
