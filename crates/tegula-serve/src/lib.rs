//! The HTTP server of `tegula serve`. It is not public API: `docs/serving.md` says what users may rely on.
//!
//! One thread does all the network's work, in `http`. Whatever computes, parsing included, runs on other threads:
//! `generation` answers for language models, `speech` for those that transcribe, `encoders` for models that read a text
//! or an image once, and `tensors` for ONNX files.

mod encoders;
mod error;
mod fields;
mod generation;
mod http;
mod limits;
mod metrics;
mod models;
mod page;
mod queue;
mod routes;
mod speech;
mod tensors;
mod work;

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::OnceLock;
use std::thread::{self, JoinHandle};

use tokio::runtime::Builder;
use tokio::sync::watch;

use crate::http::{Guard, Memory};
pub use crate::limits::Limits;
use crate::metrics::Metrics;
pub use crate::models::Model;
use crate::models::Models;

/// Where a server listens, and whom it answers.
pub struct Settings {
    pub host: String,
    /// 0 takes any port that is free.
    pub port: u16,
    pub api_key: Option<String>,
    /// The origins of other web pages that may call the server, or `*`.
    pub origins: Vec<String>,
    /// The names, other than loopback's own, by which a server on loopback may be reached.
    pub host_names: Vec<String>,
    pub limits: Limits,
}

/// What all requests share. It is never freed, so that their threads can borrow the models.
struct Shared {
    limits: Limits,
    guard: Guard,
    memory: Memory,
    metrics: Metrics,
    models: OnceLock<Models>,
}

/// A server that is listening.
pub struct Server {
    address: SocketAddr,
    shared: &'static Shared,
    closing: watch::Sender<bool>,
    thread: JoinHandle<()>,
}

impl Server {
    /// Starts to listen. Until it is [given its models](Server::offer), it says that it is alive but not ready.
    pub fn start(settings: Settings) -> io::Result<Server> {
        let mut addresses = Vec::from_iter((settings.host.trim_matches(['[', ']']), settings.port).to_socket_addrs()?);
        // `localhost` has one of each kind, and more clients reach the older.
        addresses.sort_by_key(SocketAddr::is_ipv6);
        let address = *addresses.first().ok_or(io::ErrorKind::AddrNotAvailable)?;
        let guard = Guard::new(&settings, address.ip()).map_err(io::Error::other)?;

        let runtime = Builder::new_current_thread().enable_all().thread_stack_size(work::STACK_BYTES).build()?;
        let listener = runtime.block_on(async { http::listen(address) })?;
        let address = listener.local_addr()?;

        let (limits, models) = (settings.limits, OnceLock::new());
        let memory = Memory::new(limits.bytes_of_all_bodies());
        let shared = &*Box::leak(Box::new(Shared { limits, guard, memory, metrics: Metrics::new(), models }));
        let (closing, is_closing) = watch::channel(false);
        let thread = thread::Builder::new().name("tegula-network".into()).spawn(move || {
            runtime.block_on(http::serve(listener, routes::router(shared), shared, is_closing));
            // What still computes has no client left.
            runtime.shutdown_background();
        })?;
        Ok(Server { address, shared, closing, thread })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Makes the server ready, with these models under these names. Each is loaded for one task or more, the main one
    /// first. Only the first call counts.
    pub fn offer(&self, models: Vec<(String, Vec<Model>)>) -> io::Result<()> {
        let _ = self.shared.models.set(Models::new(models, &self.shared.limits, &self.shared.metrics)?);
        Ok(())
    }

    /// Stops listening, and returns once every request that has begun is answered.
    pub fn shut_down(self) {
        self.closing.send_replace(true);
        let _ = self.thread.join();
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::TcpStream;

    use super::*;

    #[test]
    fn a_server_is_alive_before_it_is_ready() {
        let (host, limits) = ("127.0.0.1".to_owned(), Limits::DEFAULT);
        let settings = Settings { host, port: 0, api_key: None, origins: vec![], host_names: vec![], limits };
        let server = Server::start(settings).unwrap();
        let status = |path: &str| {
            let (mut stream, mut answer) = (TcpStream::connect(server.address()).unwrap(), String::new());
            write!(stream, "GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").unwrap();
            stream.read_to_string(&mut answer).unwrap();
            answer.split(' ').nth(1).unwrap().parse::<u16>().unwrap()
        };
        let paths = ["/v2/health/live", "/v2/health/ready", "/health", "/v1/models"];
        assert_eq!(paths.map(status), [200, 503, 503, 503]);
        server.offer(vec![]).unwrap();
        assert_eq!(paths.map(status), [200; 4]);
        server.shut_down();
    }
}
