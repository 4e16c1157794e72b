//! Brings one file's contents to the cache. They gather under another name, and move once they are whole.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::path::Path;

use ring::digest::{Context, SHA256};
use tegula_core::{Result, Status, bail, ensure, error};

use crate::server::{Remote, Server};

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

/// Goes on from what an earlier run left, and again after each break that came later in the file than the last.
/// The caller holds the blob's lock.
pub fn fetch(server: &Server, remote: &Remote, blob: &Path, report: &dyn Fn(u64, Option<u64>)) -> Result<()> {
    let draft = blob.with_extension("incomplete");
    let mut file = File::options().create(true).append(true).open(&draft)?;
    let mut reached = file.metadata()?.len();
    if remote.size.is_none_or(|size| reached >= size) {
        reached = 0;
    }
    while let Err(error) = transfer(server, remote, &mut file, reached, report) {
        let len = file.metadata()?.len();
        if len <= reached || error.status() != Status::Unavailable || remote.size.is_none_or(|size| len >= size) {
            return Err(error);
        }
        reached = len;
    }
    file.sync_all()?;
    let len = file.metadata()?.len();
    drop(file);
    if remote.size.is_some_and(|size| size != len) || (remote.has_checksum && sha256(&draft)? != remote.etag) {
        fs::remove_file(&draft)?;
        bail!(Unavailable, "what arrived is not the file that the hub described, and was thrown away; try again");
    }
    fs::rename(&draft, blob)?;
    report(len, Some(len));
    Ok(())
}

fn transfer(
    server: &Server,
    remote: &Remote,
    file: &mut File,
    start: u64,
    report: &dyn Fn(u64, Option<u64>),
) -> Result<()> {
    let (mut done, mut body) = server.open(remote, start)?;
    file.set_len(done)?;
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        if remote.size != Some(done) {
            report(done, remote.size);
        }
        let count = match body.read(&mut buffer) {
            Err(cause) if cause.kind() == ErrorKind::Interrupted => continue,
            Err(cause) => bail!(Unavailable, "the download broke off after {done} bytes ({cause}); try again"),
            Ok(count) => count,
        };
        file.write_all(&buffer[..count]).map_err(|cause| error!(Io, "cannot write to the cache: {cause}"))?;
        done += count as u64;
        if count == 0 || remote.size.is_some_and(|size| done > size) {
            let whole = remote.size.is_none_or(|size| done >= size);
            ensure!(whole, Unavailable, "the download broke off after {done} bytes; try again");
            return Ok(());
        }
    }
}

fn sha256(path: &Path) -> Result<String> {
    let (mut file, mut hash, mut buffer) = (File::open(path)?, Context::new(&SHA256), vec![0; BUFFER_BYTES]);
    while let count @ 1.. = file.read(&mut buffer)? {
        hash.update(&buffer[..count]);
    }
    Ok(hash.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
}
