//! A small protocol of a user's own, with writes, and its `Lookup`.

use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use tokio::time::sleep;
use tower::util::BoxCloneService;
use tower::{ServiceExt, service_fn};
use tower_miss_guard::NotStored;
use tower_miss_guard::lookup::{
    Captured, EncodedKey, Intent, Keyed, Lookup, Replays, Variant, Verdict,
};

use crate::support::table::{Down, Table};
use crate::support::time::ms;

pub const COMMIT_TIME: Duration = ms(100);

#[derive(Clone, Debug)]
pub enum Command {
    Get(u64),
    /// Answers anyone but the owner with `Nil`.
    GetPrivate {
        id: u64,
        is_owner: bool,
    },
    /// Answers with the old value, so with `Nil` for a new key.
    Put(u64),
    /// Fails at once, and commits all the same.
    PutAndTimeOut(u64),
    /// Creates this key and the next.
    Import(u64),
    Delete(u64),
    /// A lookup whose key cannot be read.
    Garbled,
    /// Meant for something else.
    Ping,
    /// Its bytes take this many more polls to arrive.
    Arriving(u32, Box<Command>),
}

#[derive(Debug, PartialEq)]
pub enum Reply {
    Value(u64),
    Nil,
    Done,
}

pub type Server = BoxCloneService<Command, Reply, Down>;

/// A write commits on its own task, as a database's does, whether or not its caller waits.
pub fn server(table: &Table) -> Server {
    let table = table.clone();
    service_fn(move |command| serve(table.clone(), command)).boxed_clone()
}

fn serve(table: Table, command: Command) -> BoxFuture<'static, Result<Reply, Down>> {
    let get = |id| table.clone().oneshot(id).map_ok(|row| row.map_or(Reply::Nil, Reply::Value));
    let commit = |ids: Vec<u64>| {
        let table = table.clone();
        tokio::spawn(async move {
            sleep(COMMIT_TIME).await;
            ids.into_iter().for_each(|id| table.insert(id));
        })
    };
    match command {
        Command::Get(id) => get(id).boxed(),
        Command::GetPrivate { id, is_owner } => {
            get(id).map_ok(move |row| if is_owner { row } else { Reply::Nil }).boxed()
        }
        Command::Put(id) => {
            futures::future::join(get(id), commit(vec![id])).map(|(old, _)| old).boxed()
        }
        Command::PutAndTimeOut(id) => {
            commit(vec![id]);
            async { Err(Down) }.boxed()
        }
        Command::Import(id) => commit(vec![id, id + 1]).map(|_| Ok(Reply::Done)).boxed(),
        Command::Delete(id) => {
            table.delete(id);
            async { Ok(Reply::Done) }.boxed()
        }
        Command::Garbled => get(0).boxed(),
        Command::Ping => async { Ok(Reply::Done) }.boxed(),
        Command::Arriving(_, command) => serve(table, *command),
    }
}

/// Each `QUESTION` is a lookup of another type.
#[derive(Clone, Copy)]
pub struct Commands<const QUESTION: u8>;

pub const COMMANDS: Commands<0> = Commands;

impl<const QUESTION: u8> Keyed for Commands<QUESTION> {
    type Key = u64;
}

fn intent(command: &mut Command, cx: &mut Context<'_>) -> Poll<Intent<u64>> {
    Poll::Ready(match command {
        Command::Get(id) => Intent::Read(EncodedKey::new(id)),
        Command::GetPrivate { id, .. } => Intent::UndisclosedRead(EncodedKey::new(id)),
        Command::Put(id) | Command::PutAndTimeOut(id) => Intent::Write(EncodedKey::new(id)),
        Command::Import(id) => Intent::WriteAnywhere(EncodedKey::new(id)),
        Command::Delete(id) => Intent::Delete(EncodedKey::new(id)),
        Command::Garbled => Intent::Unreadable,
        Command::Ping => Intent::Foreign,
        Command::Arriving(0, command) => return intent(command, cx),
        Command::Arriving(polls, _) => {
            *polls -= 1;
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
    })
}

impl<const QUESTION: u8, E> Lookup<Command, Reply, E> for Commands<QUESTION> {
    type Response = Reply;
    type State = ();

    fn poll_intent(
        &self,
        _: &mut (),
        command: &mut Command,
        cx: &mut Context<'_>,
    ) -> Poll<Intent<u64>> {
        intent(command, cx)
    }

    fn forward(reply: Reply) -> Reply {
        reply
    }

    fn poll_verdict(
        &self,
        _: &(),
        answer: &mut Result<Reply, E>,
        _: &mut Context<'_>,
    ) -> Poll<Verdict> {
        Poll::Ready(match answer {
            Ok(Reply::Value(_)) => Verdict::Found,
            Ok(Reply::Nil) => Verdict::Absent,
            Ok(Reply::Done) => Verdict::Other,
            Err(_) => Verdict::Error,
        })
    }

    fn reject(&self, _: &mut (), _: &mut Command) -> Option<Result<Reply, E>> {
        Some(Ok(Reply::Nil))
    }

    fn replays(&self) -> Option<&impl Replays<Command, Result<Reply, E>, ()>> {
        Some(self)
    }
}

impl<const QUESTION: u8, E> Replays<Command, Result<Reply, E>, ()> for Commands<QUESTION> {
    type Absence = ();

    fn variant(&self, _: &(), command: &mut Command, variant: &mut Variant) {
        if let Command::GetPrivate { is_owner, .. } = command {
            variant.field(&[u8::from(*is_owner)]);
        }
    }

    fn poll_capture(
        &self,
        _: &(),
        _: &mut Result<Reply, E>,
        _: &mut Context<'_>,
    ) -> Poll<Result<Captured<()>, NotStored>> {
        Poll::Ready(Ok(Captured::new((), 0)))
    }

    fn replay(&self, _: &(), _: &Command, _: Duration) -> Option<Result<Reply, E>> {
        Some(Ok(Reply::Nil))
    }
}
