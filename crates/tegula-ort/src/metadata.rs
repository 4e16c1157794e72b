//! What a session says about its model: its inputs and outputs, and `OrtModelMetadata`.

use std::ffi::c_char;

use tegula::onnx::{self, ValueInfo};

use crate::devices::{self, EpDevice};
use crate::ffi::{Allocated, Allocator, Len, Out, OutArray};
use crate::memory::{self, MemoryInfo};
use crate::session::Session;
use crate::status::{Result, ensure, status};
use crate::types::TypeInfo;

type Text = Allocated<c_char>;

/// One of a session's lists of declarations.
pub trait List {
    const NAME: &str;

    fn of(session: &Session) -> &[ValueInfo];
}

pub struct Inputs;
pub struct Outputs;
pub struct Initializers;

impl List for Inputs {
    const NAME: &str = "inputs";

    fn of(session: &Session) -> &[ValueInfo] {
        session.model.inputs()
    }
}

impl List for Outputs {
    const NAME: &str = "outputs";

    fn of(session: &Session) -> &[ValueInfo] {
        session.model.inferred_outputs()
    }
}

impl List for Initializers {
    const NAME: &str = "overridable initializers";

    fn of(session: &Session) -> &[ValueInfo] {
        &session.overridable
    }
}

fn declaration<L: List>(session: &Session, index: usize) -> Result<&ValueInfo> {
    let all = L::of(session);
    all.get(index).ok_or_else(|| status!(ORT_FAIL, "index {index} is out of range for {} {}", all.len(), L::NAME))
}

pub fn count<L: List>(session: &Session) -> usize {
    L::of(session).len()
}

pub fn name<L: List>(session: &Session, index: usize, allocator: Allocator) -> Result<Text> {
    allocator.text(&declaration::<L>(session, index)?.name)
}

pub fn type_info<L: List>(session: &Session, index: usize) -> Result<TypeInfo> {
    declaration::<L>(session, index).map(|info| TypeInfo::from(&info.value_type).denoted(&info.denotation))
}

fn check_count<L: List>(session: &Session, len: Len) -> Result<usize> {
    let count = count::<L>(session);
    ensure!(len.get() == count, "the model has {count} {}, not {}", L::NAME, len.get());
    Ok(count)
}

/// A run takes and gives the CPU's memory, whatever its device.
pub fn memory_infos<L: List>(session: &Session, out: OutArray<&MemoryInfo>, len: Len) -> Result<()> {
    out.fill(len, std::iter::repeat_n(&memory::CPU, check_count::<L>(session, len)?))
}

pub fn ep_devices<L: List>(session: &Session, out: OutArray<Option<&EpDevice>>, len: Len) -> Result<()> {
    out.fill(len, std::iter::repeat_n(devices::find(session.device), check_count::<L>(session, len)?))
}

pub struct Metadata(onnx::Metadata);

macro_rules! texts {
    ($($field:ident),*) => {$(
        pub fn $field(&self, allocator: Allocator) -> Result<Text> {
            allocator.text(&self.0.$field)
        }
    )*};
}

impl Metadata {
    pub fn of(session: &Session) -> Self {
        Self(session.model.metadata().clone())
    }

    texts!(producer_name, graph_name, graph_description, domain, description);

    /// ONNX Runtime gives the largest integer for none.
    pub fn version(&self) -> i64 {
        if self.0.has_version { self.0.version } else { i64::MAX }
    }

    pub fn property(&self, allocator: Allocator, key: &str) -> Result<Option<Text>> {
        self.0.properties.get(key).map(|value| allocator.text(value)).transpose()
    }

    pub fn keys(&self, allocator: Allocator, out: Out<Allocated<*mut c_char>>) -> Result<i64> {
        let keys = self.0.properties.keys().map(|key| allocator.text(key)).collect::<Result<Vec<_>>>()?;
        out.set(allocator.array(keys.into_iter())?)?;
        Ok(self.0.properties.len() as i64)
    }
}
