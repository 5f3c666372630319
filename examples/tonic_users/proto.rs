//! The server's side of `users.proto`, written out so that building needs no `protoc`. In your own
//! service, `tonic-prost-build` generates the like.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::future::BoxFuture;
use prost::Message;
use tonic::body::Body;
use tonic::codec::CompressionEncoding;
use tonic::server::{Grpc, NamedService};
use tonic::{Request, Response, Status};
use tonic_prost::ProstCodec;
use tower::{Service, service_fn};

pub const GET_USER: &str = "/users.v1.Users/GetUser";
pub const CREATE_USER: &str = "/users.v1.Users/CreateUser";
pub const STATS: &str = "/users.v1.Users/Stats";

#[derive(Clone, PartialEq, Message)]
pub struct User {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(string, tag = "2")]
    pub name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct GetUserRequest {
    #[prost(uint64, tag = "1")]
    pub id: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct CreateUserRequest {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(string, tag = "2")]
    pub name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct StatsRequest {}

#[derive(Clone, PartialEq, Message)]
pub struct StatsResponse {
    #[prost(uint64, tag = "1")]
    pub storage_queries: u64,
    #[prost(bool, tag = "2")]
    pub filter_ready: bool,
}

pub type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
pub trait Users: Send + Sync + 'static {
    async fn get_user(&self, request: Request<GetUserRequest>) -> Reply<User>;
    async fn create_user(&self, request: Request<CreateUserRequest>) -> Reply<User>;
    async fn stats(&self, request: Request<StatsRequest>) -> Reply<StatsResponse>;
}

#[derive(Clone)]
pub struct UsersServer {
    api: Arc<dyn Users>,
    accepted: Option<CompressionEncoding>,
    max_message: Option<usize>,
}

impl UsersServer {
    pub fn new(api: impl Users) -> Self {
        Self { api: Arc::new(api), accepted: None, max_message: None }
    }

    pub fn accept_compressed(self, encoding: CompressionEncoding) -> Self {
        Self { accepted: Some(encoding), ..self }
    }

    pub fn max_decoding_message_size(self, limit: usize) -> Self {
        Self { max_message: Some(limit), ..self }
    }

    fn grpc<In, Out>(&self) -> Grpc<ProstCodec<Out, In>>
    where
        In: Message + Default + 'static,
        Out: Message + 'static,
    {
        let grpc =
            Grpc::new(ProstCodec::default()).apply_max_message_size_config(self.max_message, None);
        self.accepted.into_iter().fold(grpc, Grpc::accept_compressed)
    }

    async fn route(self, call: http::Request<Body>) -> http::Response<Body> {
        let api = &*self.api;
        match call.uri().path() {
            GET_USER => self.grpc().unary(service_fn(|get| api.get_user(get)), call).await,
            CREATE_USER => self.grpc().unary(service_fn(|new| api.create_user(new)), call).await,
            STATS => self.grpc().unary(service_fn(|stats| api.stats(stats)), call).await,
            _ => Status::unimplemented("no such method").into_http(),
        }
    }
}

impl NamedService for UsersServer {
    const NAME: &'static str = "users.v1.Users";
}

impl Service<http::Request<Body>> for UsersServer {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, call: http::Request<Body>) -> Self::Future {
        let server = self.clone();
        Box::pin(async move { Ok(server.route(call).await) })
    }
}
