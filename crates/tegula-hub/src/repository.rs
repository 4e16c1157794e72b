//! `Repository`, which decides for each file whether to use the cache or to ask the hub.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use tegula_core::{Error, Result, Status, bail, ensure, error};

use crate::cache::{Cache, Entry};
use crate::download::{self, Download};
use crate::http::{self, Client};
use crate::server::{Answer, Remote, Server};
use crate::wait::Retries;
use crate::{CachedModel, environment, is_hash, onnx};

pub const DEFAULT_BRANCH: &str = "main";
const MAX_NAME_LENGTH: usize = 96;
const ONNX_FILES: [&str; 2] = ["model.onnx", "onnx/model.onnx"];

type Reporter = Arc<dyn Fn(Download) + Send + Sync>;

/// What a file is looked up for.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    Primary,
    /// See [`Repository::secondary_file`].
    Secondary,
    /// The same, but it is not downloaded.
    Existence,
}

/// A model on the Hugging Face hub. All the files that one `Repository` returns come from the same commit.
///
/// It follows the environment variables of Python's `huggingface_hub`, such as `HF_HOME`, `HF_TOKEN`, `HF_ENDPOINT` and
/// `HF_HUB_OFFLINE`.
#[derive(Clone)]
pub struct Repository {
    name: String,
    tag: Option<String>,
    revision: Option<String>,
    commit: OnceLock<String>,
    offline: bool,
    /// Set once the hub has failed to answer, so that later lookups use the cache without waiting for another timeout.
    outage: OnceLock<()>,
    agent: ureq::Agent,
    endpoint: String,
    cache: PathBuf,
    token: Option<String>,
    reporter: Option<Reporter>,
}

impl Repository {
    /// The model called `owner/name`. Nothing is fetched yet. A tag after the name, as in `owner/name:Q4_K_M`, tells a
    /// generator which of the model's GGUF files to load.
    pub fn new(name: &str) -> Result<Repository> {
        let tagged = name.split_once(':').filter(|(name, tag)| name.contains('/') && descends(tag));
        Ok(Repository {
            name: checked_name(tagged.map_or(name, |(name, _)| name))?,
            tag: tagged.map(|(_, tag)| tag.to_owned()),
            revision: None,
            commit: OnceLock::new(),
            offline: environment::is_offline(),
            outage: OnceLock::new(),
            agent: http::agent(),
            endpoint: environment::endpoint(),
            cache: environment::cache(),
            token: None,
            reporter: None,
        })
    }

    /// Chooses a branch, a tag or a commit. A branch or a tag is resolved by the hub, or from the cache if the hub
    /// cannot be reached. Without a revision, the cached `main` is used, and the hub is asked only for what the cache
    /// lacks.
    #[must_use]
    pub fn revision(self, revision: impl Into<String>) -> Self {
        Self { revision: Some(revision.into()), commit: OnceLock::new(), outage: OnceLock::new(), ..self }
    }

    /// Whether only the cache is read, in place of `HF_HUB_OFFLINE`.
    #[must_use]
    pub fn offline(self, offline: bool) -> Self {
        Self { offline, ..self }
    }

    /// The address of the hub, in place of `HF_ENDPOINT`.
    #[must_use]
    pub fn endpoint(self, url: impl Into<String>) -> Self {
        Self { endpoint: url.into(), outage: OnceLock::new(), ..self }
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
        ensure!(self.tag.is_none(), InvalidArgument, "{self}: a tag chooses a GGUF file, and this needs an ONNX file");
        let (file, path) = match file {
            Some(file) => (file, self.file(file)?),
            None => match self.secondary_file(ONNX_FILES[0])? {
                Some(path) => (ONNX_FILES[0], path),
                None => {
                    let path = self.optional_file(ONNX_FILES[1])?;
                    (ONNX_FILES[1], path.ok_or_else(|| self.missing(&ONNX_FILES.join(" or ")))?)
                }
            },
        };
        let folder = &file[..file.rfind('/').map_or(0, |slash| slash + 1)];
        for location in onnx::external_data(&path)? {
            self.file(&format!("{folder}{location}")).map_err(|error| error.context("external data"))?;
        }
        Ok(path)
    }

    /// What the cache has of the model, at this revision if it has that. The hub is not asked.
    pub fn cached(&self) -> Option<CachedModel> {
        let (cache, revision) = (Cache::new(&self.cache, &self.name), self.checked_revision().ok()?);
        let commit = self.pinned_commit(&cache, revision).map(str::to_owned).or_else(|| cache.commit(revision));
        CachedModel::read(&self.cache, self.name.clone(), commit.as_deref())
    }

    /// As [`Repository::file`], with `None` for one that the model is known to lack.
    #[doc(hidden)]
    pub fn optional_file(&self, file: &str) -> Result<Option<PathBuf>> {
        self.find(file, Need::Primary)
    }

    /// As [`Repository::optional_file`], for a file that Python or Tegula 0.1 may never have requested. In a cache that
    /// they filled, it counts as absent while the hub is unreachable, so that the model still loads offline.
    #[doc(hidden)]
    pub fn secondary_file(&self, file: &str) -> Result<Option<PathBuf>> {
        self.find(file, Need::Secondary)
    }

    /// Such as `owner/name`, without a tag.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What followed the name and a colon.
    #[doc(hidden)]
    pub fn tag(&self) -> Option<&str> {
        self.tag.as_deref()
    }

    /// Whether the model has one of these files, or may have, for all that an offline cache knows. None is downloaded.
    #[doc(hidden)]
    pub fn may_have_any(&self, files: &[&str]) -> Result<bool> {
        let cache = Cache::new(&self.cache, &self.name);
        if let Some(commit) = self.pinned_commit(&cache, self.checked_revision()?) {
            let settles = |file: &&str| match cache.entry(commit, file) {
                Entry::Present(_) => true,
                Entry::Missing => self.offline,
                Entry::Absent | Entry::Unconfirmed | Entry::Unasked => false,
            };
            if files.iter().any(settles) {
                return Ok(true);
            }
        } else if self.offline {
            return Ok(true);
        }
        for file in files {
            if self.find(file, Need::Existence)?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The paths of the model's files. If the hub cannot be asked and never listed them, those that are in the cache.
    #[doc(hidden)]
    pub fn files(&self) -> Result<Vec<String>> {
        self.list(&Cache::new(&self.cache, &self.name)).map_err(|error| error.context(self))
    }

    fn list(&self, cache: &Cache) -> Result<Vec<String>> {
        let revision = self.checked_revision()?;
        let pinned = self.pinned_commit(cache, revision);
        if let Some(listing) = pinned.and_then(|commit| cache.listing(commit)) {
            return Ok(listing.files());
        }
        let commit = pinned.map(str::to_owned).or_else(|| cache.commit(revision));
        let cached = commit.as_ref().map_or(vec![], |commit| cache.files(commit));
        if cached.is_empty() && self.offline {
            bail!(Unavailable, "it is not in the cache, and downloads are off; load the model once with them on");
        }
        if cached.is_empty() || !(self.offline || self.outage.get().is_some()) {
            let mut retries = if cached.is_empty() { Retries::ALL } else { Retries::NONE };
            let asked = pinned.unwrap_or(revision);
            match self.server()?.list(asked, &mut retries) {
                Ok((commit, listing)) => {
                    self.pin(&commit)?;
                    // The records only save requests, so a read-only cache does without them.
                    let _ = cache.set_listing(&commit, &listing).and_then(|()| cache.set_commit(asked, &commit));
                    return Ok(listing.files());
                }
                Err(error) if cached.is_empty() || error.status() == Status::Interrupted => return Err(error),
                Err(_) => drop(self.outage.set(())),
            }
        }
        let _ = commit.map(|commit| self.commit.set(commit));
        Ok(cached)
    }

    /// The error for a file that [`Repository::optional_file`] did not find.
    #[doc(hidden)]
    pub fn missing(&self, file: &str) -> Error {
        match self.offline || self.outage.get().is_some() {
            true => error!(Unavailable, "{self}: {file} is not in the cache, and the hub cannot be asked"),
            false => error!(NotFound, "{self}: there is no {file}"),
        }
    }

    /// Another repository, with the same hub, cache and settings.
    #[doc(hidden)]
    pub fn neighbor(&self, name: &str) -> Result<Repository> {
        Ok(Self { name: checked_name(name)?, tag: None, revision: None, commit: OnceLock::new(), ..self.clone() })
    }

    fn find(&self, file: &str, need: Need) -> Result<Option<PathBuf>> {
        let cache = Cache::new(&self.cache, &self.name);
        self.look_up(&cache, file, need).map_err(|error| match error.status() {
            Status::Io => error.context(cache.folder.display()),
            _ => error.context(self),
        })
    }

    fn checked_revision(&self) -> Result<&str> {
        let revision = self.revision.as_deref().unwrap_or(DEFAULT_BRANCH);
        ensure!(descends(revision), InvalidArgument, "{revision:?} is not a revision");
        Ok(revision)
    }

    fn look_up(&self, cache: &Cache, file: &str, need: Need) -> Result<Option<PathBuf>> {
        let revision = self.checked_revision()?;
        ensure!(descends(file), InvalidArgument, "{file:?} is not a path within the model");
        let pinned = self.pinned_commit(cache, revision);
        let commit = pinned.map(str::to_owned).or_else(|| cache.commit(revision));
        let entry = commit.as_ref().map_or(Entry::Missing, |commit| cache.entry(commit, file));
        let (asked, is_certain) = (pinned.unwrap_or(revision), matches!(entry, Entry::Present(_) | Entry::Absent));
        let cached = match &entry {
            Entry::Present(path) => Some(path.clone()),
            Entry::Absent | Entry::Unconfirmed => None,
            Entry::Unasked if need != Need::Primary => None,
            Entry::Unasked | Entry::Missing if self.offline => {
                bail!(
                    Unavailable,
                    "{file} is not in the cache, and downloads are off; load the model once with them on"
                )
            }
            Entry::Unasked | Entry::Missing => {
                let server = self.server()?;
                let answer = self.ask(cache, &server, asked, file, Retries::ALL)?;
                return self.accept(cache, &server, asked, file, need, answer);
            }
        };
        if self.offline || (pinned.is_some() && (is_certain || self.outage.get().is_some())) {
            return Ok(cached);
        }

        // There is a cached answer to fall back on, so do not retry.
        let (server, latest) = (self.server()?, || commit.as_ref().map(|commit| cache.entry(commit, file)));
        match self.ask(cache, &server, asked, file, Retries::NONE) {
            Err(error) if error.status() == Status::Interrupted => return Err(error),
            // The request failed, but the hub's file list shows that the file exists.
            Err(error) if matches!(latest(), Some(Entry::Missing)) => return Err(error),
            Err(_) => {}
            Ok(answer) => match self.accept(cache, &server, asked, file, need, answer) {
                // The cache is read-only, and so stays as another program left it.
                Err(_) if pinned.is_some() && matches!(latest(), Some(Entry::Unasked)) => {}
                outcome => return outcome,
            },
        }
        self.outage.get_or_init(|| ());
        let _ = commit.map(|commit| self.commit.set(commit));
        Ok(cached)
    }

    fn server(&self) -> Result<Server<'_>> {
        let token = self.token.clone().or_else(environment::token);
        Ok(Server { client: Client::new(&self.agent, &self.endpoint, token)?, repository: &self.name })
    }

    /// Asks the hub about a file, and pins this and all later requests to one commit.
    fn ask(&self, cache: &Cache, server: &Server, asked: &str, file: &str, retries: Retries) -> Result<Answer> {
        let answer = server.locate(asked, file, retries, |commit, listing| drop(cache.set_listing(commit, listing)))?;
        let revision = self.revision.as_deref().unwrap_or(DEFAULT_BRANCH);
        let commit = match &answer {
            Answer::Found(remote) => &remote.commit,
            Answer::Absent { commit: Some(commit) } => commit,
            Answer::UnknownRevision if !asked.eq_ignore_ascii_case(revision) => {
                bail!(NotFound, "the hub no longer has the cached commit; ask for the revision {revision:?} to update")
            }
            _ => return Ok(answer),
        };
        self.pin(commit).map(|()| answer)
    }

    fn pin(&self, commit: &str) -> Result<()> {
        let pinned = self.commit.get_or_init(|| commit.to_owned());
        ensure!(pinned == commit, Unavailable, "the hub answered for commit {commit}, and not {pinned}; try again");
        Ok(())
    }

    /// Brings the cache in line with the hub's answer.
    fn accept(
        &self,
        cache: &Cache,
        server: &Server,
        asked: &str,
        file: &str,
        need: Need,
        answer: Answer,
    ) -> Result<Option<PathBuf>> {
        let remote = match answer {
            Answer::Found(remote) => remote,
            Answer::Absent { commit } => {
                // The records only save requests, so a read-only cache does without them.
                let _ = commit.map(|it| cache.set_commit(asked, &it).and_then(|()| cache.set_absent(&it, file)));
                return Ok(None);
            }
            Answer::UnknownRevision => bail!(NotFound, "the model has no revision {asked:?}"),
        };
        let Remote { commit, etag, size, .. } = &*remote;
        let (path, blob, recorded) = (cache.file(commit, file), cache.blob(etag), cache.set_commit(asked, commit));
        cache.set_existing(commit, file);
        if path.is_file() || need == Need::Existence {
            return Ok(Some(path));
        }
        recorded?;
        let _lock = cache.lock(etag)?;
        if !path.is_file() {
            let is_new = !blob.metadata().is_ok_and(|blob| size.is_none_or(|size| size == blob.len()));
            if is_new {
                let report = |done, total| self.reporter.iter().for_each(|f| f(Download { file, done, total }));
                download::fetch(server, &remote, &blob, &report).map_err(|error| error.context(file))?;
            }
            cache.link(commit, file, etag, is_new)?;
        }
        Ok(Some(path))
    }

    /// The commit, if it can be had without asking the hub.
    fn pinned_commit(&self, cache: &Cache, revision: &str) -> Option<&str> {
        if self.commit.get().is_none() {
            let trusts_cache = self.offline || self.revision.is_none();
            let cached = || cache.commit(revision).filter(|_| trusts_cache);
            let _ = self.commit.set(is_hash(revision).then(|| revision.to_lowercase()).or_else(cached)?);
        }
        self.commit.get().map(String::as_str)
    }
}

fn checked_name(name: &str) -> Result<String> {
    let is_letter = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let is_part = |part: &str| {
        let has_letters_at_ends = part.starts_with(is_letter) && part.ends_with(is_letter);
        has_letters_at_ends && part.len() <= MAX_NAME_LENGTH && part.chars().all(|c| is_letter(c) || "-.".contains(c))
    };
    if !name.splitn(2, '/').all(is_part) || name.contains("--") || name.contains("..") || name.ends_with(".git") {
        bail!(InvalidArgument, "{name:?} is not the name of a model on the hub, such as owner/name");
    }
    Ok(name.to_owned())
}

/// Whether a path is relative and cannot escape the folder that it is joined to, on any operating system.
fn descends(path: &str) -> bool {
    let is_name = |part: &str| !["", ".", ".."].contains(&part) && part.get(1..2) != Some(":");
    path.split('/').all(is_name) && !path.contains(|c: char| c == '\\' || c.is_control())
}

impl fmt::Display for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.tag.iter().try_for_each(|tag| write!(f, ":{tag}"))?;
        self.revision.iter().try_for_each(|revision| write!(f, " at {revision}"))
    }
}

// Not derived, so that the token stays out of logs.
impl fmt::Debug for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Repository").field("name", &self.name).field("revision", &self.revision).finish_non_exhaustive()
    }
}
