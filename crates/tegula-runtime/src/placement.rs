use tegula_core::{DType, Placed, Result, ensure};
use tegula_device::Device;
use tegula_graph::GpuDevice;

use crate::{Stream, default_device, gpu};

/// Where work goes: a [`Stream`], or a [`Device`], which stands for its default stream.
#[derive(Clone, Debug)]
pub struct Target(Option<Place>);

#[derive(Clone, Debug)]
enum Place {
    Device(Device),
    Stream(Stream),
}

impl Target {
    #[inline]
    fn device(&self) -> Result<Device> {
        match &self.0 {
            None => default_device(),
            Some(Place::Device(device)) => Ok(*device),
            Some(Place::Stream(stream)) => Ok(stream.device()),
        }
    }

    /// The stream, unless work runs inline. Fails if the device is absent.
    #[inline]
    pub(crate) fn open(&self) -> Result<Option<&Stream>> {
        match &self.0 {
            Some(Place::Stream(stream)) => Ok(Some(stream)),
            _ => Ok(gpu::open(self.device()?)?.map(|gpu| &gpu.default_stream)),
        }
    }
}

/// The default device.
impl From<()> for Target {
    #[inline]
    fn from((): ()) -> Self {
        Target(None)
    }
}

impl From<Device> for Target {
    fn from(device: Device) -> Self {
        Target(Some(Place::Device(device)))
    }
}

impl From<&Stream> for Target {
    fn from(stream: &Stream) -> Self {
        Target(Some(Place::Stream(stream.clone())))
    }
}

/// The last argument of a creation op: a [`DType`], optionally with [`on`](DType::on) and
/// [`pinned_for`](DType::pinned_for).
#[derive(Clone, Debug)]
pub struct Placement {
    pub(crate) dtype: DType,
    on: Target,
    pinned_for: Target,
}

impl Placement {
    /// As [`Target::open`], and beside it the GPU to pin memory for.
    #[inline]
    pub(crate) fn open(&self) -> Result<(Option<&Stream>, Option<&'static dyn GpuDevice>)> {
        let mut pinned_for = None;
        if self.pinned_for.0.is_some() {
            let (device, peer) = (self.on.device()?, self.pinned_for.device()?);
            ensure!(device == Device::Cpu, PinnedRequiresCpu, "memory pinned for {peer} must be on cpu, not {device}");
            pinned_for = gpu::open(peer)?.map(|gpu| gpu.driver);
        }
        Ok((self.on.open()?, pinned_for))
    }

    /// The placement of intermediate values: on the same stream, and not pinned.
    pub(crate) fn working(&self, dtype: DType) -> Placement {
        Placement { dtype, on: self.on.clone(), pinned_for: ().into() }
    }
}

impl From<DType> for Placement {
    #[inline]
    fn from(dtype: DType) -> Self {
        dtype.on(()).into()
    }
}

impl<On: Into<Target>, Peer: Into<Target>> From<Placed<On, Peer>> for Placement {
    #[inline]
    fn from(Placed { parts: (dtype, on, peer) }: Placed<On, Peer>) -> Self {
        Placement { dtype, on: on.into(), pinned_for: peer.into() }
    }
}
