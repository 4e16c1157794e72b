use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use tegula_core::{Error, Result, Status, bail, ensure, error};

use crate::cache::{self, Cache, path_variable};
use crate::download::{self, Download};
use crate::server::Server;
use crate::{is_hex, variable};

const DEFAULT_BRANCH: &str = "main";
const ONNX_FILES: [&str; 2] = ["model.onnx", "onnx/model.onnx"];

type Reporter = Arc<dyn Fn(Download) + Send + Sync>;

/// A model on the Hugging Face hub. All the files that one value gives come from one commit.
///
/// It follows `HF_HOME`, `HF_HUB_CACHE`, `HF_TOKEN`, `HF_ENDPOINT` and `HF_HUB_OFFLINE`.
#[derive(Clone)]
pub struct Repository {
    name: String,
    revision: Option<String>,
    commit: OnceLock<String>,
    offline: bool,
    endpoint: String,
    cache: PathBuf,
    token: Option<String>,
    reporter: Option<Reporter>,
}

impl Repository {
    /// The model called `owner/name`. Nothing is fetched yet.
    pub fn new(name: &str) -> Result<Repository> {
        let offline = variable("HF_HUB_OFFLINE").unwrap_or_default().to_lowercase();
        Ok(Repository {
            name: checked_name(name)?,
            revision: None,
            commit: OnceLock::new(),
            offline: ["1", "on", "yes", "true"].contains(&offline.as_str()),
            endpoint: variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into()),
            cache: path_variable("HF_HUB_CACHE").unwrap_or_else(|| cache::home().join("hub")),
            token: None,
            reporter: None,
        })
    }

    /// A branch, a tag or a commit. The hub is asked where a branch or a tag now points. Without a revision, the
    /// cached `main` is used, and the hub is asked only for files that the cache lacks.
    #[must_use]
    pub fn revision(self, revision: impl Into<String>) -> Self {
        Self { revision: Some(revision.into()), commit: OnceLock::new(), ..self }
    }

    /// Whether only the cache is read, in place of `HF_HUB_OFFLINE`.
    #[must_use]
    pub fn offline(self, offline: bool) -> Self {
        Self { offline, ..self }
    }

    /// The address of the hub, in place of `HF_ENDPOINT`.
    #[must_use]
    pub fn endpoint(self, url: impl Into<String>) -> Self {
        Self { endpoint: url.into(), ..self }
    }

    /// The folder of the cache, in place of `HF_HUB_CACHE`.
    #[must_use]
    pub fn cache(self, folder: impl Into<PathBuf>) -> Self {
        Self { cache: folder.into(), ..self }
    }

    /// The access token, in place of `HF_TOKEN`. An empty one sends none.
    #[must_use]
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    /// Calls `report` as the bytes of each file arrive.
    #[must_use]
    pub fn on_progress(self, report: impl Fn(Download) + Send + Sync + 'static) -> Self {
        Self { reporter: Some(Arc::new(report)), ..self }
    }

    /// The path of a file in the cache, which is downloaded first unless it is there.
    pub fn file(&self, file: &str) -> Result<PathBuf> {
        self.optional_file(file)?.ok_or_else(|| self.missing(file))
    }

    /// The path of an ONNX file, by default `model.onnx` or `onnx/model.onnx`. Its external data is fetched too.
    pub fn onnx_file(&self, file: Option<&str>) -> Result<PathBuf> {
        let candidates = file.as_ref().map_or(&ONNX_FILES[..], std::slice::from_ref);
        for file in candidates {
            let Some(path) = self.optional_file(file)? else { continue };
            // The names that PyTorch's exporter and Optimum give it.
            self.optional_file(&format!("{file}.data"))?;
            let (mut part, mut number) = (format!("{file}_data"), 0);
            while self.optional_file(&part)?.is_some() {
                number += 1;
                part = format!("{file}_data_{number}");
            }
            return Ok(path);
        }
        Err(self.missing(&candidates.join(" or ")))
    }

    /// As [`Repository::file`], with `None` for one that the model lacks or, offline, that the cache does.
    #[doc(hidden)]
    pub fn optional_file(&self, file: &str) -> Result<Option<PathBuf>> {
        let cache = Cache::new(&self.cache, &self.name);
        self.fetch(&cache, file).map_err(|error| match error.status() {
            Status::Io => error.context(cache.folder.display()),
            _ => error.context(self),
        })
    }

    /// The error for a file that [`Repository::optional_file`] did not find.
    #[doc(hidden)]
    pub fn missing(&self, file: &str) -> Error {
        match self.offline {
            true => error!(Unavailable, "{self}: {file} is not in the cache, and downloads are off"),
            false => error!(NotFound, "{self}: there is no {file}"),
        }
    }

    /// Another model, from the same hub and in the same way.
    #[doc(hidden)]
    pub fn neighbor(&self, name: &str) -> Result<Repository> {
        Ok(Self { name: checked_name(name)?, revision: None, commit: OnceLock::new(), ..self.clone() })
    }

    fn fetch(&self, cache: &Cache, file: &str) -> Result<Option<PathBuf>> {
        let revision = self.revision.as_deref().unwrap_or(DEFAULT_BRANCH);
        ensure!(descends(revision), InvalidArgument, "{revision:?} is not a revision");
        ensure!(descends(file), InvalidArgument, "{file:?} is not a path within the model");
        let known = self.known_commit(cache, revision);
        if let Some(commit) = known {
            let path = cache.file(commit, file);
            if path.is_file() {
                return Ok(Some(path));
            } else if cache.is_absent(commit, file) {
                return Ok(None);
            }
        }
        if self.offline {
            return Ok(None);
        }

        let endpoint = self.endpoint.trim_end_matches('/');
        let server = Server { endpoint, repository: &self.name, token: self.find_token() };
        let Some(remote) = server.locate(known.unwrap_or(revision), file)? else {
            // The record only saves a request, so a read-only cache does without it.
            let _ = known.map(|commit| cache.set_absent(commit, file));
            return Ok(None);
        };
        if known.is_none() && cache.commit(revision).as_ref() != Some(&remote.commit) {
            cache.set_commit(revision, &remote.commit)?;
        }
        let commit = self.commit.get_or_init(|| remote.commit.clone());
        ensure!(*commit == remote.commit, Unavailable, "the model changed during the download; try again");

        let (path, blob, _lock) = (cache.file(commit, file), cache.blob(&remote.etag)?, cache.lock(&remote.etag)?);
        if !path.is_file() {
            if !blob.is_file() {
                let report = |done, total| self.reporter.iter().for_each(|f| f(Download { file, done, total }));
                download::fetch(&server, &remote, &blob, &report).map_err(|error| error.context(file))?;
            }
            cache.link(commit, file, &remote.etag)?;
        }
        Ok(Some(path))
    }

    /// The commit, if it can be had without asking the hub.
    fn known_commit(&self, cache: &Cache, revision: &str) -> Option<&str> {
        if self.commit.get().is_none() {
            let trusts_cache = self.offline || self.revision.is_none();
            let cached = || cache.commit(revision).filter(|_| trusts_cache);
            let _ = self.commit.set(is_hex(revision, 40).then(|| revision.to_lowercase()).or_else(cached)?);
        }
        self.commit.get().map(String::as_str)
    }

    fn find_token(&self) -> Option<String> {
        let saved = || {
            std::fs::read_to_string(path_variable("HF_TOKEN_PATH").unwrap_or_else(|| cache::home().join("token"))).ok()
        };
        let token = self.token.clone().or_else(|| variable("HF_TOKEN")).or_else(saved)?;
        Some(token.trim().to_owned()).filter(|token| !token.is_empty())
    }
}

fn checked_name(name: &str) -> Result<String> {
    let is_part = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
            && !part.contains("--")
    };
    if !name.splitn(2, '/').all(is_part) {
        bail!(InvalidArgument, "{name:?} is not the name of a model on the hub, such as owner/name");
    }
    Ok(name.to_owned())
}

/// Whether a path stays within the folder that it is joined to.
fn descends(path: &str) -> bool {
    path.split('/').all(|part| !["", ".", ".."].contains(&part) && !part.contains(['\\', ':', '\0']))
}

impl fmt::Display for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.revision {
            Some(revision) => write!(f, "{} at {revision}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

// Written out, to keep the token from logs.
impl fmt::Debug for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Repository").field("name", &self.name).field("revision", &self.revision).finish_non_exhaustive()
    }
}
