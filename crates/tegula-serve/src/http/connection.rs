//! Connections, from their first byte to their last. `axum::serve` would limit neither their number nor their pace.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use futures_util::future::{Either, select};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::socket::{Socket, hang_up};
use crate::error::Error;
use crate::work::OnDrop;
use crate::{Shared, limits};

/// Connections that the system holds until they are accepted. With its usual 128, a burst of clients waits a second.
const BACKLOG: u32 = 4096;
/// Past the limit, this many more are told why they are refused. Any others are just closed.
const REFUSALS: usize = 256;
/// How long a closing connection is read from at most, and how long a silence ends that.
const LINGER: Duration = Duration::from_secs(5);
const SILENCE: Duration = Duration::from_millis(250);

pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // A restarted server may have its port back at once. On Windows, this would let it share one that is in use.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Returns once `is_closing` is set and the last connection has ended.
pub async fn serve(listener: TcpListener, router: Router, shared: &'static Shared, is_closing: watch::Receiver<bool>) {
    let (mut tasks, limit, open) = (JoinSet::new(), shared.limits.connections, &shared.metrics.connections);
    let mut closed = pin!(closed(is_closing.clone()));
    while let Either::Right((accepted, _)) = select(&mut closed, pin!(listener.accept())).await {
        while tasks.try_join_next().is_some() {}
        match accepted {
            Ok((stream, _)) if (open.get() as usize) < limit => {
                let conversation = converse(stream, router.clone(), shared, is_closing.clone());
                open.inc();
                let counted = OnDrop(|| _ = open.dec());
                tasks.spawn(async move {
                    conversation.await;
                    drop(counted);
                });
            }
            Ok((stream, _)) if tasks.len() < limit + REFUSALS => {
                let error = Error::busy(format_args!("the server has its limit of {limit} connections"));
                tasks.spawn(close(stream, Some(error)));
            }
            Ok(_) => {}
            // The process may be out of file descriptors, and trying again at once would only spin.
            Err(_) => sleep(Duration::from_millis(20)).await,
        }
    }
    drop(listener);
    while tasks.join_next().await.is_some() {}
}

async fn closed(mut is_closing: watch::Receiver<bool>) {
    let _ = is_closing.wait_for(|&is_closing| is_closing).await;
}

/// Answers a client's requests. If the client leaves, the future of its request is dropped.
async fn converse(stream: TcpStream, router: Router, shared: &'static Shared, is_closing: watch::Receiver<bool>) {
    let mut socket = Socket::new(&stream, shared.limits.patience);
    let answer = async {
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(shared.limits.patience)
            .max_header_size(limits::HEADER_BYTES)
            .max_buf_size(limits::HEADER_BYTES)
            .serve_connection(TokioIo::new(&mut socket), TowerToHyperService::new(router));
        match select(pin!(connection), pin!(closed(is_closing))).await {
            Either::Left((outcome, _)) => outcome,
            Either::Right((_, mut connection)) => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        }
    };
    let has_timed_out = match select(pin!(answer), pin!(hang_up(&stream))).await {
        Either::Left((outcome, _)) => outcome.is_err_and(|error| error.is_timeout()),
        Either::Right(_) => false,
    };
    let is_late = has_timed_out && socket.awaits_answer;
    close(stream, is_late.then(|| Error::new(StatusCode::REQUEST_TIMEOUT, "the headers came too slowly"))).await;
}

/// Closing a socket that has unread bytes resets it, and a client that is still sending would never see why it was
/// refused. So those bytes are read first.
async fn close(mut stream: TcpStream, refusal: Option<Error>) {
    let farewell = async {
        if let Some(error) = refusal {
            let (status, body) = (error.status, error.openai_body().to_string());
            let headers =
                format!("content-type: {}\r\ncontent-length: {}\r\nconnection: close", super::JSON, body.len());
            stream.write_all(format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n{body}").as_bytes()).await?;
        }
        stream.shutdown().await?;
        let mut unread = vec![0; 16 << 10];
        while timeout(SILENCE, stream.read(&mut unread)).await?? > 0 {}
        io::Result::Ok(())
    };
    let _ = timeout(LINGER, farewell).await;
}
