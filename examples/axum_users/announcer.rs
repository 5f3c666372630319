//! What each write must do under `--new-keys announced`. A confirm query needs none of it.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tower_miss_guard::Keyspace;

use crate::repository::{Error, User};

const MAX_WRITES: u32 = 256;

#[derive(Clone)]
pub struct Announcer {
    users: Keyspace<u64>,
    writes: Arc<Semaphore>,
}

impl Announcer {
    pub fn new(users: Keyspace<u64>) -> Self {
        Self { users, writes: Arc::new(Semaphore::new(MAX_WRITES as usize)) }
    }

    /// Commits and then announces, even if the client hangs up between the two.
    pub async fn write<W>(&self, write: W) -> Result<User, Error>
    where
        W: Future<Output = Result<User, Error>> + Send + 'static,
    {
        let permit: OwnedSemaphorePermit =
            self.writes.clone().acquire_owned().await.expect("it is never closed");
        // As part of the result, the permit is held until the announcement has ended.
        let write = async move { Ok::<_, Error>((write.await?, permit)) };
        let (user, _permit) = self.users.creating(write, |(user, _)| user.id).await?;
        Ok(user)
    }

    /// Waits until other instances can learn of every write, even one whose client has gone.
    pub async fn close(&self) {
        let _all = self.writes.acquire_many(MAX_WRITES).await;
        self.users.drained().await;
    }
}
