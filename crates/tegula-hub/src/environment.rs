//! The environment variables of `huggingface_hub`, with its order of precedence. An empty one counts as unset.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use tegula_core::{Result, error};
use ureq::Proxy;
use url::{Host, Url};

pub const OFFICIAL_HUB: &str = "https://huggingface.co";

pub fn endpoint() -> String {
    text(&["HF_ENDPOINT"]).unwrap_or_else(|| OFFICIAL_HUB.into())
}

pub fn is_offline() -> bool {
    is_on(&["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"])
}

pub fn cache() -> PathBuf {
    path(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"]).unwrap_or_else(|| home().join("hub"))
}

pub fn allows_symlinks() -> bool {
    !is_on(&["HF_HUB_DISABLE_SYMLINKS"])
}

/// Whether the user wants no progress bars for downloads.
pub fn hides_progress() -> bool {
    is_on(&["HF_HUB_DISABLE_PROGRESS_BARS"])
}

pub fn withholds_token() -> bool {
    is_on(&["HF_HUB_DISABLE_IMPLICIT_TOKEN"])
}

/// The token to send when the program gives none.
pub fn token() -> Option<String> {
    let saved = || std::fs::read_to_string(path(&["HF_TOKEN_PATH"]).unwrap_or_else(|| home().join("token"))).ok();
    if withholds_token() {
        return None;
    }
    text(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]).filter(|token| !token.trim().is_empty()).or_else(saved)
}

pub fn user_agent() -> String {
    let origin = text(&["HF_HUB_USER_AGENT_ORIGIN"]).map(|origin| format!("; origin/{origin}"));
    format!("tegula/{}{}", env!("CARGO_PKG_VERSION"), origin.unwrap_or_default())
}

/// How long a server may be silent.
pub fn download_timeout() -> Duration {
    seconds("HF_HUB_DOWNLOAD_TIMEOUT").unwrap_or(Duration::from_secs(60))
}

/// The timeout of a file's first metadata request. It is short, since a cached copy may be used instead.
pub fn etag_timeout() -> Duration {
    seconds("HF_HUB_ETAG_TIMEOUT").unwrap_or_else(|| download_timeout().min(Duration::from_secs(10)))
}

/// The proxy for an address. `ureq`'s own choice would ignore the scheme, and the subdomains of those in `NO_PROXY`.
pub fn proxy(url: &Url) -> Result<Option<Proxy>> {
    let own = if url.scheme() == "https" { ["https_proxy", "HTTPS_PROXY"] } else { ["http_proxy", "HTTP_PROXY"] };
    let exempt = text(&["no_proxy", "NO_PROXY"]).unwrap_or_default().to_lowercase();
    let is_direct = is_this_machine(url) || exempt.split(',').any(|pattern| covers(pattern.trim(), url));
    let address = text(&own).or_else(|| text(&["all_proxy", "ALL_PROXY"])).filter(|_| !is_direct);
    let invalid = |_| error!(InvalidArgument, "{} or ALL_PROXY is not the address of a proxy", own[1]);
    address.map(|address| Proxy::new(&address).map_err(invalid)).transpose()
}

fn is_this_machine(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

/// Whether an entry of `NO_PROXY` matches this host or a parent domain. With a leading dot it matches only subdomains.
fn covers(pattern: &str, url: &Url) -> bool {
    let (host, port) = (url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default());
    let (scheme, port) = (format!("{}://", url.scheme()), format!(":{port}"));
    let name = pattern.trim_start_matches(&scheme).trim_end_matches(&port);
    let is_below = host.ends_with(&format!(".{}", name.trim_start_matches(['*', '.'])));
    name == "*" || name == host || name == host.trim_matches(['[', ']']) || is_below
}

/// The folder that holds the cache and the token.
fn home() -> PathBuf {
    let caches = || path(&["XDG_CACHE_HOME"]).unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".cache"));
    path(&["HF_HOME"]).unwrap_or_else(|| caches().join("huggingface"))
}

/// A path in which `~` and variables may have been left unexpanded, as a Dockerfile or an `.env` file leaves them.
fn path(names: &[&str]) -> Option<PathBuf> {
    let value = names.iter().filter_map(env::var_os).find(|value| !value.is_empty())?;
    let home = || env::home_dir()?.into_os_string().into_string().ok();
    Some(match value.to_str() {
        Some(text) => shellexpand::full_with_context_no_errors(text, home, |name| env::var(name).ok()).as_ref().into(),
        None => value.into(),
    })
}

fn text(names: &[&str]) -> Option<String> {
    names.iter().filter_map(|name| env::var(name).ok()).find(|value| !value.is_empty())
}

fn is_on(names: &[&str]) -> bool {
    text(names).is_some_and(|value| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str()))
}

fn seconds(name: &str) -> Option<Duration> {
    let seconds: u32 = text(&[name])?.trim().parse().ok()?;
    (seconds > 0).then(|| Duration::from_secs(seconds.into()))
}
