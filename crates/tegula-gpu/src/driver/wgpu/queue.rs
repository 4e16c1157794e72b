//! A device's one queue. Commands gather in a batch, because each submission is slow.
#![allow(unsafe_code)]

use std::num::NonZeroU64;
use std::sync::{Arc, OnceLock, mpsc};

use parking_lot::Mutex;
use tegula_core::{Result, bail, error};
use wgpu::BufferUsages;

use super::status::Status;
use super::{Context, Module};
use crate::driver::api::{Command, Dispatch, Fence, Queue, Span};
use crate::lower::Target;

/// The words of one batch, and the least limit on a uniform binding that Vulkan allows.
pub const ARGUMENT_BYTES: usize = 16 << 10;
/// The coarsest alignment that a device may ask of a binding.
const ARGUMENT_ALIGNMENT: usize = 256;
/// A read-back passes through a mappable buffer of at most this size.
const STAGING_BYTES: usize = 32 << 20;
const UNIT: usize = wgpu::COPY_BUFFER_ALIGNMENT as usize;

pub struct DeviceQueue {
    context: Context,
    queue: wgpu::Queue,
    arguments: wgpu::Buffer,
    pub(super) status: Status,
    batch: Mutex<Batch>,
}

#[derive(Default)]
struct Batch {
    pass: Option<wgpu::ComputePass<'static>>,
    encoder: Option<wgpu::CommandEncoder>,
    arguments: Vec<u8>,
    work: usize,
    /// Of this batch and all before it.
    passes: u32,
    /// The last fence, while nothing has been queued after it.
    fence: Option<Arc<Submission>>,
}

struct Submission {
    context: Context,
    index: Option<wgpu::SubmissionIndex>,
    /// Set once the device's status has been checked.
    done: Arc<OnceLock<()>>,
}

impl DeviceQueue {
    pub(super) fn new(context: Context, queue: wgpu::Queue) -> Result<Self> {
        let arguments = context.buffer(ARGUMENT_BYTES, BufferUsages::UNIFORM | BufferUsages::COPY_DST)?;
        Ok(Self { status: Status::new(&context, &queue)?, context, queue, arguments, batch: Mutex::default() })
    }

    fn end_pass(&self, batch: &mut Batch) {
        if let Some(pass) = batch.pass.take() {
            self.status.end(pass);
        }
    }

    /// Ends the open pass.
    fn encoder<'a>(&self, batch: &'a mut Batch) -> &'a mut wgpu::CommandEncoder {
        self.end_pass(batch);
        batch.fence = None;
        batch.encoder.get_or_insert_with(|| self.context.device.create_command_encoder(&Default::default()))
    }

    fn fence(&self, batch: &mut Batch) -> Result<Arc<Submission>> {
        if let Some(fence) = &batch.fence {
            return Ok(fence.clone());
        }
        let (done, passes) = (Arc::<OnceLock<()>>::default(), batch.passes);
        let finished = done.clone();
        self.status.check(&self.context, self.encoder(batch), passes, move || _ = finished.set(()))?;
        let index = self.flush(batch);
        Ok(batch.fence.insert(Arc::new(Submission { context: self.context.clone(), index, done })).clone())
    }

    /// A write through the queue comes after earlier submissions and before the next, so one buffer of words serves all.
    fn flush(&self, batch: &mut Batch) -> Option<wgpu::SubmissionIndex> {
        self.end_pass(batch);
        (batch.work, batch.fence) = (0, None);
        if !batch.arguments.is_empty() {
            self.queue.write_buffer(&self.arguments, 0, &batch.arguments);
            batch.arguments.clear();
        }
        let index = self.queue.submit(batch.encoder.take().map(wgpu::CommandEncoder::finish));
        if index.is_none() {
            _ = self.context.lost.set("it took no more work".into());
        }
        index
    }

    fn dispatch(&self, batch: &mut Batch, Dispatch { module, blocks, bindings, words }: &Dispatch) {
        let Module { pipeline, layout, work, binds_status } = module.get();
        let (len, work) =
            ((4 * words.len()).next_multiple_of(ARGUMENT_ALIGNMENT), work.saturating_mul(*blocks as usize));
        let takes_too_long = batch.work > 0 && batch.work.saturating_add(work) > Target::WGSL.max_work;
        if takes_too_long || batch.arguments.len() + len > ARGUMENT_BYTES {
            self.flush(batch);
        }
        batch.work += work;
        let offset = batch.arguments.len();
        batch.arguments.extend(bytemuck::cast_slice::<u32, u8>(words));
        batch.arguments.resize(offset + len, 0);

        let arrays = bindings.iter().map(|span| (span.memory.get(), span.offset, span.len));
        let entry = |((buffer, offset, len), binding): ((_, usize, usize), u32)| wgpu::BindGroupEntry {
            binding,
            resource: wgpu::BindingResource::Buffer(wgpu::BufferBinding {
                buffer,
                offset: offset as u64,
                size: NonZeroU64::new(len as u64),
            }),
        };
        let entries: Vec<_> = [(&self.arguments, offset, len)].into_iter().chain(arrays).zip(0..).map(entry).collect();
        let group = self.context.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout,
            entries: &entries,
        });
        let pass = batch.pass.take().unwrap_or_else(|| {
            batch.passes = batch.passes.wrapping_add(1);
            self.encoder(batch).begin_compute_pass(&Default::default()).forget_lifetime()
        });
        let pass = batch.pass.insert(pass);
        pass.set_pipeline(pipeline);
        pass.set_bind_group(0, &group, &[]);
        if *binds_status {
            pass.set_bind_group(1, &self.status.group, &[]);
        }
        pass.dispatch_workgroups(*blocks, 1, 1);
    }

    fn read_piece(&self, to: &mut [u8], from: &wgpu::Buffer, offset: usize) -> Result<()> {
        let (lead, lost) = (offset % UNIT, |cause: &dyn std::fmt::Display| {
            error!(Unavailable, "reading from {}: {cause}", self.context.name)
        });
        let staging = self
            .context
            .buffer((lead + to.len()).next_multiple_of(UNIT), BufferUsages::MAP_READ | BufferUsages::COPY_DST)?;
        let ((sender, mapped), mut batch) = (mpsc::channel(), self.batch.lock());
        let encoder = self.encoder(&mut batch);
        encoder.copy_buffer_to_buffer(from, (offset - lead) as u64, &staging, 0, staging.size());
        encoder.map_buffer_on_submit(&staging, wgpu::MapMode::Read, .., move |result| _ = sender.send(result));
        let fence = self.fence(&mut batch)?;
        drop(batch);
        fence.wait()?;
        // Another thread's poll may be the one that calls back.
        mapped.recv().map_err(|cause| lost(&cause))?.map_err(|cause| lost(&cause))?;
        to.copy_from_slice(&staging.get_mapped_range(..).map_err(|cause| lost(&cause))?[lead..][..to.len()]);
        Ok(())
    }
}

impl Queue for DeviceQueue {
    fn submit(&self, command: &Command) -> Result<()> {
        let mut batch = self.batch.lock();
        match command {
            Command::Dispatch(dispatch) => self.dispatch(&mut batch, dispatch),
            Command::Copy { to, from } => {
                let encoder = self.encoder(&mut batch);
                encoder.copy_buffer_to_buffer(
                    from.memory.get(),
                    from.offset as u64,
                    to.memory.get(),
                    to.offset as u64,
                    to.len as u64,
                );
            }
            Command::Product(_) | Command::Graph(_) => bail!(Internal, "wgpu has no libraries and no graphs"),
        }
        self.context.check()
    }

    unsafe fn write(&self, to: &Span, from: *const u8) -> Result<()> {
        // SAFETY: the caller says so.
        let bytes = unsafe { std::slice::from_raw_parts(from, to.len) };
        let mut batch = self.batch.lock();
        // The write would overtake the open batch. Submitting also frees the staging memory of earlier writes.
        self.flush(&mut batch);
        self.context.catching(|_| self.queue.write_buffer(to.memory.get(), to.offset as u64, bytes))
    }

    unsafe fn read(&self, to: *mut u8, from: &Span) -> Result<()> {
        // SAFETY: the caller says so.
        let bytes = unsafe { std::slice::from_raw_parts_mut(to, from.len) };
        let mut pieces = bytes.chunks_mut(STAGING_BYTES).zip((from.offset..).step_by(STAGING_BYTES));
        pieces.try_for_each(|(piece, offset)| self.read_piece(piece, from.memory.get(), offset))
    }

    fn record(&self) -> Result<Arc<dyn Fence>> {
        Ok(self.fence(&mut self.batch.lock())?)
    }

    fn wait(&self, _: &dyn Fence) -> Result<()> {
        Ok(())
    }
}

impl Fence for Submission {
    fn is_done(&self) -> bool {
        self.done.get().is_some() || self.context.poll(wgpu::PollType::Poll).is_err() || self.done.get().is_some()
    }

    fn wait(&self) -> Result<()> {
        if self.done.get().is_none() {
            self.context.poll(wgpu::PollType::Wait { submission_index: self.index.clone(), timeout: None })?;
            // Another thread's poll may be the one that calls back.
            self.done.wait();
        }
        self.context.check()
    }
}
