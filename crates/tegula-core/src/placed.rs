//! A dtype together with where a new tensor goes: its device or stream, and pinning.

use crate::DType;

/// The last argument of a creation op: an element type and a placement. Made by [`DType::on`] or [`DType::pinned_for`].
#[derive(Clone, Copy, Debug)]
pub struct Placed<On, Peer> {
    #[doc(hidden)]
    pub parts: (DType, On, Peer),
}

impl DType {
    /// Places a new tensor on a device, or has a stream make it.
    pub fn on<On>(self, stream_or_device: On) -> Placed<On, ()> {
        Placed { parts: (self, stream_or_device, ()) }
    }

    /// Places a new CPU tensor in pinned memory, which the given GPU accesses directly. Pinning for the CPU does
    /// nothing.
    pub fn pinned_for<Peer>(self, stream_or_device: Peer) -> Placed<(), Peer> {
        self.on(()).pinned_for(stream_or_device)
    }
}

impl<Peer> Placed<(), Peer> {
    /// See [`DType::on`].
    pub fn on<On>(self, stream_or_device: On) -> Placed<On, Peer> {
        Placed { parts: (self.parts.0, stream_or_device, self.parts.2) }
    }
}

impl<On> Placed<On, ()> {
    /// See [`DType::pinned_for`].
    pub fn pinned_for<Peer>(self, stream_or_device: Peer) -> Placed<On, Peer> {
        Placed { parts: (self.parts.0, self.parts.1, stream_or_device) }
    }
}
