//! Brings one file's contents to the cache. They gather in a draft that has no other writer, and move once whole.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use ring::digest::{Algorithm, Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};
use tegula_core::{Error, Result, error};
use tempfile::NamedTempFile;

use crate::server::{Remote, Server};
use crate::wait::{self, Failure, Retries};
use crate::{cache, is_hash};

/// `hf cache prune` knows drafts by their last word. The first tells ours from those that Python is writing.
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
    // Where locks do nothing, another download may have taken the draft for a leftover. It is still open here.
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
    /// Whether the draft holds parts of several answers.
    is_pieced: bool,
}

impl Transfer<'_> {
    /// Starts from the longest leftover, if the result can be checked. It is copied, as its writer may still be alive.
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
        // Any piece may be the wrong one. A mirror's tags may also just look like hashes, so a whole answer is trusted.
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

    /// Goes on after each break. One that comes later in the file than any before does not use up a try.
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

    /// A large file's tag is its SHA-256. That of a small one is its name in Git, which hashes a header first.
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
