//! Requests for a rebuild. They are numbered, and a scan serves all that came before it began.

use tokio::sync::watch;

use crate::error::RebuildError;

/// The number of the last request that was served, and how its scan ended.
type Served = (u64, Result<(), RebuildError>);

pub(crate) struct Rebuilds {
    requested: watch::Sender<u64>,
    served: watch::Receiver<Served>,
}

/// The task's end. Dropping it fails the requests, even if the task never ran.
pub(super) struct Requests {
    pub(super) requested: watch::Receiver<u64>,
    pub(super) served: watch::Sender<Served>,
}

impl Rebuilds {
    pub(super) fn new(can_scan: bool) -> (Self, Requests) {
        let refused = if can_scan { 0 } else { u64::MAX };
        let (requested, last_request) = watch::channel(0);
        let (last_served, served) = watch::channel((refused, Err(RebuildError::NoSource)));
        (Self { requested, served }, Requests { requested: last_request, served: last_served })
    }

    pub(crate) fn request(&self) -> impl Future<Output = Result<(), RebuildError>> + use<> {
        let (mut number, mut served) = (0, self.served.clone());
        self.requested.send_modify(|last| (*last, number) = (*last + 1, *last + 1));
        async move {
            let served = served.wait_for(|&(last, _)| last >= number).await;
            served.map_or(Err(RebuildError::Stopped), |served| served.1.clone())
        }
    }
}
