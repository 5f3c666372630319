//! A real tonic service, and the means to serve and call it on loopback.

use std::net::SocketAddr;

use bytes::Bytes;
use http::uri::PathAndQuery;
use prost::Message;
use tonic::body::Body;
use tonic::client::{Grpc, GrpcService};
use tonic::codec::CompressionEncoding;
use tonic::metadata::MetadataMap;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic::{Code, Request, Response, Status};
use tonic_prost::ProstCodec;
use tower::{BoxError, Layer, Service};
use tower_miss_guard::grpc::GrpcLookup;
use tower_miss_guard::{Keyspace, Outcome};

use crate::backend::{CAP, EXISTING, Fields, fields};
use crate::proto::*;
use crate::support::table::Table;

/// Only this token may see [`PRIVATE`]. Everyone else is told NOT_FOUND.
pub const OWNER: (&str, &str) = ("authorization", "Bearer owner");
pub const PRIVATE: u64 = 77;
/// The service's own cache answers for this id.
pub const CACHED: u64 = 88;

/// The `Users` service, over a table.
#[derive(Clone)]
pub struct Directory {
    users: Keyspace<u64>,
    pub table: Table,
}

impl Directory {
    pub fn new(users: &Keyspace<u64>) -> Self {
        Self::over(&Table::with([EXISTING, CACHED]), users)
    }

    pub fn over(table: &Table, users: &Keyspace<u64>) -> Self {
        Self { users: users.clone(), table: table.clone() }
    }

    pub fn server(&self) -> UsersServer {
        let server = UsersServer::new(self.clone()).max_decoding_message_size(CAP);
        server.accept_compressed(CompressionEncoding::Gzip)
    }

    /// Serves this directory behind the three layers.
    pub fn serve(&self, lookup: GrpcLookup<u64>) -> SocketAddr {
        serve(self.users.protect(lookup).layer(self.server()))
    }
}

#[tonic::async_trait]
impl Users for Directory {
    async fn get_user(&self, request: Request<GetUserRequest>) -> Reply<User> {
        let id = request.get_ref().id;
        let is_owner = request.metadata().get(OWNER.0).is_some_and(|token| token == OWNER.1);
        let found = self.table.get(id).await.unwrap().is_some() || (id == PRIVATE && is_owner);
        if !found {
            return Err(Status::not_found(format!("no user {id}")));
        }
        let mut response = Response::new(User { id, name: String::new() });
        if id == CACHED {
            response.extensions_mut().insert(Outcome::CacheHit);
        }
        Ok(response)
    }

    async fn create_user(&self, request: Request<CreateUserRequest>) -> Reply<User> {
        let (CreateUserRequest { id, name }, directory) = (request.into_inner(), self.clone());
        let write = async move {
            directory.table.insert(id);
            Ok(Response::new(User { id, name }))
        };
        self.users.creating(write, |user| user.get_ref().id).await
    }

    async fn stats(&self, _: Request<StatsRequest>) -> Reply<StatsResponse> {
        Err(Status::not_found("no statistics"))
    }
}

pub fn listen() -> (TcpIncoming, SocketAddr) {
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap().with_nodelay(Some(true));
    let address = incoming.local_addr().unwrap();
    (incoming, address)
}

/// Serves until the test's runtime ends.
pub fn serve<S, B>(service: S) -> SocketAddr
where
    S: Service<http::Request<Body>, Response = http::Response<B>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Into<BoxError> + Send,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let (incoming, address) = listen();
    tokio::spawn(Server::builder().accept_http1(true).serve_with_incoming(service, incoming));
    address
}

pub fn channel(address: SocketAddr) -> Channel {
    Channel::from_shared(format!("http://{address}")).unwrap().connect_lazy()
}

#[derive(Clone)]
pub struct Client<T = Channel>(pub Grpc<T>);

impl Client {
    pub fn of(address: SocketAddr) -> Self {
        Self(Grpc::new(channel(address)))
    }

    pub fn gzipping(&self) -> Self {
        Self(self.0.clone().send_compressed(CompressionEncoding::Gzip))
    }
}

impl<T> Client<T>
where
    T: GrpcService<Body> + Clone,
    T::ResponseBody: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    pub async fn unary<In, Out>(&self, path: &'static str, call: Request<In>) -> Result<Out, Status>
    where
        In: Message + 'static,
        Out: Message + Default + 'static,
    {
        let mut grpc = self.0.clone();
        grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
        let path = PathAndQuery::from_static(path);
        grpc.unary(call, path, ProstCodec::default()).await.map(Response::into_inner)
    }

    pub async fn get_as(&self, metadata: Fields<'_>, id: u64) -> Result<User, Status> {
        let mut request = Request::new(GetUserRequest { id });
        *request.metadata_mut() = MetadataMap::from_headers(fields(metadata));
        self.unary(GET_USER, request).await
    }

    pub async fn code_as(&self, metadata: Fields<'_>, id: u64) -> Code {
        let found = self.get_as(metadata, id).await;
        found.map(|user| assert_eq!(user.id, id)).map_or_else(|status| status.code(), |()| Code::Ok)
    }

    pub async fn code(&self, id: u64) -> Code {
        self.code_as(&[], id).await
    }

    pub async fn create(&self, id: u64, name: &str) -> User {
        let request = Request::new(CreateUserRequest { id, name: name.into() });
        self.unary(CREATE_USER, request).await.unwrap()
    }
}
