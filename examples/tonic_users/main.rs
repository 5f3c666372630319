//! A tonic service behind `protect`. Clients can use `users.proto`, beside this file.
//!
//! ```sh
//! cargo run --features tonic --example tonic_users -- --listen 127.0.0.1:50051 --users 100000
//! ```

mod proto;
mod store;

use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use tonic::codec::CompressionEncoding;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};
use tower_miss_guard::{BoxError, Filter, Keyspace, NewKeys, Source, grpc};

use self::proto::{
    CreateUserRequest, GET_USER, GetUserRequest, Reply, StatsRequest, StatsResponse, User, Users,
    UsersServer,
};
use self::store::Store;

/// The guard reads a message before the miss limit applies, so streams need a limit of their own.
const MAX_STREAMS_PER_CONNECTION: u32 = 256;
/// Ends calls whose message never arrives.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// Serves users.v1.Users over gRPC, and keeps lookups of missing users off storage.
#[derive(Parser)]
struct Args {
    /// The address to listen on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:50051")]
    listen: SocketAddr,
    /// Start with the users 1..=N
    #[arg(long, value_name = "N", default_value_t = 100_000)]
    #[arg(value_parser = clap::value_parser!(u64).range(..=1_000_000_000))]
    users: u64,
}

struct Api {
    store: Arc<Store>,
    users: Keyspace<u64>,
}

/// The handler and the filter both answer with this, so clients cannot tell them apart.
fn no_such_user(id: u64) -> Status {
    Status::not_found(format!("no user {id}"))
}

#[tonic::async_trait]
impl Users for Api {
    async fn get_user(&self, request: Request<GetUserRequest>) -> Reply<User> {
        let id = request.get_ref().id;
        self.store.find(id).await.map(Response::new).ok_or_else(|| no_such_user(id))
    }

    async fn create_user(&self, request: Request<CreateUserRequest>) -> Reply<User> {
        let CreateUserRequest { id, name } = request.into_inner();
        let store = self.store.clone();
        let save = async move { store.save(User { id, name }).await };
        // The write and its announcement run to the end even if the client hangs up between them.
        let saved = self.users.creating(save, |user| user.id).await;
        saved.map(Response::new).map_err(|full| Status::resource_exhausted(full.to_string()))
    }

    async fn stats(&self, _: Request<StatsRequest>) -> Reply<StatsResponse> {
        Ok(Response::new(StatsResponse {
            storage_queries: self.store.queries(),
            filter_ready: self.users.is_ready(),
        }))
    }
}

async fn serve(args: Args) -> Result<(), BoxError> {
    let store = Arc::new(Store::new(args.users));
    let scanned = store.clone();
    let ids = Source::scan(move |sink| {
        let store = scanned.clone();
        async move { store.scan_ids(sink).await }
    });
    let users = Keyspace::<u64>::builder("users")
        .filter(Filter::bloom(ids, NewKeys::Announced).expected_keys(args.users.max(1)))
        .start()?;

    // Every caller sees the same users here. Leave out the first two options if yours do not.
    let by_id = grpc::unary(GET_USER, |request: GetUserRequest| Some(request.id))
        .existence_is_public()
        .same_for_all_callers()
        .not_found(no_such_user);
    let service = UsersServer::new(Api { store, users: users.clone() })
        .accept_compressed(CompressionEncoding::Gzip)
        // A message too long for the guards to read must not reach storage either.
        .max_decoding_message_size(grpc::DEFAULT_MAX_MESSAGE_BYTES);

    let incoming = TcpIncoming::bind(args.listen)
        .map_err(|error| format!("cannot listen on {}: {error}", args.listen))?;
    println!("listening on {}", incoming.local_addr()?);
    Server::builder()
        .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
        .timeout(CALL_TIMEOUT)
        // tonic gives it the peer's address, by which the miss limit tells callers apart.
        .layer(users.protect(by_id))
        .add_service(service)
        .serve_with_incoming(incoming.with_nodelay(Some(true)))
        .await?;
    Ok(())
}

#[tokio::main]
async fn main() -> ExitCode {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    match serve(Args::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
