//! A device's one queue. Commands gather in a batch, because each submission is slow.
#![allow(unsafe_code)]

use std::num::NonZeroU64;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use tegula_core::{Result, bail, error};
use wgpu::BufferUsages;

use super::{Context, Module};
use crate::driver::api::{Command, Dispatch, Fence, Queue, Span};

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
    batch: Mutex<Batch>,
}

#[derive(Default)]
struct Batch {
    pass: Option<wgpu::ComputePass<'static>>,
    encoder: Option<wgpu::CommandEncoder>,
    arguments: Vec<u8>,
}

struct Submission {
    context: Context,
    index: Option<wgpu::SubmissionIndex>,
    done: Arc<AtomicBool>,
}

impl Batch {
    /// Ends the open pass.
    fn encoder(&mut self, context: &Context) -> &mut wgpu::CommandEncoder {
        self.pass = None;
        self.encoder.get_or_insert_with(|| context.device.create_command_encoder(&Default::default()))
    }
}

impl DeviceQueue {
    pub(super) fn new(context: Context, queue: wgpu::Queue) -> Result<Self> {
        let arguments = context.buffer(ARGUMENT_BYTES, BufferUsages::UNIFORM | BufferUsages::COPY_DST)?;
        Ok(Self { context, queue, arguments, batch: Mutex::default() })
    }

    /// A write through the queue comes after earlier submissions and before the next, so one buffer of words serves all.
    fn flush(&self, batch: &mut Batch) -> Option<wgpu::SubmissionIndex> {
        batch.pass = None;
        if !batch.arguments.is_empty() {
            self.queue.write_buffer(&self.arguments, 0, &batch.arguments);
            batch.arguments.clear();
        }
        self.queue.submit(batch.encoder.take().map(wgpu::CommandEncoder::finish))
    }

    fn dispatch(&self, batch: &mut Batch, Dispatch { module, blocks, bindings, words }: &Dispatch) {
        let (Module { pipeline, layout }, len) = (module.get(), (4 * words.len()).next_multiple_of(ARGUMENT_ALIGNMENT));
        if batch.arguments.len() + len > ARGUMENT_BYTES {
            self.flush(batch);
        }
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
        let open = batch.pass.take();
        let pass = open
            .unwrap_or_else(|| batch.encoder(&self.context).begin_compute_pass(&Default::default()).forget_lifetime());
        let pass = batch.pass.insert(pass);
        pass.set_pipeline(pipeline);
        pass.set_bind_group(0, &group, &[]);
        pass.dispatch_workgroups(*blocks, 1, 1);
    }

    fn read_piece(&self, to: &mut [u8], from: &wgpu::Buffer, offset: usize) -> Result<()> {
        let (lead, lost) = (offset % UNIT, |cause: &dyn std::fmt::Display| {
            error!(Unavailable, "reading from {}: {cause}", self.context.name)
        });
        let staging = self
            .context
            .buffer((lead + to.len()).next_multiple_of(UNIT), BufferUsages::MAP_READ | BufferUsages::COPY_DST)?;
        let mut batch = self.batch.lock();
        batch.encoder(&self.context).copy_buffer_to_buffer(from, (offset - lead) as u64, &staging, 0, staging.size());
        let index = self.flush(&mut batch);
        drop(batch);
        let (sender, mapped) = mpsc::channel();
        staging.map_async(wgpu::MapMode::Read, .., move |result| _ = sender.send(result));
        wait_for(&self.context, index)?;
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
                let encoder = batch.encoder(&self.context);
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
        let (index, done) = (self.flush(&mut self.batch.lock()), Arc::<AtomicBool>::default());
        let finished = done.clone();
        self.queue.on_submitted_work_done(move || finished.store(true, SeqCst));
        Ok(Arc::new(Submission { context: self.context.clone(), index, done }))
    }

    fn wait(&self, _: &dyn Fence) -> Result<()> {
        Ok(())
    }
}

impl Fence for Submission {
    fn is_done(&self) -> bool {
        self.context.device.poll(wgpu::PollType::Poll).is_err() || self.done.load(SeqCst)
    }

    fn wait(&self) -> Result<()> {
        wait_for(&self.context, self.index.clone()).inspect(|()| self.done.store(true, SeqCst))
    }
}

fn wait_for(context: &Context, index: Option<wgpu::SubmissionIndex>) -> Result<()> {
    context.check()?;
    if let Err(cause) = context.device.poll(wgpu::PollType::Wait { submission_index: index, timeout: None }) {
        _ = context.lost.set(cause.to_string());
    }
    context.check()
}
