//! What each status tells the miss limit.

use std::convert::Infallible;
use std::task::{Context, Poll, Waker};

use http::{Request, Response};
use tower_miss_guard::http::{HttpLookup, UrlPath, by_url};
use tower_miss_guard::lookup::{Lookup, Verdict};

fn verdict_of<L>(lookup: &L, status: u16) -> Poll<Verdict>
where
    L: Lookup<Request<String>, Response<String>, Infallible>,
{
    let response: Response<String> =
        Response::builder().status(status).body(String::new()).unwrap();
    let cx: &mut Context<'_> = &mut Context::from_waker(Waker::noop());
    lookup.poll_verdict(&L::State::default(), &mut Ok(L::forward(response)), cx)
}

#[test]
fn only_a_4xx_that_is_the_callers_fault_counts_against_it() {
    let lookup: HttpLookup<UrlPath> = by_url();
    for (status, verdict) in [
        (101, Verdict::Redirected),
        (200, Verdict::Found),
        (302, Verdict::Redirected),
        (304, Verdict::Found),
        (401, Verdict::Other),
        (404, Verdict::Absent),
        (408, Verdict::Error),
        (429, Verdict::Overloaded),
        (503, Verdict::Error),
        (999, Verdict::Error),
    ] {
        assert_eq!(verdict_of(&lookup, status), Poll::Ready(verdict), "{status}");
    }
}
