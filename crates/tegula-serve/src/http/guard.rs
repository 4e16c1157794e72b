//! Who may call the server.
//!
//! Any web page can make its visitor's browser send requests to loopback. The browser then names the page in `Origin`.
//! If the page has pointed its own name at loopback, so as to be of the same origin, that name is in `Host`.

use std::net::IpAddr;
use std::time::Duration;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};
use subtle::ConstantTimeEq;
use tower_http::cors::{AllowHeaders, AllowOrigin, Any, CorsLayer};

use crate::Settings;
use crate::error::{Error, Result};

pub struct Guard {
    key: Option<String>,
    origins: Vec<String>,
    /// `None` beyond loopback, where a server has names that it cannot know, and its key protects it.
    host_names: Option<Vec<String>>,
}

impl Guard {
    pub fn new(settings: &Settings, address: IpAddr) -> Result<Guard, String> {
        let (key, is_loopback) = (settings.api_key.clone(), address.to_canonical().is_loopback());
        if key.is_none() && !is_loopback {
            return Err("other machines could reach it, so it needs a key: give --api-key or TEGULA_API_KEY".into());
        }
        if key.as_ref().is_some_and(|key| key.is_empty() || !key.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err("the API key must be one or more ASCII characters, with no spaces".into());
        }
        let origins = settings.origins.iter().map(|origin| as_browsers_write(origin)).collect::<Result<_, _>>()?;
        let name = |name: &String| match name.parse::<Authority>() {
            Ok(authority) => Ok(authority.host().to_ascii_lowercase()),
            Err(_) => Err(format!("{name:?} is not a host's name, such as models.example.com")),
        };
        let mut host_names = settings.host_names.iter().map(name).collect::<Result<Vec<_>, _>>()?;
        host_names.push(settings.host.to_ascii_lowercase());
        Ok(Guard { key, origins, host_names: is_loopback.then_some(host_names) })
    }

    pub fn check_sender(&self, target: &Uri, headers: &HeaderMap) -> Result<()> {
        let mut hosts = headers.get_all(header::HOST).iter().map(|host| Authority::try_from(host.as_bytes()));
        let (Some(Ok(host)), None) = (hosts.next(), hosts.next()) else {
            return Err(Error::bad_request("a request must have one valid Host header"));
        };
        if let Some(name) = target.host().into_iter().chain([host.host()]).find(|name| !self.answers_to(name)) {
            let message = format!("the Host {name} is not a name of this server; --allow-host adds one");
            return Err(Error::new(StatusCode::FORBIDDEN, message));
        }
        let is_own = |origin: &HeaderValue| {
            let authority = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
            authority.is_some_and(|(_, authority)| host == authority)
        };
        match headers.get_all(header::ORIGIN).iter().find(|origin| !is_own(origin) && !self.allows(origin)) {
            None => Ok(()),
            Some(origin) => {
                let message = format!("the Origin {origin:?} may not call this server; --allow-origin lets it");
                Err(Error::new(StatusCode::FORBIDDEN, message))
            }
        }
    }

    fn answers_to(&self, name: &str) -> bool {
        let (Some(names), name) = (&self.host_names, name.to_ascii_lowercase()) else { return true };
        let is_loopback = name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
        is_loopback || name == "localhost" || names.contains(&name)
    }

    fn allows(&self, origin: &HeaderValue) -> bool {
        self.origins.iter().any(|allowed| allowed == "*" || origin == allowed)
    }

    pub fn check_key(&self, headers: &HeaderMap) -> Result<()> {
        let Some(key) = &self.key else { return Ok(()) };
        let given = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map_or("", |(_, key)| key.trim());
        if given.as_bytes().ct_eq(key.as_bytes()).into() {
            return Ok(());
        }
        let message = "the API key is missing or wrong: send it as `Authorization: Bearer KEY`";
        Err(Error::new(StatusCode::UNAUTHORIZED, message).code("invalid_api_key"))
    }

    /// Lets the pages of the allowed origins read their answers.
    pub fn cors(&'static self) -> CorsLayer {
        CorsLayer::new()
            .allow_origin(AllowOrigin::predicate(|origin, _| self.allows(origin)))
            .allow_methods([Method::GET, Method::POST])
            .allow_headers(AllowHeaders::mirror_request())
            .expose_headers(Any)
            .max_age(Duration::from_secs(600))
    }
}

/// An origin as a browser sends it: in lower case, with no slash after it, and without its scheme's usual port.
fn as_browsers_write(origin: &str) -> Result<String, String> {
    if origin == "*" {
        return Ok(origin.to_owned());
    }
    let uri = origin.to_ascii_lowercase().parse::<Uri>().ok().filter(|uri| uri.path() == "/");
    match uri.as_ref().and_then(|uri| uri.scheme_str().zip(uri.authority())) {
        Some((scheme, place)) if matches!((scheme, place.port_u16()), ("http", Some(80)) | ("https", Some(443))) => {
            Ok(format!("{scheme}://{}", place.host()))
        }
        Some((scheme, place)) => Ok(format!("{scheme}://{place}")),
        None => Err(format!("{origin:?} is not an origin, such as https://example.com")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Limits;

    fn guard(address: &str, key: Option<&str>, origins: &[&str]) -> Result<Guard, String> {
        let (host, api_key) = (address.to_owned(), key.map(String::from));
        let (origins, host_names) = (origins.iter().map(|&it| it.into()).collect(), vec!["Proxy.test".into()]);
        let settings = Settings { host, port: 0, api_key, origins, host_names, limits: Limits::DEFAULT };
        Guard::new(&settings, address.parse().unwrap())
    }

    fn passes(guard: &Guard, host: &str, origin: Option<&str>) -> bool {
        let mut headers = HeaderMap::from_iter([(header::HOST, host.parse().unwrap())]);
        headers.extend(origin.map(|origin| (header::ORIGIN, origin.parse().unwrap())));
        guard.check_sender(&Uri::from_static("/"), &headers).is_ok()
    }

    #[test]
    fn only_loopback_goes_without_a_key() {
        for (address, is_loopback) in [("127.0.0.2", true), ("::1", true), ("0.0.0.0", false), ("::", false)] {
            assert_eq!(guard(address, None, &[]).is_ok(), is_loopback, "{address}");
            assert!(guard(address, Some("key"), &[]).is_ok() && guard(address, Some(""), &[]).is_err());
        }
    }

    #[test]
    fn loopback_answers_only_to_its_own_names() {
        let local = guard("127.0.0.1", None, &[]).unwrap();
        for host in ["localhost", "LOCALHOST:80", "127.0.0.1:8000", "[::1]:8000", "proxy.test:443"] {
            assert!(passes(&local, host, None), "{host}");
        }
        for host in ["page.test", "localhost.page.test", "127.0.0.1.page.test", "localhost@page.test", "0.0.0.0", ""] {
            assert!(!passes(&local, host, None), "{host}");
        }
        assert!(passes(&guard("0.0.0.0", Some("key"), &[]).unwrap(), "service.test", None));
    }

    #[test]
    fn only_its_own_page_and_the_allowed_ones_may_call() {
        let local = guard("127.0.0.1", None, &["HTTPS://App.test:443/"]).unwrap();
        for origin in ["http://localhost:8000", "https://app.test"] {
            assert!(passes(&local, "localhost:8000", Some(origin)), "{origin}");
        }
        for origin in
            ["null", "", "http://localhost", "http://localhost:80001", "http://app.test", "https://app.test.x"]
        {
            assert!(!passes(&local, "localhost:8000", Some(origin)), "{origin}");
        }
        assert!(["app.test", "https://app.test/path"].iter().all(|&it| guard("::1", None, &[it]).is_err()));
    }
}
