use std::sync::Arc;

/// Read-only bytes that many tensors borrow: a buffer that was read whole, or another library's array.
#[derive(Clone)]
pub struct SharedBytes(Arc<dyn AsRef<[u8]> + Send + Sync>);

impl SharedBytes {
    /// The bytes that `owner` holds, which is dropped with the last tensor that borrows them.
    pub fn owned_by(owner: impl AsRef<[u8]> + Send + Sync + 'static) -> SharedBytes {
        SharedBytes(Arc::new(owner))
    }
}

impl<T: AsRef<[u8]> + Send + Sync + 'static> From<Arc<T>> for SharedBytes {
    #[inline]
    fn from(owner: Arc<T>) -> SharedBytes {
        SharedBytes(owner)
    }
}

impl AsRef<[u8]> for SharedBytes {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        (*self.0).as_ref()
    }
}
