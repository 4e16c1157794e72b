//! A client's socket, which gives up on a client that has stopped reading.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep};

/// How often a socket that has unread bytes is checked for its end.
const HANG_UP_CHECK: Duration = Duration::from_millis(250);

pub struct Socket<'a> {
    /// It is shared with [`hang_up`].
    stream: &'a TcpStream,
    /// Whether the client has sent anything since it was last written to.
    pub awaits_answer: bool,
    patience: Duration,
    /// Runs while the client takes nothing.
    stall: Option<Pin<Box<Sleep>>>,
}

impl<'a> Socket<'a> {
    pub fn new(stream: &'a TcpStream, patience: Duration) -> Self {
        // Otherwise a token could wait for the client to acknowledge the one before it.
        let _ = stream.set_nodelay(true);
        Socket { stream, awaits_answer: false, patience, stall: None }
    }
}

/// Returns once the client has closed its side. hyper does not notice that while it holds any byte past the request.
pub async fn hang_up(stream: &TcpStream) {
    while stream.ready(Interest::READABLE).await.is_ok_and(|ready| !ready.is_read_closed()) {
        sleep(HANG_UP_CHECK).await;
    }
}

/// Tries `transfer` each time that the socket says it is ready, until it does not block.
fn when_ready(
    mut is_ready: impl FnMut() -> Poll<io::Result<()>>,
    mut transfer: impl FnMut() -> io::Result<usize>,
) -> Poll<io::Result<usize>> {
    loop {
        ready!(is_ready())?;
        match transfer() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            outcome => return Poll::Ready(outcome),
        }
    }
}

impl AsyncRead for Socket<'_> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let stream = self.stream;
        let count = ready!(when_ready(|| stream.poll_read_ready(context), || stream.try_read_buf(buffer)))?;
        self.awaits_answer |= count > 0;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket<'_> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let stream = self.stream;
        let written = when_ready(|| stream.poll_write_ready(context), || stream.try_write_vectored(slices));
        if let Poll::Ready(result) = written {
            (self.awaits_answer, self.stall) = (false, None);
            return Poll::Ready(result);
        }
        let patience = self.patience;
        ready!(self.stall.get_or_insert_with(|| Box::pin(sleep(patience))).as_mut().poll(context));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// The stream's owner shuts it down.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
