//! Arrays in a GPU's memory, copies to and from the host, and the index checks whose outcome only the GPU knows yet.
//!
//! An array carries the checks of all that it was computed from, and reading it settles them. So a bad index fails
//! every read of what it spoilt, and of nothing else.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tegula_core::{DType, Error, Layout, Result, ensure, error};
use tegula_device::Array;
use tegula_graph::BlockRecords;

use super::custom::REPORTS;
use super::pinned::pinned_on;
use super::{Queue, movement};
use crate::driver::Buffer;

/// Past this many open checks, the stream's worker waits for them, which keeps the lists short.
const MAX_OPEN_CHECKS: usize = 64;

pub struct Resident {
    pub buffer: Buffer,
    /// Where the elements are, if not in the buffer.
    pub quantized: Option<BlockRecords>,
    pub checks: Mutex<Vec<Arc<IndexCheck>>>,
}

pub struct IndexCheck {
    /// One `i64`: an index that was out of range, or else 0, which never is.
    culprit: Buffer,
    op: String,
    extent: usize,
    outcome: OnceLock<Result<()>>,
}

pub fn resident(x: &Array) -> &Resident {
    x.memory().expect("the array was uploaded")
}

pub fn as_quantized(x: &Array) -> Option<&BlockRecords> {
    x.memory::<Resident>()?.quantized.as_ref()
}

pub fn out_of_range(index: i64, extent: usize) -> Error {
    error!(IndexOutOfRange, "the index {index} is out of range for an axis of {extent}")
}

fn byte_range(x: &Array) -> std::ops::Range<usize> {
    x.span().start * x.dtype().size()..x.span().end * x.dtype().size()
}

impl Queue {
    pub fn empty(&self, dtype: DType, sizes: &[usize]) -> Result<Array> {
        let allocate =
            |bytes| Ok(Resident { buffer: self.stream.allocate(bytes)?, quantized: None, checks: Mutex::default() });
        Array::resident(dtype, sizes, allocate)
    }

    /// `x`, or a copy of it with the same strides if it is on the host.
    pub fn on_device(&self, x: &Array) -> Result<Array> {
        if !x.is_on_host() {
            return Ok(x.clone());
        }
        let (copy, range) = (self.empty(x.dtype(), &[x.span().len()])?, byte_range(x));
        match pinned_on(self.stream.gpu(), x) {
            _ if range.is_empty() => {}
            Some(pinned) => self.stream.upload_pinned(&resident(&copy).buffer, 0, pinned, range)?,
            None => self.stream.upload(&resident(&copy).buffer, 0, &x.bytes()[range])?,
        }
        Ok(copy.view(Layout { offset: 0, ..x.layout().clone() }))
    }

    pub fn quantized(&self, weights: &BlockRecords) -> Result<Array> {
        let (records, sizes) = (self.on_device(&weights.records)?, [weights.rows, weights.records.sizes()[0]]);
        let buffer = resident(&records).buffer.clone();
        let quantized = Some(BlockRecords { records, ..*weights });
        Array::resident(DType::F32, &sizes, |_| Ok(Resident { buffer, quantized, checks: Mutex::default() }))
    }

    pub fn to_host(&self, x: &Array, target: &mut Array) -> Result<()> {
        ensure!(as_quantized(x).is_none(), Unsupported, "quantised weights cannot leave a GPU");
        let x = self.on_device(&movement::contiguous(self, x)?)?;
        let Resident { buffer, checks, .. } = resident(&x);
        let checks = checks.lock().clone();
        self.settle(&checks)?;
        let (_no_faults_pending, from, range) = (REPORTS.read_recursive(), byte_range(&x).start, byte_range(target));
        if range.is_empty() {
            return Ok(());
        }
        if let Some(pinned) = pinned_on(self.stream.gpu(), target) {
            return self.stream.download_pinned(buffer, from, pinned, range);
        }
        self.stream.download(buffer, from, &mut target.writable().expect("the target is not shared").1[range])
    }

    /// The array in which a kernel is to leave a bad index, which then fails every read of `checked`.
    pub fn open_check(&self, checked: &Array, op: &str, extent: usize) -> Result<Array> {
        let culprit = self.empty(DType::I64, &[1])?;
        movement::fill(self, &Array::scalar(0.into(), DType::I64), &culprit)?;
        let check = self.new_check(resident(&culprit).buffer.clone(), op, extent);
        resident(checked).checks.lock().push(check);
        Ok(culprit)
    }

    /// A check of its own for what the kernels behind `check` have found this time.
    pub fn renew_check(&self, check: &IndexCheck) -> Result<Arc<IndexCheck>> {
        let culprit = self.stream.allocate(check.culprit.len())?;
        self.stream.copy(&culprit, 0, &check.culprit, 0, culprit.len())?;
        Ok(self.new_check(culprit, &check.op, check.extent))
    }

    fn new_check(&self, culprit: Buffer, op: &str, extent: usize) -> Arc<IndexCheck> {
        let check = Arc::new(IndexCheck { culprit, op: op.to_owned(), extent, outcome: OnceLock::new() });
        let mut unreported = self.unreported.lock();
        if unreported.len() >= MAX_OPEN_CHECKS {
            let first_failure = unreported.drain(..).find(|check| self.settle(std::slice::from_ref(check)).is_err());
            unreported.extend(first_failure);
        }
        unreported.push(Arc::clone(&check));
        check
    }

    pub fn pass_checks_on(&self, sources: &[&Resident], target: &Resident) -> Result<()> {
        let mut all = vec![];
        for memory in sources.iter().chain([&target]) {
            for check in memory.checks.lock().iter().filter(|check| !matches!(check.outcome.get(), Some(Ok(())))) {
                if !all.iter().any(|known| Arc::ptr_eq(known, check)) {
                    all.push(Arc::clone(check));
                }
            }
        }
        if all.len() > MAX_OPEN_CHECKS {
            self.settle(&std::mem::take(&mut all))?;
        }
        *target.checks.lock() = all;
        Ok(())
    }

    /// Waits for the checks, and gives the first failure.
    pub fn settle(&self, checks: &[Arc<IndexCheck>]) -> Result<()> {
        let _no_faults_pending = REPORTS.read_recursive();
        let read = |check: &IndexCheck| {
            let mut bytes = [0; 8];
            self.stream.download(&check.culprit, 0, &mut bytes)?;
            match i64::from_le_bytes(bytes) {
                0 => Ok(()),
                index => Err(out_of_range(index, check.extent).context(&check.op)),
            }
        };
        checks.iter().try_for_each(|check| check.outcome.get_or_init(|| read(check)).clone())
    }
}
