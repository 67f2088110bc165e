//! Accepts connections. When there are too many, the idlest make room for new ones.

mod exchange;
mod open_files;
mod socket;

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use exchange::Exchange;
use tokio::net::TcpListener;
use tokio::task::{Id, JoinError, JoinSet};
use tokio_util::sync::CancellationToken;

use super::client::{Client, Wait};
use super::{Server, router};

/// Connections beyond one for each place in the queue.
const SPARE_CONNECTIONS: usize = 1024;
/// A client whose connection does not fit in the kernel's queue tries again only after a second.
const KERNEL_QUEUE: i32 = 4096;
/// A new connection has this long to send its request before another can take its place.
const GRACE: Duration = Duration::from_millis(50);

pub struct Connections {
    listener: TcpListener,
    server: Arc<Server>,
    max_open: usize,
}

#[derive(Default)]
struct Open {
    tasks: JoinSet<()>,
    clients: HashMap<Id, Arc<Client>>,
}

impl Connections {
    /// The caller must be inside the runtime.
    pub fn new(listener: std::net::TcpListener, server: Arc<Server>) -> io::Result<Self> {
        socket2::SockRef::from(&listener).listen(KERNEL_QUEUE)?;
        listener.set_nonblocking(true)?;
        let max_open = open_files::make_room_for(server.max_requests.saturating_add(SPARE_CONNECTIONS));
        Ok(Self { listener: TcpListener::from_std(listener)?, server, max_open })
    }

    /// Serves until `draining` is cancelled. Then it closes the port, and waits for the requests that have begun.
    pub async fn serve(self, draining: CancellationToken) {
        let Self { listener, server, max_open } = self;
        let exchange = Exchange { timeout: server.client_timeout, router: router(server), draining };
        let mut open = Open::default();
        let accepting = async {
            loop {
                let accepted = tokio::select! {
                    biased;
                    Some(ended) = open.tasks.join_next_with_id() => { open.forget(ended); continue }
                    accepted = listener.accept() => accepted,
                };
                match accepted {
                    Ok((stream, peer)) => {
                        while open.clients.len() >= max_open {
                            open.shed().await;
                        }
                        let client = Arc::new(Client::new());
                        let task =
                            open.tasks.spawn(exchange.clone().serve(stream, peer, Arc::clone(&client)));
                        open.clients.insert(task.id(), client);
                    }
                    Err(cause) if is_the_peers(&cause) => {}
                    // Something else has used up the files or the memory, and a connection can give some back.
                    Err(_) => open.shed().await,
                }
            }
        };
        exchange.draining.run_until_cancelled(accepting).await;
        drop(listener);
        while open.tasks.join_next().await.is_some() {}
    }
}

impl Open {
    fn forget(&mut self, ended: Result<(Id, ()), JoinError>) {
        self.clients.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
    }

    /// Dismisses a client if one can be, and waits a moment for a connection to close.
    async fn shed(&mut self) {
        if let Some(client) = idlest(self.clients.values().map(|client| (client.wait(), client))) {
            client.dismiss();
        }
        tokio::select! {
            Some(ended) = self.tasks.join_next_with_id() => self.forget(ended),
            () = tokio::time::sleep(GRACE / 5) => {}
        }
    }
}

fn is_the_peers(cause: &io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::ConnectionAborted | ErrorKind::ConnectionReset)
}

/// The longest wait of the commonest kind, so that a flood of one kind displaces only its like.
fn idlest<T>(clients: impl Iterator<Item = (Option<(Wait, Instant)>, T)>) -> Option<T> {
    let waiting: Vec<_> = clients.filter_map(|(wait, client)| Some((wait?, client))).collect();
    let count = |kind: &Wait| waiting.iter().filter(|((wait, _), _)| wait == kind).count();
    let commonest = [Wait::Reader, Wait::Body, Wait::Request].into_iter().max_by_key(count)?;
    let alike = waiting.into_iter().filter(|((wait, _), _)| *wait == commonest);
    let ((_, since), client) = alike.min_by_key(|((_, since), _)| *since)?;
    (since.elapsed() >= GRACE).then_some(client)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_displaces_its_like_and_never_a_request_that_is_being_answered() {
        let ago = |wait, seconds| Some((wait, Instant::now() - Duration::from_secs(seconds)));
        let shed = |waits: &[_]| idlest(waits.iter().copied().zip(0..));
        assert_eq!(shed(&[ago(Wait::Body, 3), ago(Wait::Request, 1), ago(Wait::Request, 2), None]), Some(2));
        assert_eq!(shed(&[ago(Wait::Request, 3), ago(Wait::Body, 2), ago(Wait::Body, 1)]), Some(1));
        assert_eq!(shed(&[None, None]), None);
        assert_eq!(shed(&[Some((Wait::Request, Instant::now() + Duration::from_secs(600)))]), None);
    }
}
