//! The queue for one connection, and the task that runs its statements in the order that they came.
//!
//! The task reads a statement's whole answer even if its caller has gone, and only then takes the
//! next. So no caller can get another's rows, and however many calls are given up, the server is
//! working on at most one. A table waits for each statement before it queues another, so tables that
//! share a session take turns.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use sqlx::Pool;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

use super::driver::{Driver, Limits, Row};
use super::error::TableError;
use super::link::Link;
use super::pause::Pause;

const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// Further callers wait for room, in order.
const QUEUE_LENGTH: usize = 16;
/// On a shared connection, a locked table is tried this often, for up to [`LOCK_PATIENCE`].
const LOCK_RETRY_GAP: Duration = Duration::from_millis(200);
const LOCK_PATIENCE: Duration = Duration::from_secs(10);
/// A table whose statement has held a shared connection up to its time limit gets no turn for this long.
const FIRST_PAUSE: Duration = Duration::from_secs(5);
/// Each further time in a row doubles the pause, or a few such tables would take all the turns.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

type Answer = Result<Vec<Row>, TableError>;

enum Request {
    Run(Turn),
    Release,
}

struct Turn {
    sql: Arc<str>,
    reply: oneshot::Sender<Answer>,
    /// The table's own. The task begins it, since the caller may have gone by the time limit.
    pause: Arc<Pause>,
}

/// One table's handle on the queue. Dropping the last handle closes the connection.
#[derive(Clone)]
pub struct Session {
    requests: mpsc::Sender<Request>,
    wants_new_connection: Arc<AtomicBool>,
    is_shared: bool,
    pause: Arc<Pause>,
}

impl Session {
    /// It connects only when there is a statement to run.
    pub(super) fn start<DB: Driver>(pool: &Pool<DB>, limits: Limits) -> Self {
        let (requests, queue) = mpsc::channel(QUEUE_LENGTH);
        let wants_new_connection: Arc<AtomicBool> = Arc::default();
        tokio::spawn(serve(pool.clone(), limits, queue, wants_new_connection.clone()));
        Self { requests, wants_new_connection, is_shared: limits.is_shared, pause: Arc::default() }
    }

    pub(super) fn for_another_table(&self) -> Self {
        Self { pause: Arc::default(), ..self.clone() }
    }

    pub(super) fn is_shared(&self) -> bool {
        self.is_shared
    }

    /// The rows of all the statements in `sql`.
    pub(super) async fn rows(&self, sql: impl Into<Arc<str>>) -> Answer {
        let sql: Arc<str> = sql.into();
        let began: Instant = Instant::now();
        loop {
            let answer: Answer = self.take_turn(sql.clone()).await;
            // The wait for a lock happens here, where it holds up no other table.
            let gave_way: bool = self.is_shared && matches!(answer, Err(TableError::Locked(_)));
            if !gave_way || began.elapsed() >= LOCK_PATIENCE {
                return answer;
            }
            sleep(LOCK_RETRY_GAP).await;
        }
    }

    /// As [`rows`](Self::rows), but there are none if the server refuses the statement.
    pub(super) async fn rows_if_allowed(&self, sql: impl Into<Arc<str>>) -> Answer {
        match self.rows(sql).await {
            Err(TableError::Query(_)) => Ok(Vec::new()),
            answer => answer,
        }
    }

    pub(super) async fn last_row(&self, sql: impl Into<Arc<str>>) -> Result<Row, TableError> {
        self.rows(sql).await?.pop().ok_or_else(TableError::unexpected_answer)
    }

    /// Closes the connection, unless a statement is waiting for it.
    pub(super) async fn release(&self) {
        let _ = self.requests.send(Request::Release).await;
    }

    /// Asks for a new connection, in case the address now leads to another server.
    pub(super) fn reconnect(&self) {
        self.wants_new_connection.store(true, SeqCst);
    }

    async fn take_turn(&self, sql: Arc<str>) -> Answer {
        let (reply, answer) = oneshot::channel();
        // If the task has ended, this drops `reply`.
        let _ =
            self.requests.send(Request::Run(Turn { sql, reply, pause: self.pause.clone() })).await;
        answer.await.unwrap_or_else(|_| Err(TableError::Connect(sqlx::Error::PoolClosed.into())))
    }
}

async fn serve<DB: Driver>(
    pool: Pool<DB>,
    limits: Limits,
    mut queue: mpsc::Receiver<Request>,
    wants_new_connection: Arc<AtomicBool>,
) {
    let pool_idle_timeout: Duration = pool.options().get_idle_timeout().unwrap_or(Duration::MAX);
    let idle_timeout: Duration = IDLE_TIMEOUT.min(pool_idle_timeout);
    let mut link: Link<DB> = Link::new(pool.clone(), limits);
    loop {
        let request: Option<Request> = tokio::select! {
            biased;
            () = pool.close_event() => None,
            request = queue.recv() => request,
            () = sleep(idle_timeout), if link.is_open() => Some(Request::Release),
        };
        match request {
            Some(Request::Run(turn)) if turn.reply.is_closed() => {}
            Some(Request::Run(turn)) => {
                if wants_new_connection.swap(false, SeqCst) {
                    link.retire();
                }
                let answer: Answer = run(&mut link, &turn, limits).await;
                let _ = turn.reply.send(answer);
            }
            Some(Request::Release) if !queue.is_empty() => {}
            Some(Request::Release) => link.close().await,
            None => return link.close().await,
        }
    }
}

async fn run<DB: Driver>(link: &mut Link<DB>, turn: &Turn, limits: Limits) -> Answer {
    turn.pause.check()?;
    let answer: Answer = link.run(&turn.sql).await;
    match &answer {
        Ok(_) => turn.pause.reset(),
        Err(error) if limits.is_shared && error.is_timeout() => {
            let doubled: Duration = turn.pause.last_length() * 2;
            turn.pause.begin(error, doubled.clamp(FIRST_PAUSE, LONGEST_PAUSE));
        }
        Err(_) => {}
    }
    answer
}
