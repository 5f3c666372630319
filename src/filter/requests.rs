//! Calls of `Keyspace::rebuild`. They are numbered, and a scan serves all that came before it began.

use tokio::sync::watch;

use crate::error::RebuildError;

struct Served {
    /// The number of the last request that has been served.
    last: u64,
    /// How its scan ended.
    result: Result<(), RebuildError>,
}

/// The keyspace's end.
pub(crate) struct Rebuilds {
    requested: watch::Sender<u64>,
    served: watch::Receiver<Served>,
}

/// The task's end. Dropping it fails the requests, even if the task never ran.
pub(super) struct Requests {
    pub(super) requested: watch::Receiver<u64>,
    served: watch::Sender<Served>,
}

impl Rebuilds {
    pub(super) fn new(can_scan: bool) -> (Self, Requests) {
        // With nothing to scan, every request counts as served already, with this error.
        let last: u64 = if can_scan { 0 } else { u64::MAX };
        let (request_sender, request_receiver) = watch::channel(0);
        let (served_sender, served_receiver) =
            watch::channel(Served { last, result: Err(RebuildError::NoSource) });
        (
            Self { requested: request_sender, served: served_receiver },
            Requests { requested: request_receiver, served: served_sender },
        )
    }

    pub(crate) fn request(&self) -> impl Future<Output = Result<(), RebuildError>> + use<> {
        let mut number: u64 = 0;
        self.requested.send_modify(|last| {
            *last += 1;
            number = *last;
        });
        let mut served: watch::Receiver<Served> = self.served.clone();
        async move {
            match served.wait_for(|served| served.last >= number).await {
                Ok(served) => served.result.clone(),
                Err(_) => Err(RebuildError::Stopped),
            }
        }
    }
}

impl Requests {
    /// Answers every request up to the one with this number.
    pub(super) fn serve(&self, last: u64, result: Result<(), RebuildError>) {
        self.served.send_modify(|served| *served = Served { last, result });
    }
}
