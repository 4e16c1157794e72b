//! The temporary files and new folders that must go if the command fails or is interrupted.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fs, io};

static LEFTOVERS: Mutex<Leftovers> = Mutex::new(Leftovers(vec![]));

/// In the order that they were made. Each is made under the lock, so an interrupt misses none.
pub struct Leftovers(Vec<PathBuf>);

/// Dropping it removes the file, or the folder if that is empty. That takes the lock.
pub struct Leftover(PathBuf);

impl Leftovers {
    /// Locks the list, or ends the process if a terminating signal has arrived.
    pub fn lock() -> MutexGuard<'static, Leftovers> {
        let leftovers = LEFTOVERS.lock().unwrap_or_else(PoisonError::into_inner);
        #[cfg(unix)]
        if let Some(signal) = super::signals::watch(|| drop(Leftovers::lock())) {
            leftovers.0.iter().rev().for_each(|path| remove(path));
            super::signals::die_of(signal);
        }
        leftovers
    }

    /// Calls `create` with an unused file name. `tempfile` itself would make the file private, whatever the umask.
    pub fn file_in<T>(
        &mut self,
        folder: &Path,
        create: impl FnMut(&Path) -> io::Result<T>,
    ) -> io::Result<(T, Leftover)> {
        let (file, path) = tempfile::Builder::new().make_in(folder, create)?.keep().map_err(|failure| failure.error)?;
        Ok((file, self.add(path)))
    }

    pub fn folder(&mut self, path: &Path) -> io::Result<Leftover> {
        fs::create_dir(path).map(|()| self.add(path.to_owned()))
    }

    fn add(&mut self, path: PathBuf) -> Leftover {
        self.0.push(path.clone());
        Leftover(path)
    }

    /// Stops tracking a leftover, and returns whether it was still tracked.
    pub fn forget(&mut self, leftover: &Leftover) -> bool {
        self.0.iter().position(|path| *path == leftover.0).map(|index| self.0.remove(index)).is_some()
    }
}

impl Leftover {
    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Leftover {
    fn drop(&mut self) {
        let mut leftovers = Leftovers::lock();
        if leftovers.forget(self) {
            remove(&self.0);
        }
    }
}

fn remove(path: &Path) {
    let _ = fs::remove_file(path).or_else(|_| fs::remove_dir(path));
}
