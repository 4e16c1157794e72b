//! Downloads one file into the cache. The bytes go to a private temporary file, the *draft*, which is renamed when it
//! is complete.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use ring::digest::{Algorithm, Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};
use tegula_core::{Error, Result, error};
use tempfile::NamedTempFile;

use crate::server::{Remote, Server};
use crate::wait::{self, Failure, Retries};
use crate::{cache, is_hash};

/// `hf cache prune` removes files that end in `.incomplete`. `.tegula` tells ours from those that Python is writing.
const DRAFT_SUFFIX: &str = ".tegula.incomplete";
const BUFFER_BYTES: usize = 1 << 16;

/// How far a download has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Download<'a> {
    /// The file's path in its repository.
    pub file: &'a str,
    /// The bytes so far.
    pub done: u64,
    /// The file's size, if the hub gave it. The last report of a whole file has it, equal to `done`.
    pub total: Option<u64>,
}

pub fn fetch(server: &Server, remote: &Remote, blob: &Path, report: &dyn Fn(u64, Option<u64>)) -> Result<()> {
    let (leftovers, draft) = (leftovers(blob, &remote.etag), cache::new_file(blob, DRAFT_SUFFIX)?);
    let mut transfer = Transfer { server, remote, report, draft, done: 0, size: remote.size, is_pieced: false };
    transfer.take_over(&leftovers);
    let outcome = transfer.run();
    let Transfer { mut draft, done, .. } = transfer;
    if let Err(error) = outcome {
        draft.disable_cleanup(done > 0 && is_hash(&remote.etag));
        return Err(error);
    }
    draft.as_file().sync_all()?;
    // Where locks do nothing, another download may have deleted this draft as a leftover. We still have it open.
    if let Err(mut lost) = draft.persist(blob)
        && !blob.is_file()
    {
        lost.file.rewind()?;
        cache::publish(blob, |file| io::copy(&mut lost.file, file).and_then(|_| file.sync_all()))?;
    }
    report(done, Some(done));
    Ok(())
}

/// The drafts of a blob that earlier runs left, with their lengths.
fn leftovers(blob: &Path, etag: &str) -> Vec<(u64, PathBuf)> {
    let is_draft = |name: &str| {
        name.split_once('.')
            .is_some_and(|(tag, rest)| tag == etag && (rest == "incomplete" || rest.ends_with(DRAFT_SUFFIX)))
    };
    let entries = blob.parent().and_then(|folder| fs::read_dir(folder).ok()).into_iter().flatten().flatten();
    let drafts = entries.filter(|entry| entry.file_name().to_str().is_some_and(is_draft));
    drafts.filter_map(|entry| Some((entry.metadata().ok()?.len(), entry.path()))).collect()
}

struct Transfer<'a> {
    server: &'a Server<'a>,
    remote: &'a Remote,
    report: &'a dyn Fn(u64, Option<u64>),
    draft: NamedTempFile,
    done: u64,
    size: Option<u64>,
    /// Whether the draft was resumed, and so holds parts of several responses.
    is_pieced: bool,
}

impl Transfer<'_> {
    /// Resumes from the longest leftover, if the result can be checked by a hash. The leftover is copied, since its
    /// writer may still be running.
    fn take_over(&mut self, leftovers: &[(u64, PathBuf)]) {
        let usable =
            leftovers.iter().filter(|(length, _)| is_hash(&self.remote.etag) && Some(*length) < self.size).max();
        if let Some((length, path)) = usable {
            let copied = File::open(path).and_then(|file| io::copy(&mut file.take(*length), self.draft.as_file_mut()));
            self.done = copied.unwrap_or(0);
        }
        leftovers.iter().for_each(|(_, path)| drop(fs::remove_file(path)));
    }

    fn run(&mut self) -> Result<()> {
        self.complete()?;
        // A resumed download that fails its hash is fetched again from the start. One from a single response is held
        // only to a real checksum, since a mirror's ETag may merely look like a hash.
        if self.is_pieced && is_hash(&self.remote.etag) {
            if self.matches_tag()? {
                return Ok(());
            }
            self.done = 0;
            self.complete()?;
        }
        if self.remote.has_checksum && !self.matches_tag()? {
            return Err(self.discard());
        }
        Ok(())
    }

    /// Downloads the rest, resuming after each broken connection. An attempt that gets further than any before does not
    /// count as a retry.
    fn complete(&mut self) -> Result<()> {
        let (mut retries, mut furthest) = (Retries::ALL, self.done);
        while let Err(failure) = self.attempt() {
            if self.done > furthest {
                (retries, furthest) = (Retries::ALL, self.done);
            }
            retries.after(failure)?;
        }
        Ok(())
    }

    fn attempt(&mut self) -> Result<(), Failure> {
        let contents = self.server.open(self.remote, self.done)?;
        if self.size.zip(contents.size).is_some_and(|(described, sent)| described != sent) {
            return Err(self.discard().into());
        }
        (self.done, self.size, self.is_pieced) = (contents.start, self.size.or(contents.size), contents.start > 0);
        self.draft.as_file().set_len(self.done)?;
        self.draft.seek(SeekFrom::Start(self.done))?;
        loop {
            if self.size != Some(self.done) {
                (self.report)(self.done, self.size);
            }
            let Some(chunk) = contents.body.next()? else { break };
            self.draft.write_all(&chunk).map_err(|cause| error!(Io, "cannot write to the cache: {cause}"))?;
            self.done += chunk.len() as u64;
            if self.size.is_some_and(|size| self.done > size) {
                return Err(self.discard().into());
            }
        }
        match Some(self.done) < self.size {
            true => Err(Failure::Passing(error!(Unavailable, "the download broke off; try again"), None)),
            false => Ok(()),
        }
    }

    fn discard(&mut self) -> Error {
        self.done = 0;
        error!(Unavailable, "what arrived is not the file that the hub described, and was thrown away; try again")
    }

    /// A large file's ETag is its SHA-256. A small file's is its Git blob id, a SHA-1 of a header and the contents.
    fn matches_tag(&mut self) -> Result<bool> {
        let (tag, header) = (self.remote.etag.to_lowercase(), format!("blob {}\0", self.done));
        Ok(match tag.len() {
            64 => self.hash(&SHA256, "")? == tag || self.hash(&SHA256, &header)? == tag,
            _ => self.hash(&SHA1_FOR_LEGACY_USE_ONLY, &header)? == tag,
        })
    }

    fn hash(&mut self, algorithm: &'static Algorithm, header: &str) -> Result<String> {
        let (mut hash, mut buffer) = (Context::new(algorithm), vec![0; BUFFER_BYTES]);
        hash.update(header.as_bytes());
        self.draft.rewind()?;
        while let count @ 1.. = self.draft.read(&mut buffer)? {
            wait::check_interrupt()?;
            hash.update(&buffer[..count]);
        }
        Ok(hash.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
    }
}
