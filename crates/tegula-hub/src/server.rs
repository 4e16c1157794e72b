//! The hub's HTTP API: the requests, and what their responses mean.

use std::time::Duration;

use serde_json::Value;
use tegula_core::{Error, Result, bail, error};
use url::Url;

use crate::http::{Body, Client, Response, origin};
use crate::listing::Listing;
use crate::wait::{Failure, Retries};
use crate::{environment, is_word};

const PASSING_STATUSES: [u16; 6] = [408, 429, 500, 502, 503, 504];
/// The hub lists 1,000 files on a page, in well under a megabyte.
const MAX_PAGES: usize = 1000;
const MAX_PAGE_BYTES: usize = 16 << 20;

/// One repository on one hub.
pub struct Server<'a> {
    pub client: Client,
    pub repository: &'a str,
}

pub enum Answer {
    Found(Box<Remote>),
    /// There is no such file. The hub may not say in which commit.
    Absent {
        commit: Option<String>,
    },
    UnknownRevision,
}

/// A file that the hub has.
pub struct Remote {
    pub commit: String,
    pub etag: String,
    pub size: Option<u64>,
    /// Whether the hub says that the ETag is the SHA-256 of the contents, as it does for large files.
    pub has_checksum: bool,
    /// The file's address on the hub, by its commit, since a branch may move at any time.
    url: Url,
    /// The download URL that the hub redirected to. It expires.
    store: Option<Url>,
}

/// A file's contents, from some byte on.
pub struct Contents {
    pub start: u64,
    /// The size of the whole file, if the server says.
    pub size: Option<u64>,
    pub body: Body,
}

impl Server<'_> {
    /// Asks about a file. A listing that had to be fetched for the answer is handed to `keep`, with its commit.
    pub fn locate(
        &self,
        revision: &str,
        file: &str,
        mut retries: Retries,
        keep: impl FnOnce(&str, &Listing),
    ) -> Result<Answer> {
        let (url, mut timeout) = (self.file_url(revision, file), environment::etag_timeout());
        let response = retries.run(|| {
            let response = self.client.head(&url, timeout);
            timeout = timeout.max(environment::download_timeout());
            self.unless_busy(response?)
        })?;
        match (response.status().as_u16(), response.header("x-error-code")) {
            (200..400, _) => self.describe(file, &response).map(|remote| Answer::Found(Box::new(remote))),
            (_, Some("EntryNotFound")) => Ok(Answer::Absent { commit: commit(&response).map(str::to_owned) }),
            (_, Some("RevisionNotFound")) => Ok(Answer::UnknownRevision),
            // Some mirrors answer a missing file with a plain 404, but so may a broken proxy. The file list decides.
            (404, None) => {
                let doubt = format!("{} answered 404 for {file}", origin(&response.url));
                let unlisted = |error: Error| error.context(format_args!("{doubt}, and cannot list the model's files"));
                let (commit, listing) = self.list(revision, &mut retries).map_err(unlisted)?;
                keep(&commit, &listing);
                match listing.has(file) {
                    true => bail!(Unavailable, "{doubt}, which the model has; try again later"),
                    false => Ok(Answer::Absent { commit: Some(commit) }),
                }
            }
            _ => Err(self.refusal(&response)),
        }
    }

    /// The contents from byte `start` on, or the whole file if the server ignores the range.
    pub fn open(&self, remote: &Remote, start: u64) -> Result<Contents, Failure> {
        let mut response = self.client.get(remote.store.as_ref().unwrap_or(&remote.url), start)?;
        if remote.store.is_some() && matches!(response.status().as_u16(), 400..=404 | 410) {
            response = self.client.get(&remote.url, start)?;
        }
        let response = self.unless_busy(response)?;
        let (start, size) = match (response.status().as_u16(), content_range(&response)) {
            (200, _) => (0, length(&response)),
            (206, Some((first, size))) if first <= start => (first, size),
            (206 | 416, _) if start > 0 => return self.open(remote, 0),
            _ => return Err(self.refusal(&response).into()),
        };
        if is_encoded(&response) {
            return Err(error!(Unavailable, "{} compressed the file unasked", origin(&response.url)).into());
        }
        Ok(Contents { start, size, body: response.into_body()? })
    }

    /// The commit that a revision stands for, and its files.
    pub fn list(&self, revision: &str, retries: &mut Retries) -> Result<(String, Listing)> {
        let api = |route: &str, revision: &str| self.url(&["api", "models"], &[route, revision]);
        let commit = match crate::is_hash(revision) {
            true => revision.to_owned(),
            false => {
                let (model, _) = retries.run(|| self.page(&api("revision", revision)))?;
                model["sha"].as_str().filter(|commit| is_word(commit)).ok_or_else(|| self.impostor())?.to_owned()
            }
        };
        let (mut url, mut listing) = (api("tree", &commit), Listing::default());
        url.set_query(Some("recursive=true"));
        for _ in 0..MAX_PAGES {
            let (entries, next) = retries.run(|| self.page(&url))?;
            listing.add(&entries).ok_or_else(|| self.impostor())?;
            match next {
                Some(next) => url = next,
                None if listing.is_empty() => break,
                None => return Ok((commit, listing)),
            }
        }
        Err(self.impostor())
    }

    /// One page of a response from the hub's API, and the URL of the next.
    fn page(&self, url: &Url) -> Result<(Value, Option<Url>), Failure> {
        let response = self.unless_busy(self.client.get(url, 0)?)?;
        if response.status() != 200 {
            return Err(self.refusal(&response).into());
        }
        let mut links = response.header("link").unwrap_or_default().split('<').filter_map(|link| link.split_once('>'));
        let next = links.find(|(_, attributes)| attributes.replace('"', "").contains("rel=next"));
        let next = next.map(|(link, _)| response.resolve(link).ok_or_else(|| self.impostor())).transpose()?;
        let (body, mut text) = (response.into_body()?, vec![]);
        while let Some(chunk) = body.next()?.filter(|_| text.len() < MAX_PAGE_BYTES) {
            text.extend(chunk);
        }
        Ok((serde_json::from_slice(&text).map_err(|_| self.impostor())?, next))
    }

    fn file_url(&self, revision: &str, file: &str) -> Url {
        self.url(&[], &["resolve", revision].into_iter().chain(file.split('/')).collect::<Vec<_>>())
    }

    /// An address on the hub, with these segments around the repository's name.
    fn url(&self, before: &[&str], after: &[&str]) -> Url {
        let mut url = self.client.endpoint.clone();
        url.set_path(self.client.endpoint.path().trim_end_matches('/'));
        let name = self.repository.split('/');
        url.path_segments_mut().expect("HTTP addresses have paths").extend(before).extend(name).extend(after);
        url
    }

    fn describe(&self, file: &str, response: &Response) -> Result<Remote> {
        let linked_etag = response.header("x-linked-etag");
        let etag = linked_etag.or(response.header("etag")).map(|tag| tag.trim_start_matches("W/").trim_matches('"'));
        let (commit, etag) = commit(response).zip(etag.filter(|tag| is_word(tag))).ok_or_else(|| self.impostor())?;
        let own_size = length(response).filter(|_| response.status() == 200 && !is_encoded(response));
        Ok(Remote {
            commit: commit.to_owned(),
            etag: etag.to_owned(),
            size: response.header("x-linked-size").and_then(|size| size.parse().ok()).or(own_size),
            has_checksum: linked_etag.is_some() && etag.len() == 64 && crate::is_hash(etag),
            url: self.file_url(commit, file),
            store: response.location(),
        })
    }

    fn unless_busy(&self, response: Response) -> Result<Response, Failure> {
        match PASSING_STATUSES.contains(&response.status().as_u16()) {
            true => Err(Failure::Passing(self.refusal(&response), asked_pause(&response))),
            false => Ok(response),
        }
    }

    fn impostor(&self) -> Error {
        let hub = origin(&self.client.endpoint);
        error!(Unavailable, "{hub} does not answer as a Hugging Face hub does: is a proxy in the way?")
    }

    fn refusal(&self, response: &Response) -> Error {
        let (server, status) = (origin(&response.url), response.status());
        let remedy = match self.client.token {
            Some(_) => "check that your token (HF_TOKEN, or that of `hf auth login`) is valid and has access",
            None if environment::withholds_token() => "unset HF_HUB_DISABLE_IMPLICIT_TOKEN, so that a token is sent",
            None => "set HF_TOKEN to a token that has access",
        };
        let error = match (response.header("x-error-code"), status.as_u16()) {
            (Some("GatedRepo"), _) => {
                error!(Unavailable, "the model is gated: accept its terms at {}, and {remedy}", self.url(&[], &[]))
            }
            // The hub does not reveal whether a private model exists.
            (Some("RepoNotFound"), _) | (_, 401) => {
                error!(NotFound, "{server} has no public model of this name; if it is private, {remedy}")
            }
            (Some("RevisionNotFound"), _) => error!(NotFound, "the model has no such revision"),
            (None, 403) => error!(
                Unavailable,
                "{server} refuses access ({status}); check the name, and if the model is gated, {remedy}"
            ),
            (_, 404) => error!(Unavailable, "{server} answered {status}; check the name, or try again later"),
            _ => error!(Unavailable, "{server} answered {status}; try again later"),
        };
        // A server's error message may quote the request, including the token.
        let is_harmless = |said: &&str| self.client.token.as_ref().is_none_or(|token| !said.contains(token));
        match response.header("x-error-message").filter(is_harmless) {
            Some(said) => Error::new(error.code(), format!("{error} (it says {said:?})")),
            None => error,
        }
    }
}

fn commit(response: &Response) -> Option<&str> {
    response.header("x-repo-commit").filter(|commit| is_word(commit))
}

fn length(response: &Response) -> Option<u64> {
    response.header("content-length")?.parse().ok()
}

fn is_encoded(response: &Response) -> bool {
    response.header("content-encoding").is_some_and(|encoding| !encoding.eq_ignore_ascii_case("identity"))
}

/// The first byte and the whole size, from `bytes FIRST-LAST/SIZE`.
fn content_range(response: &Response) -> Option<(u64, Option<u64>)> {
    let (first, rest) = response.header("content-range")?.strip_prefix("bytes ")?.split_once('-')?;
    Some((first.parse().ok()?, rest.split_once('/')?.1.parse().ok()))
}

/// The hub's `RateLimit: "resolvers";r=0;t=55` means that no requests remain for 55 seconds, rounded down.
fn asked_pause(response: &Response) -> Option<Duration> {
    let field = |name: &str| {
        let mut fields = response.header("ratelimit")?.split(';').filter_map(|field| field.split_once('='));
        fields.find(|(key, _)| key.trim() == name)?.1.trim().parse::<u32>().ok()
    };
    let reset = field("t").filter(|_| response.status() == 429 && field("r") == Some(0)).map(|t| u64::from(t) + 1);
    reset.or_else(|| response.header("retry-after")?.trim().parse().ok()).map(Duration::from_secs)
}
