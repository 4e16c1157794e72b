//! HTTP requests and redirects. Only this module decides which hosts are sent the token.

use std::io::{self, ErrorKind, Read};
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use tegula_core::{Result, ensure, error};
use ureq::Agent;
use ureq::http::{self, Method, StatusCode};
use ureq::tls::{RootCerts, TlsConfig};
use url::Url;

use crate::environment::{self, OFFICIAL_HUB};
use crate::wait::{Background, Failure};

/// The token is also sent to these, if a mirror redirects there.
const OFFICIAL_ORIGINS: [&str; 2] = [OFFICIAL_HUB, "https://hf.co"];
const MAX_REDIRECTS: usize = 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const CHUNK_BYTES: usize = 1 << 16;

/// A pool of connections. There is no global one, since a forked process would share its sockets.
pub fn agent() -> Agent {
    #[allow(deprecated, reason = "it lacks post-quantum key exchange, but the alternative is a large C library")]
    let ciphers = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).unversioned_rustls_crypto_provider(ciphers);
    Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(environment::user_agent())
        .accept_encoding("identity")
        .http_status_as_error(false)
        .max_redirects(0)
        .build()
        .into()
}

pub struct Client {
    agent: Agent,
    /// Without any user name and password, so that it can be shown.
    pub endpoint: Url,
    /// The user name and password from the endpoint's URL, encoded for HTTP basic authentication.
    login: Option<String>,
    pub token: Option<String>,
}

pub struct Response {
    /// Where the redirects ended.
    pub url: Url,
    inner: http::Response<ureq::Body>,
}

impl Client {
    pub fn new(agent: &Agent, endpoint: &str, token: Option<String>) -> Result<Client> {
        // Neither message repeats its value, which may be a secret.
        let invalid = || error!(InvalidArgument, "the hub's address (HF_ENDPOINT) is no http:// or https:// URL");
        let mut endpoint = Url::parse(endpoint).ok().filter(is_http).ok_or_else(invalid)?;
        let login = format!("{}:{}", endpoint.username(), endpoint.password().unwrap_or_default());
        let login = (login != ":").then(|| BASE64_STANDARD.encode(percent_decode_str(&login).collect::<Vec<_>>()));
        endpoint.set_password(None).and_then(|()| endpoint.set_username("")).map_err(|()| invalid())?;

        let token = token.map(|token| token.replace(['\r', '\n', '\u{feff}'], "").trim().to_owned());
        let is_printable = token.iter().flat_map(|token| token.bytes()).all(|byte| matches!(byte, b' '..=b'~'));
        ensure!(is_printable, InvalidArgument, "the token (HF_TOKEN, or the saved one) has characters that none has");
        Ok(Client { agent: agent.clone(), endpoint, login, token: token.filter(|token| !token.is_empty()) })
    }

    /// Follows redirects within the hub, until one describes a file or leads to where its contents are stored.
    pub fn head(&self, url: &Url, timeout: Duration) -> Result<Response, Failure> {
        let is_move = |from: &Response, to: &Url| from.header("x-linked-etag").is_none() && self.is_hub(to);
        self.follow(&Method::HEAD, url, 0, timeout, is_move)
    }

    /// Asks for the contents from byte `start` on, wherever they are.
    pub fn get(&self, url: &Url, start: u64) -> Result<Response, Failure> {
        self.follow(&Method::GET, url, start, environment::download_timeout(), |_, _| true)
    }

    fn follow(
        &self,
        method: &Method,
        url: &Url,
        start: u64,
        timeout: Duration,
        goes_on: impl Fn(&Response, &Url) -> bool,
    ) -> Result<Response, Failure> {
        let (mut url, mut is_trusted) = (url.clone(), true);
        for _ in 0..=MAX_REDIRECTS {
            // Once a redirect has left the hub, the token is not sent again, even if a later one leads back.
            is_trusted &= self.is_hub(&url);
            let mut request = http::Request::builder().method(method).uri(url.as_str());
            if let Some(authorization) = self.authorization(&url).filter(|_| is_trusted) {
                request = request.header("authorization", authorization);
            }
            if start > 0 {
                request = request.header("range", format!("bytes={start}-"));
            }
            let response = self.send(request, url, timeout)?;
            match response.location() {
                Some(next) if goes_on(&response, &next) => url = next,
                _ => return Ok(response),
            }
        }
        Err(error!(Unavailable, "{} redirects too often", origin(&url)).into())
    }

    fn is_hub(&self, url: &Url) -> bool {
        url.origin() == self.endpoint.origin() || OFFICIAL_ORIGINS.contains(&origin(url).as_str())
    }

    fn authorization(&self, url: &Url) -> Option<String> {
        let login = self.login.as_ref().filter(|_| url.origin() == self.endpoint.origin());
        login.map(|login| format!("Basic {login}")).or_else(|| Some(format!("Bearer {}", self.token.as_ref()?)))
    }

    fn send(&self, request: http::request::Builder, url: Url, timeout: Duration) -> Result<Response, Failure> {
        let request = request.body(()).map_err(|cause| unreachable(&url, cause.into()))?;
        let request = (self.agent.configure_request(request))
            .proxy(environment::proxy(&url)?)
            .timeout_connect(Some(timeout.min(CONNECT_TIMEOUT)))
            .timeout_per_read(Some(timeout))
            .build();
        let agent = self.agent.clone();
        let answer = Background::spawn(move |sender| drop(sender.send(agent.run(request))))?.next()?;
        Ok(Response { inner: answer.map_err(|cause| unreachable(&url, cause))?, url })
    }
}

impl Response {
    pub fn status(&self) -> StatusCode {
        self.inner.status()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.inner.headers().get(name)?.to_str().ok()
    }

    /// Where a redirect leads.
    pub fn location(&self) -> Option<Url> {
        self.resolve(self.header("location").filter(|_| self.status().is_redirection())?)
    }

    pub fn resolve(&self, link: &str) -> Option<Url> {
        self.url.join(link).ok().filter(is_http)
    }

    pub fn into_body(self) -> Result<Body> {
        let mut reader = self.inner.into_body().into_reader();
        let chunks = Background::spawn(move |sender| {
            loop {
                let mut buffer = vec![0; CHUNK_BYTES];
                let count = match reader.read(&mut buffer) {
                    Err(cause) if cause.kind() == ErrorKind::Interrupted => continue,
                    count => count,
                };
                let is_last = !matches!(count, Ok(1..));
                buffer.truncate(*count.as_ref().unwrap_or(&0));
                if sender.send(count.map(|_| buffer)).is_err() || is_last {
                    return;
                }
            }
        });
        chunks.map(Body)
    }
}

pub struct Body(Background<io::Result<Vec<u8>>>);

impl Body {
    /// The next bytes, or `None` at the end.
    pub fn next(&self) -> Result<Option<Vec<u8>>, Failure> {
        let broken = |cause| Failure::Passing(error!(Unavailable, "the download broke off ({cause}); try again"), None);
        Ok(Some(self.0.next()?.map_err(broken)?).filter(|chunk| !chunk.is_empty()))
    }
}

/// The part of an address that may be shown. The rest can hold a password or a signature.
pub fn origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}

fn is_http(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}

fn unreachable(url: &Url, cause: ureq::Error) -> Failure {
    use ureq::Error::{ConnectionFailed, HostNotFound, Io, Protocol, Timeout};

    let error =
        error!(Unavailable, "cannot reach {} ({cause}); HF_HUB_OFFLINE=1 uses only what is cached", origin(url));
    match cause {
        // This is how a bad certificate is reported.
        Io(cause) if cause.kind() == ErrorKind::InvalidData => Failure::Lasting(error),
        Io(_) | Timeout(_) | HostNotFound | ConnectionFailed | Protocol(_) => Failure::Passing(error, None),
        _ => Failure::Lasting(error),
    }
}
