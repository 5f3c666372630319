//! A tonic server with one unary method, and a client with one HTTP/2 connection.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use http::uri::PathAndQuery;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;
use tonic::body::Body;
use tonic::metadata::MetadataValue;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Endpoint, Server};
use tonic::{Code, Request, Response, Status};
use tonic_prost::ProstCodec;
use tower::{Layer, service_fn};

use crate::keys::{BenchKey, KeyText, exists, key_text, load};
use crate::target::{FLOODER, Guard, Target, Turns, runtime, take_turn};

const METHOD: &str = "/users.Users/Get";
const TOKEN: &str = "Bearer 4f2a9c1e7b3d48e6a5c0f19d2b7e8a63";
/// Enough for the client to write a whole wave, or to read all its answers.
const CLIENT_TURNS: usize = 8;

async fn get_user<K: BenchKey>(request: Request<String>) -> Result<Response<u64>, Status> {
    let Ok(key) = request.get_ref().parse::<K>() else {
        return Err(Status::invalid_argument("not a key"));
    };
    let user: Option<u64> = load(key.id()).await;
    user.map(Response::new).ok_or_else(|| Status::not_found("no such user"))
}

/// What tonic's generated server does.
async fn dispatch<K: BenchKey>(
    request: http::Request<Body>,
) -> Result<http::Response<Body>, Infallible> {
    let mut grpc = tonic::server::Grpc::new(ProstCodec::<u64, String>::default());
    Ok(grpc.unary(service_fn(get_user::<K>), request).await)
}

pub fn tonic<K: BenchKey>(server: Runtime, guard: Guard<K>) -> Box<dyn Target> {
    let any_port: SocketAddr = ([127, 0, 0, 1], 0).into();
    let incoming: TcpIncoming =
        server.block_on(async { TcpIncoming::bind(any_port) }).expect("a free port");
    let incoming: TcpIncoming = incoming.with_nodelay(Some(true));
    let url: String = format!("http://{}", incoming.local_addr().expect("a port"));
    let service = service_fn(dispatch::<K>);
    if let Guard::Table(users) = guard {
        let lookup = tower_miss_guard::grpc::unary(METHOD, |key: String| key.parse().ok());
        let service = users.protect(lookup.existence_is_public()).layer(service);
        server.spawn(Server::builder().serve_with_incoming(service, incoming));
    } else {
        server.spawn(Server::builder().serve_with_incoming(service, incoming));
    }
    let client: Runtime = runtime();
    let endpoint: Endpoint = Endpoint::from_shared(url).expect("a valid URL");
    let channel: Channel = client.block_on(async { endpoint.connect_lazy() });
    Box::new(Client { server, client, channel, key_text: key_text::<K> })
}

struct Client {
    server: Runtime,
    client: Runtime,
    channel: Channel,
    key_text: KeyText,
}

async fn call(channel: Channel, request: Request<String>) -> Code {
    let mut grpc = tonic::client::Grpc::new(channel);
    grpc.ready().await.expect("the server is up");
    let codec: ProstCodec<String, u64> = ProstCodec::default();
    match grpc.unary(request, PathAndQuery::from_static(METHOD), codec).await {
        Ok(_) => Code::Ok,
        Err(status) => status.code(),
    }
}

impl Client {
    /// Returns the server's CPU time, and the code of each answer.
    fn send(&self, ids: &[u64], address: Option<&'static str>) -> (Duration, Vec<Code>) {
        let mut calls: Vec<JoinHandle<Code>> = Vec::with_capacity(ids.len());
        for &id in ids {
            let mut request: Request<String> = Request::new((self.key_text)(id));
            let metadata = request.metadata_mut();
            metadata.insert("authorization", MetadataValue::from_static(TOKEN));
            if let Some(address) = address {
                metadata.insert("x-forwarded-for", MetadataValue::from_static(address));
            }
            calls.push(self.client.spawn(call(self.channel.clone(), request)));
        }
        self.run_client();
        let mut took: Duration = Duration::ZERO;
        let mut codes: Vec<Code> = Vec::with_capacity(ids.len());
        for call in calls {
            let mut turns: Turns = Turns::default();
            while !call.is_finished() {
                took += turns.take(&self.server);
                self.run_client();
            }
            codes.push(self.client.block_on(call).expect("no panic"));
        }
        (took, codes)
    }

    fn run_client(&self) {
        for _ in 0..CLIENT_TURNS {
            take_turn(&self.client);
        }
    }
}

impl Target for Client {
    fn serve(&mut self, ids: &[u64]) -> Duration {
        let (took, codes) = self.send(ids, None);
        for (&id, code) in ids.iter().zip(codes) {
            assert_eq!(code, if exists(id) { Code::Ok } else { Code::NotFound });
        }
        took
    }

    fn flood(&mut self, ids: &[u64]) {
        self.send(ids, Some(FLOODER));
    }
}
