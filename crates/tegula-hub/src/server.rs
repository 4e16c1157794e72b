//! Requests to the hub, and what its answers mean.

use std::io::Read;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tegula_core::{Error, Result, bail, error};
use ureq::config::RedirectAuthHeaders;
use ureq::http::{Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, RequestBuilder};

use crate::{is_hex, variable};

const MAX_REDIRECTS: usize = 5;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const DEFAULT_SILENCE_SECONDS: u64 = 60;

const IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const IN_PATH: &AsciiSet = &IN_SEGMENT.remove(b'/');

static AGENT: LazyLock<Agent> = LazyLock::new(|| {
    let silence = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse::<u32>().ok());
    #[allow(deprecated, reason = "it lacks post-quantum key exchange, but the alternative is a large C library")]
    let ciphers = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).unversioned_rustls_crypto_provider(ciphers);
    Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("tegula/", env!("CARGO_PKG_VERSION")))
        .http_status_as_error(false)
        // Large files lie on other hosts, which must not see the token.
        .redirect_auth_headers(RedirectAuthHeaders::SameHost)
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_per_read(Some(Duration::from_secs(silence.map_or(DEFAULT_SILENCE_SECONDS, u64::from))))
        .build()
        .into()
});

/// One repository on one hub.
pub struct Server<'a> {
    pub endpoint: &'a str,
    pub repository: &'a str,
    pub token: Option<String>,
}

/// A file that the hub has.
pub struct Remote {
    url: String,
    pub commit: String,
    pub etag: String,
    pub size: Option<u64>,
    /// Whether the tag is the SHA-256 of the contents, as it is for large files.
    pub has_checksum: bool,
}

impl Server<'_> {
    /// Asks about a file. Gives `None` if the repository lacks it.
    pub fn locate(&self, revision: &str, file: &str) -> Result<Option<Remote>> {
        let (segment, path) = (utf8_percent_encode(revision, IN_SEGMENT), utf8_percent_encode(file, IN_PATH));
        let mut url = format!("{}/{}/resolve/{segment}/{path}", self.endpoint, self.repository);
        for _ in 0..=MAX_REDIRECTS {
            let request = self.prepared(AGENT.head(&url)).config().max_redirects(0).build();
            let response = request.call().map_err(|error| self.unreachable(error))?;
            let status = response.status();
            // A renamed repository redirects within the hub. A redirect elsewhere is to the file's contents.
            match header(&response, "location").map(|to| to.strip_prefix(self.endpoint).unwrap_or(to)) {
                Some(to) if status.is_redirection() && to.starts_with('/') => url = format!("{}{to}", self.endpoint),
                _ if status.is_success() || status.is_redirection() => return self.describe(url, &response).map(Some),
                _ if status == 404 && header(&response, "x-error-code").is_none_or(|code| code == "EntryNotFound") => {
                    return Ok(None);
                }
                _ => return Err(self.refusal(&response, revision)),
            }
        }
        bail!(Unavailable, "{} redirects too often", self.endpoint)
    }

    /// The contents from byte `start` on if the hub obliges, and otherwise all. Gives where they do start.
    pub fn open(&self, remote: &Remote, start: u64) -> Result<(u64, impl Read + use<>)> {
        let mut request = self.prepared(AGENT.get(&remote.url));
        if start > 0 {
            request = request.header("range", format!("bytes={start}-"));
        }
        let response = request.call().map_err(|error| self.unreachable(error))?;
        match response.status().as_u16() {
            200 => Ok((0, response.into_body().into_reader())),
            206 => Ok((start, response.into_body().into_reader())),
            _ => Err(self.refusal(&response, &remote.commit)),
        }
    }

    fn prepared<B>(&self, mut request: RequestBuilder<B>) -> RequestBuilder<B> {
        // A proxy cannot reach a mirror on this machine.
        if self.endpoint.parse::<Uri>().is_ok_and(|uri| matches!(uri.host(), Some("localhost" | "127.0.0.1" | "[::1]")))
        {
            request = request.config().proxy(None).build();
        }
        match &self.token {
            Some(token) => request.header("authorization", format!("Bearer {token}")),
            None => request,
        }
    }

    fn describe(&self, url: String, response: &Response<Body>) -> Result<Remote> {
        let linked_etag = header(response, "x-linked-etag");
        let etag = linked_etag.or(header(response, "etag")).map(|tag| tag.trim_start_matches("W/").trim_matches('"'));
        // Both become the names of files.
        let is_name = |tag: &&str| !tag.is_empty() && tag.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        let commit = header(response, "x-repo-commit").filter(|commit| is_hex(commit, 40));
        let (Some(commit), Some(etag)) = (commit, etag.filter(is_name)) else {
            bail!(Unavailable, "{} does not answer as a Hugging Face hub does: is a proxy in the way?", self.endpoint)
        };
        let own_size = header(response, "content-length").filter(|_| response.status().is_success());
        Ok(Remote {
            url,
            commit: commit.to_owned(),
            etag: etag.to_owned(),
            size: header(response, "x-linked-size").or(own_size).and_then(|size| size.parse().ok()),
            has_checksum: linked_etag.is_some() && is_hex(etag, 64),
        })
    }

    fn unreachable(&self, cause: ureq::Error) -> Error {
        error!(Unavailable, "cannot reach {} ({cause}); HF_HUB_OFFLINE=1 uses only what is cached", self.endpoint)
    }

    fn refusal(&self, response: &Response<Body>, revision: &str) -> Error {
        let (hub, status) = (self.endpoint, response.status());
        let remedy = match self.token {
            Some(_) => "check that your token (HF_TOKEN) is valid and has access",
            None => "set HF_TOKEN to a token that has access",
        };
        match (header(response, "x-error-code"), status.as_u16()) {
            (Some("GatedRepo"), _) => {
                error!(Unavailable, "the model is gated: accept its terms at {hub}/{}, and {remedy}", self.repository)
            }
            (Some("RevisionNotFound"), _) => error!(NotFound, "the model has no revision {revision:?}"),
            // The hub does not tell a stranger whether a private model exists.
            (Some("RepoNotFound"), _) | (_, 401) => {
                error!(NotFound, "{hub} has no public model of this name; if it is private, {remedy}")
            }
            (_, 403) => error!(
                Unavailable,
                "{hub} refuses access ({status}); check the name, and if the model is gated, {remedy}"
            ),
            _ => error!(Unavailable, "{hub} answered {status}; try again later"),
        }
    }
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}
