//! Serves the requests of one connection.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::ConnectInfo;
use axum::http::Request;
use axum::response::Response;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::socket::Socket;
use crate::api::client::{Client, Wait};
use crate::api::tap::tapped;

/// Each connection may buffer this much in each direction, and a request's headers must fit.
const BUFFER_BYTES: usize = 64 << 10;

/// What all connections are served with.
#[derive(Clone)]
pub(super) struct Exchange {
    pub router: Router,
    /// How long a request's headers may take, from the start of the connection or the end of the last reply.
    pub timeout: Duration,
    pub draining: CancellationToken,
}

impl Exchange {
    pub(super) async fn serve(self, stream: TcpStream, peer: SocketAddr, client: Arc<Client>) {
        let service = service_fn(|request| respond(self.router.clone(), request, peer, Arc::clone(&client)));
        let mut connection = pin!(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(self.timeout)
                .max_buf_size(BUFFER_BYTES)
                .serve_connection(TokioIo::new(Socket::new(stream, Arc::clone(&client))), service)
        );
        let served = async {
            tokio::select! {
                biased;
                _ = &mut connection => return,
                () = self.draining.cancelled() => {}
            }
            // Half of a request's headers would otherwise hold the drain up.
            if !matches!(client.wait(), Some((Wait::Request, _))) {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        };
        tokio::select! { () = served => {}, () = client.dismissed() => {} }
    }
}

async fn respond(
    router: Router,
    request: Request<Incoming>,
    peer: SocketAddr,
    client: Arc<Client>,
) -> Result<Response, Infallible> {
    client.expect(Wait::Body);
    let receiving = AtEnd(Arc::clone(&client), Client::note_end_of_body);
    let mut request = request.map(|body| {
        tapped(Body::new(body), move |bytes| {
            receiving.client().note_received(bytes.len());
            bytes
        })
    });
    request.extensions_mut().insert(ConnectInfo(peer));
    request.extensions_mut().insert(Arc::clone(&client));
    let response = router.oneshot(request).await?;
    let replying = AtEnd(client, |client| client.expect(Wait::Request));
    Ok(response.map(|body| {
        tapped(body, move |bytes| {
            let _until_the_end = &replying;
            bytes
        })
    }))
}

/// Tells the client when a body has ended or been given up.
struct AtEnd(Arc<Client>, fn(&Client));

impl AtEnd {
    fn client(&self) -> &Client {
        &self.0
    }
}

impl Drop for AtEnd {
    fn drop(&mut self) {
        self.1(&self.0);
    }
}
